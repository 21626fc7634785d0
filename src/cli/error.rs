//! Why a command failed.

use serde_json::{Value, json};

use crate::config::Invalid;
use crate::config::select::NoMatch;
use crate::event::RunError;
use crate::observe::local::LocalError;
use crate::report::{failure, log, runbook};

/// All that ends a command with status 1.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] Invalid),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Local(#[from] LocalError),
    #[error(transparent)]
    Hosts(#[from] NoMatch),
    #[error("{what}: {source}")]
    Io {
        what: String,
        source: std::io::Error,
    },
    /// The command cannot do what it was asked in the way it was asked.
    #[error("{0}")]
    Usage(String),
    /// It was asked in the right way, and did not get through.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn io(what: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io {
            what: what.to_string(),
            source,
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed(message.into())
    }

    pub fn explain(&self) -> String {
        match self {
            Self::Config(invalid) => invalid.to_string(),
            Self::Run(error) => {
                let mut lines = vec![failure::text(error)];
                lines.extend(runbook::link(error).map(|link| format!("Runbook: {link}")));
                if let (RunError::Failed(_), Some(path)) = (error, log::path()) {
                    lines.push(format!(
                        "The debug log, with secrets masked, is {}",
                        path.display()
                    ));
                }
                lines.join("\n")
            }
            other => failure::labelled(&other.to_string()),
        }
    }

    pub fn json(&self) -> Vec<Value> {
        match self {
            Self::Run(error) => failure::json(error),
            other => other
                .to_string()
                .lines()
                .map(|line| json!({"message": line}))
                .collect(),
        }
    }
}
