//! What can go wrong with a request to the API, and whether asking again can help.

use std::time::Duration;

use serde_json::Value;

use crate::facts::Cause;
use crate::host::Response;
use crate::retry::Again;
use crate::secret;

/// How long to stay away from a server that is too busy and does not say.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A request that did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the Kubernetes API does not answer: {0}")]
    Unavailable(String),
    /// What an API server that is not ready is doing, or cannot do.
    #[error("{0}")]
    Unready(String),
    #[error("the API server is too busy (HTTP 429)")]
    Throttled { retry_after: Duration },
    /// A disruption budget does not allow an eviction now.
    #[error("{0}")]
    Budget(String),
    /// An admission webhook could not be called.
    #[error("{0}")]
    Webhook(String),
    #[error("etcd has the alarm NOSPACE, and accepts no writes")]
    EtcdFull,
    #[error("{message} (HTTP {status})")]
    Refused { status: u16, message: String },
    #[error("the answer to {path} cannot be read: {cause}")]
    Unreadable { path: String, cause: String },
    #[error(
        "the ConfigMap kube-system/muster-inventory is damaged ({0}). Delete it; the next apply lists \
         the config's objects again, and objects already removed from the config are then never pruned"
    )]
    DamagedInventory(String),
    #[error("a newer muster wrote the ConfigMap kube-system/muster-inventory; use that muster")]
    NewerInventory,
}

/// A health endpoint answers in text, with a line for each check.
fn failed_checks(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let failed: Vec<&str> = text
        .lines()
        .filter(|line| !line.starts_with("[+]"))
        .take(3)
        .collect();
    failed.join("; ")
}

impl ApiError {
    pub(super) fn of(response: &Response) -> Self {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        // The first is the API server's word for it, and the second etcd's.
        if body["message"]
            .to_string()
            .contains("mvcc: database space exceeded")
            || body["reason"] == "ALARM NOSPACE"
        {
            return Self::EtcdFull;
        }
        if response.status == 429 {
            return match body["details"]["causes"][0]["message"].as_str() {
                Some(cause) => Self::Budget(secret::scrub(cause)),
                None => Self::Throttled {
                    retry_after: response.retry_after.unwrap_or(DEFAULT_RETRY_AFTER),
                },
            };
        }
        let message = match body["message"].as_str() {
            Some(message) => secret::scrub(message),
            None => secret::scrub(&failed_checks(&response.body)),
        };
        if response.status == 500 && message.contains("failed calling webhook") {
            return Self::Webhook(message);
        }
        Self::Refused {
            status: response.status,
            message,
        }
    }

    /// Adds to the error what was asked for.
    pub(super) fn about(self, what: &str) -> Self {
        match self {
            Self::Refused { status, message } => Self::Refused {
                status,
                message: format!("{what}: {message}"),
            },
            other => other,
        }
    }

    pub fn is(&self, code: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == code)
    }

    /// Whether a server was away or too busy, and so did not judge the request.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_)
                | Self::Throttled { .. }
                | Self::Webhook(_)
                | Self::Refused {
                    status: 502..=504,
                    ..
                }
        )
    }

    /// Whether it says something about the server, and nothing about the request.
    pub fn is_server_error(&self) -> bool {
        self.is_transient() || matches!(self, Self::EtcdFull | Self::Refused { status: 500.., .. })
    }

    /// Whether another controller, or the same a moment later, may do better.
    pub(super) fn again(&self) -> Again {
        match self {
            Self::Throttled { retry_after } => Again::After(*retry_after),
            Self::Unavailable(_) | Self::Refused { status: 500.., .. } => Again::Soon,
            _ => Again::No,
        }
    }

    /// The error as the reason why a fact is unknown.
    pub fn cause(&self) -> Cause {
        match self {
            Self::Unavailable(_) => Cause::Unreachable(self.to_string()),
            _ => Cause::Failed(self.to_string()),
        }
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is(404) => Ok(None),
        other => other.map(Some),
    }
}
