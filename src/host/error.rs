//! What can go wrong with a host. The caller adds which host it was.

use std::path::PathBuf;
use std::time::Duration;

/// An operation that did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// Whatever was running may or may not have finished.
    #[error("the connection was lost: {0}")]
    Dropped(String),
    #[error("the host key is refused: {0}")]
    HostKey(String),
    #[error("cannot log in as {user}: {cause}")]
    Login { user: String, cause: String },
    #[error("the SSH settings cannot be used: {0}")]
    Settings(String),
    #[error("cannot become root: {0}")]
    Privilege(String),
    #[error("{step} failed with exit status {status}{}", detail(stderr))]
    Failed {
        step: &'static str,
        status: u32,
        stderr: String,
    },
    #[error("{step} did not finish in {}", crate::text::duration(*after))]
    TimedOut { step: &'static str, after: Duration },
    #[error("the host's answer is not whole")]
    CutShort,
    #[error("{0}")]
    Request(String),
    #[error("{}: {cause}", path.display())]
    Local { path: PathBuf, cause: String },
}

fn detail(stderr: &str) -> String {
    match stderr.trim() {
        "" => String::new(),
        line if !line.contains('\n') => format!(": {line}"),
        lines => format!(":\n{}", crate::text::indent(lines, "  | ")),
    }
}

/// Waits for `work`, and fails in the name of `step` if it takes longer than `limit`.
pub(super) async fn within<T>(
    step: &'static str,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T, HostError> {
    let finished = tokio::time::timeout(limit, work).await;
    finished.map_err(|_| HostError::TimedOut { step, after: limit })
}

impl HostError {
    /// Whether the same thing might work a moment later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Dropped(_))
    }

    /// A login is refused by a host that has let this run in before. One that is booting refuses logins until
    /// pam_nologin is lifted, or sssd is up.
    pub(super) fn after_a_login(self) -> Self {
        match self {
            Self::Login { .. } => Self::Unreachable(self.to_string()),
            other => other,
        }
    }

    pub(super) fn dropped(cause: impl std::fmt::Display) -> Self {
        Self::Dropped(cause.to_string())
    }

    pub(super) fn local(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Local {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
