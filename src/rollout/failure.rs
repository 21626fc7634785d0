//! How a host's step fails: what was seen, and the state that the host was left in.

use std::time::Duration;

use crate::config::HostName;
use crate::host::HostError;
use crate::kube::ApiError;
use crate::observe::local::LocalError;
use crate::text::duration;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Local(#[from] LocalError),
    #[error("gave up after {}: {last}", duration(*after))]
    Deadline { after: Duration, last: String },
    #[error("{0} keeps exiting")]
    CrashLoop(String),
    /// k0s, or a pod, would not allow what is planned.
    #[error("{0}")]
    Rejected(String),
    #[error("the host's timer undid the change before it was confirmed")]
    TimerFired,
    #[error("the cluster's lock was lost: {0}")]
    LockLost(String),
    #[error("the run was stopped")]
    Stopped,
}

#[derive(Debug)]
pub enum Left {
    Unchanged,
    /// On its previous files, and healthy.
    Undone,
    /// On its previous files, and down as it was before.
    StillDown,
    /// The previous files could not be put back, or did not bring it back.
    UndoFailed(Box<Fault>),
    /// Out of reach, with its undo timer armed.
    ToTimer,
    /// On the new minor version, which may already have changed the data.
    NotUndone,
    /// With its files in place, and not part of the cluster.
    NotJoined,
    /// Partway, in a state that the same command carries on from.
    Partway,
}

impl Left {
    /// Whether pods should be kept off the host.
    pub fn is_unfit(&self) -> bool {
        matches!(self, Self::UndoFailed(_) | Self::ToTimer | Self::NotUndone)
    }
}

#[derive(Debug)]
pub struct Failure {
    /// Absent where the step concerns the whole cluster.
    pub host: Option<HostName>,
    pub step: &'static str,
    pub fault: Fault,
    /// The lines of the host's journal that explain it.
    pub journal: Vec<String>,
    pub left: Left,
}

impl Failure {
    pub fn new(
        host: Option<&HostName>,
        step: &'static str,
        fault: impl Into<Fault>,
        left: Left,
    ) -> Box<Self> {
        Box::new(Self {
            host: host.cloned(),
            step,
            fault: fault.into(),
            journal: Vec::new(),
            left,
        })
    }
}
