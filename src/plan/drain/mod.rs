//! Drains: which nodes are emptied, what that does to their workloads, and the steps that do it.
//! `policy::drain` has the rules for each pod, which the executor asks too.

pub mod decide;
mod interruptions;
mod node;
pub mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::policy::drain::LimitsByWorkload;
use super::scope::HostWork;
use super::{Findings, Need, WorkloadPlan};
use crate::config::HostId;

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
}

/// All the drains of a run.
#[derive(Default)]
pub struct Drains {
    /// Empty while the pods are not known.
    by_host: BTreeMap<HostId, EvictionSummary>,
    limits: Arc<LimitsByWorkload>,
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

    pub fn drains(&self, work: &HostWork) -> bool {
        work.needs_drain
            && !self
                .on(work)
                .is_some_and(|evictions| evictions.is_pointless)
    }
}
