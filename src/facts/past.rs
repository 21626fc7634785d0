//! What the history says of earlier rollouts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::HostName;
use crate::k8s::resources::WorkloadId;

/// What was seen of one host's restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Measured {
    /// From the restart of k0s until the host was healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Duration>,
    /// From a reboot until the host was healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Duration>,
    /// How long the command of a maintenance run took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Duration>,
    /// Whether containers ended that should have survived.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost_containers: bool,
}

impl Measured {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes what a later restart has measured.
    pub fn update(&mut self, later: Self) {
        *self = Self {
            restart: later.restart.or(self.restart),
            reboot: later.reboot.or(self.reboot),
            command: later.command.or(self.command),
            lost_containers: later.lost_containers,
        };
    }
}

/// The latest of each measurement.
#[derive(Clone, Default)]
pub struct PastRollouts {
    pub hosts: BTreeMap<HostName, Measured>,
    /// How long a new pod of each workload has taken to get Ready.
    pub start_ups: BTreeMap<WorkloadId, Duration>,
    /// The changes of the hosts that have lost containers to them, as the plan words them.
    pub harmful_changes: BTreeSet<String>,
}
