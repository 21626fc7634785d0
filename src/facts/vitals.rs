//! What the API tells of the cluster's health, besides its Nodes.

use std::collections::BTreeMap;

use super::HostFacts;
use crate::k8s::resources::{DaemonSet, Pod, Tenure};

/// The Leases, and k0s's own workloads.
#[derive(Clone, Default)]
pub struct Vitals {
    /// By the operator's clock.
    pub read_at: i64,
    /// By namespace and name.
    pub leases: BTreeMap<(String, String), Tenure>,
    /// The pods that are not Ready, of the Deployments and DaemonSets that k0s makes.
    pub unready_pods: Vec<Pod>,
    pub daemon_sets: Vec<DaemonSet>,
}

impl Vitals {
    /// The names of the DaemonSets that muster holds.
    pub fn held(&self) -> Vec<&str> {
        let held = self.daemon_sets.iter().filter(|set| set.is_held());
        held.map(|set| set.metadata.name.as_str()).collect()
    }

    /// The seconds from a time on this host's clock to when these were read.
    pub fn since(&self, time: i64, on: &HostFacts) -> i64 {
        self.read_at + on.clock_offset - time
    }
}
