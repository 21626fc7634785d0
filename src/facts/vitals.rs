//! What the API tells of the cluster's health, besides its Nodes.

use std::collections::BTreeMap;

use super::HostFacts;
use crate::k8s::resources::{Pod, Tenure};

/// The Leases, and k0s's own pods.
#[derive(Clone, Default)]
pub struct Vitals {
    /// By the operator's clock.
    pub read_at: i64,
    /// By namespace and name.
    pub leases: BTreeMap<(String, String), Tenure>,
    /// The pods that are not Ready, of the Deployments and DaemonSets that k0s makes.
    pub unready_pods: Vec<Pod>,
}

impl Vitals {
    /// The seconds from a time on this host's clock to when these were read.
    pub fn since(&self, time: i64, on: &HostFacts) -> i64 {
        self.read_at + on.clock_offset - time
    }
}
