//! How a run fails: what was seen, and the state that each host was left in.

use super::Outcome;
use crate::config::HostName;
use crate::plan::{Findings, StepName};
use crate::text::{count, lines};

/// The state of a host whose task failed, as the steps that ran left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostState {
    Unchanged,
    /// On its previous files, and healthy.
    RolledBack,
    /// On its previous files, and down as it was before.
    StillDown,
    /// The previous files could not be restored, or did not bring it back, for this reason.
    RollbackFailed(String),
    /// Out of reach, with its rollback timer armed.
    LeftToTimer,
    /// On the new minor version, which may already have changed the data.
    NotRolledBack,
    /// With its files in place, and not part of the cluster.
    NotJoined,
    /// With the new files, in a transaction that is now for another run to end.
    Unconfirmed {
        restarted: bool,
    },
    /// Healthy on its new files. The run was stopped in a hook or a wait that follows.
    Confirmed,
    /// A maintenance run's command has been there, and it still runs pods.
    NotRestarted,
    /// The same, but it gets no pods, for this reason.
    LeftDrained(String),
    /// Changed in part, in a state that the same command carries on from.
    Partway,
}

impl HostState {
    /// Whether pods should be kept off the host.
    pub fn is_unfit(&self) -> bool {
        matches!(
            self,
            Self::RollbackFailed(_)
                | Self::LeftToTimer
                | Self::NotRolledBack
                | Self::LeftDrained(_)
        )
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unchanged => Outcome::Untouched,
            Self::Confirmed => Outcome::Done,
            Self::RolledBack | Self::StillDown => Outcome::RolledBack,
            _ => Outcome::Failed,
        }
    }
}

/// Whose doing a failure is, which decides what the operator should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Stopped,
    LockLost,
    ApiUnavailable,
    /// The step's own.
    Step,
}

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
    /// The same, only because it was stopped.
    #[error("{0}")]
    Interrupted(String),
    #[error("the run was stopped")]
    Stopped,
}

impl RunError {
    pub fn not_begun(reason: impl ToString) -> Self {
        Self::NotBegun(reason.to_string())
    }

    /// The same error, where it is no longer true that nothing was changed.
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
