//! What each workload allows. `survey` works that out once, from the facts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::placement::Pinning;
use crate::k8s::resources::{NodeName, PersistentVolume, Pod, Service, WorkloadId};

/// One workload, as it was before the run.
#[derive(Clone, Debug, Default)]
pub struct WorkloadLimits {
    /// How many Ready pods it had.
    pub ready: usize,
    /// Whether they were on several nodes.
    pub is_spread: bool,
    /// Whether they were fewer than it should have.
    pub is_degraded: bool,
    /// Whether it replaces no pod for that reason, as a StatefulSet that starts them in order.
    pub is_stalled: bool,
    /// The UIDs of the pods that were not Ready.
    pub broken: BTreeSet<String>,
    /// How many more than one of its pods a budget lets be away at once.
    pub extra_allowance: usize,
    /// How many second copies may run at once, or why none may.
    pub surge: Surge,
    /// How long a new pod has to be Ready before it counts.
    pub min_ready: Duration,
    /// Whether its strategy lets a pod go before its replacement is Ready.
    pub may_go_short: bool,
    pub services: Vec<Service>,
    /// Those of them that pick one of its pods, as a primary, and would not pick a sibling or a copy.
    pub lone_services: Vec<Service>,
    /// By the names of their claims.
    pub volumes: BTreeMap<String, PersistentVolume>,
    /// The nodes on which it has a pod that can run nowhere else, and why.
    pub pinning: BTreeMap<NodeName, Pinning>,
    /// Whether it has data in a host's own directories, which a pod that moves leaves behind.
    pub writes_to_host: bool,
    /// When the plan shows that it may be interrupted.
    pub interruption: Interruption,
}

/// When a workload may be left with no pod that serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interruption {
    #[default]
    Never,
    /// As in its own updates, if a second copy runs and does not get Ready.
    ForUnreadyCopy,
    Always,
}

impl WorkloadLimits {
    pub fn volumes_of(&self, pod: &Pod) -> Vec<&PersistentVolume> {
        pod.claim_names()
            .filter_map(|name| self.volumes.get(name))
            .collect()
    }

    pub fn is_only_endpoint(&self, pod: &Pod) -> bool {
        self.lone_services.iter().any(|service| service.covers(pod))
    }

    /// Whether it would serve on while `node` is down, if another node had room for its pods.
    pub fn could_stay_up(&self, node: &NodeName) -> bool {
        let is_bound = self
            .pinning
            .get(node)
            .is_some_and(|why| *why != Pinning::NoRoom);
        let has_cover = self.ready > 1 || matches!(self.surge, Surge::UpTo(_));
        has_cover && !is_bound && !self.writes_to_host && !self.is_stalled
    }

    /// Whether the pod is still as unready as it, or its whole workload, was before the run. Nothing
    /// waits for such a pod.
    pub fn is_broken(&self, pod: &Pod) -> bool {
        !pod.is_ready()
            && (self.broken.contains(&pod.metadata.uid) || (self.is_degraded && self.ready == 0))
    }
}

/// Whether a workload's pods can be doubled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surge {
    UpTo(usize),
    Barred(&'static str),
}

impl Default for Surge {
    fn default() -> Self {
        Self::Barred("it was not there when the plan was made")
    }
}

/// The limits of every workload that has pods.
#[derive(Clone, Default)]
pub struct LimitsByWorkload {
    pub(super) known: BTreeMap<WorkloadId, WorkloadLimits>,
    /// For a workload that is newer than the plan.
    pub(super) unknown: WorkloadLimits,
}

impl LimitsByWorkload {
    pub fn of(&self, id: &WorkloadId) -> &WorkloadLimits {
        self.known.get(id).unwrap_or(&self.unknown)
    }

    pub fn allowing_interruption_of(
        mut self,
        workloads: &BTreeMap<WorkloadId, Interruption>,
    ) -> Self {
        for (id, limits) in &mut self.known {
            limits.interruption = workloads.get(id).copied().unwrap_or_default();
        }
        self
    }
}
