//! Whether one controller's API server is ready, and if not, why.

use super::{ApiError, Controller, METADATA, PROBE_TIMEOUT, get};
use crate::host::HttpRequest;
use crate::retry::{self, Again};

fn probe(path: &str) -> HttpRequest {
    HttpRequest {
        timeout: PROBE_TIMEOUT,
        ..get(path)
    }
}

impl Controller {
    /// The server's message, if it cannot decrypt the Secrets. It then never fills its caches.
    async fn decryption_failure(&self) -> Option<String> {
        let secrets = HttpRequest {
            accept: METADATA,
            ..probe("/api/v1/secrets?limit=500")
        };
        match self.ask(&self.api, &secrets).await {
            Err(ApiError::Refused { message, .. }) if message.contains("transform") => {
                Some(message.replace("Internal error occurred: ", ""))
            }
            _ => None,
        }
    }

    /// What the checks that `/readyz` has `failed` mean. It withholds their reasons.
    async fn explain(&self, failed: &str) -> String {
        if failed.contains("[-]etcd") {
            "it cannot read from its storage".to_owned()
        } else if failed.contains("[-]informer-sync")
            && let Some(message) = self.decryption_failure().await
        {
            format!("it has no key for the stored Secrets: {message}")
        } else if failed.contains("[-]informer-sync") || failed.contains("[-]poststarthook") {
            "it is starting".to_owned()
        } else {
            failed.replace("[-]", "").replace(": reason withheld", "")
        }
    }

    /// Whether this controller's own API server is ready, which includes its link to storage.
    pub async fn ready(&self) -> Result<(), ApiError> {
        let readyz = probe("/readyz");
        // A server that is too busy to answer is not down, and must not be restarted for it.
        let attempts = retry::API.run(
            async || self.ask(&self.api, &readyz).await,
            |error| match error {
                ApiError::Throttled { .. } => error.again(),
                _ => Again::No,
            },
        );
        match attempts.await {
            Err(ApiError::Refused {
                status: 500,
                message,
            }) => Err(ApiError::Unready(self.explain(&message).await)),
            answer => answer.map(drop),
        }
    }
}
