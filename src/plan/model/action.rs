//! What happens to a host, and when in a rollout.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What happens to a host, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Upgrade,
    Restart,
    Write,
    Remove,
    Drain,
    Uncordon,
    None,
}

impl Action {
    pub fn restarts(self) -> bool {
        matches!(self, Self::Restart | Self::Upgrade)
    }

    /// Whether a new k0s process runs afterwards.
    pub fn starts_k0s(self) -> bool {
        self == Self::Install || self.restarts()
    }

    pub fn is_disruptive(self) -> bool {
        !matches!(self, Self::None | Self::Write | Self::Uncordon)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The order in which an apply deals with hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    Write,
    /// Controllers that are down come back first, since the others may not be touched until then.
    RecoverControllers,
    /// etcd takes no new member while a dead one is listed.
    RemoveDead,
    JoinControllers,
    RollControllers,
    /// After the controllers, as a kubelet may not be newer than they are.
    JoinWorkers,
    RollWorkers,
    /// A worker learns of the controllers from the profile of its own minor version, which those of
    /// a later version no longer keep up.
    JoinControllersLate,
    /// Last, when their replacements are there.
    Remove,
    /// All that `drain` and `uncordon` do.
    Hold,
    Untouched,
}
