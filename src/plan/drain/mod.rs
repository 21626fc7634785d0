//! Drains: which nodes are emptied, what that does to their workloads, and the steps that do it.
//! `policy::drain` has the rules for each pod, which the executor asks too.

pub mod check;
pub mod decide;
mod interruptions;
mod node;
pub mod task;
mod wishes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::policy::drain::{Fate, LimitsByWorkload, Minimums};
use super::scope::HostWork;
use super::{Findings, Need, WorkloadPlan};
use crate::config::HostId;
use crate::k8s::resources::{NodeName, WorkloadId};

/// What a drain does to one Ready replica.
#[derive(Clone)]
pub struct PlannedPod {
    pub workload: WorkloadId,
    pub fate: Fate,
    /// How long it is not Ready if it stays.
    pub unready_for: Duration,
}

/// What one node's drain does, by the pods that it has now.
#[derive(Default)]
pub struct EvictionSummary {
    /// Whether the drain is left out, as no other node could take the pods.
    pub is_pointless: bool,
    pub pods: usize,
    /// What of them is lost for good.
    pub losses: Vec<String>,
    /// Whether it leaves pods, which a NoExecute taint would evict.
    pub keeps_pods: bool,
    /// Whether an operator guards a pod here, and would move it or its data for a cordon alone.
    pub has_guarded_pod: bool,
    pub replicas: Vec<PlannedPod>,
}

/// All the drains of a run.
#[derive(Default)]
pub struct Drains {
    /// Empty while the pods are not known.
    by_host: BTreeMap<HostId, EvictionSummary>,
    /// For the hosts that restart in place, what a full drain would do.
    if_drained: BTreeMap<HostId, EvictionSummary>,
    pub limits: Arc<LimitsByWorkload>,
    minimums: Arc<Minimums>,
    /// The hosts that have answered, by their Nodes.
    hosts: Arc<BTreeMap<NodeName, HostId>>,
    /// The Nodes of the hosts that are up, and only restart.
    returning: Arc<BTreeSet<NodeName>>,
    pub workloads: Vec<WorkloadPlan>,
    /// How many workers may be unavailable at once.
    pub worker_budget: usize,
    pub findings: Findings,
    pub needs: Vec<Need>,
}

impl Drains {
    pub fn on(&self, work: &HostWork) -> Option<&EvictionSummary> {
        self.by_host.get(&work.host.id)
    }

    fn evicts_any(&self) -> bool {
        self.by_host.values().any(|evictions| evictions.pods > 0)
    }

    pub fn in_full_on(&self, work: &HostWork) -> Option<&EvictionSummary> {
        self.if_drained.get(&work.host.id).or(self.on(work))
    }

    /// Whether pods move, if need be after a restart in place has proved wrong.
    pub fn may_evict(&self) -> bool {
        self.evicts_any() || self.if_drained.values().any(|evictions| evictions.pods > 0)
    }

    /// Whether the host is cordoned and drained, in full or only of the pods that would be hurt.
    pub fn drains(&self, work: &HostWork) -> bool {
        work.needs_drain
            && !self
                .on(work)
                .is_some_and(|evictions| evictions.is_pointless)
    }
}
