//! How a run fails: what was seen, and the state that each host was left in.

use crate::config::HostName;
use crate::plan::policy::failure::{FailureKind, HostState};
use crate::plan::{Findings, StepName};
use crate::text::{count, lines};

/// One step that failed.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Absent where the step concerns the whole cluster.
    pub host: Option<HostName>,
    pub step: StepName,
    pub kind: FailureKind,
    pub message: String,
    /// The lines of the host's journal that explain it.
    pub journal: Vec<String>,
    pub state: HostState,
}

/// Why a run did not do all that it was asked.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The plan's refusals. Nothing was changed.
    #[error("{}", lines(&.0.lines()))]
    Refused(Findings),
    /// There is no plan to run, for this reason. Nothing was changed.
    #[error("{0}")]
    NotBegun(String),
    #[error("{host}: the cluster is locked by {holder}")]
    Locked { host: HostName, holder: String },
    /// What is no longer as it was when the plan was approved.
    #[error("{}", lines(.0))]
    Moved(Vec<String>),
    /// The work that was left out, or has had no effect. The rest is done.
    #[error("{}", lines(&.0.lines()))]
    Blocked(Findings),
    #[error("{} failed", count(.0.len(), "step"))]
    Failed(Vec<Failure>),
    /// A command that makes no plan has not got through on every host.
    #[error("{0}")]
    Incomplete(String),
    /// Such a command has not got through, only because it was stopped.
    #[error("{0}")]
    Interrupted(String),
    #[error("the run was stopped")]
    Stopped,
}

impl RunError {
    pub fn not_begun(reason: impl ToString) -> Self {
        Self::NotBegun(reason.to_string())
    }

    /// Rewords the error for a run that has changed something by now.
    pub fn after_changes(self, step: StepName) -> Self {
        let message = match &self {
            Self::Failed(_) | Self::Blocked(_) => return self,
            Self::Moved(_) => format!("{self}\nMake a new plan for the rest"),
            _ => self.to_string(),
        };
        let kind = if matches!(self, Self::Stopped) {
            FailureKind::Stopped
        } else {
            FailureKind::Step
        };
        Self::Failed(vec![Failure {
            host: None,
            step,
            kind,
            message,
            journal: Vec::new(),
            state: HostState::Partway,
        }])
    }
}
