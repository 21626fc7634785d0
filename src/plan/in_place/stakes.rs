//! What each node has to lose to a bad change. The one with the least is the canary.

use std::collections::{BTreeMap, BTreeSet};

use crate::facts::Workloads;
use crate::k8s::resources::{NodeName, WorkloadId};

/// The gravest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stake {
    /// The workloads that have a Ready pod nowhere else.
    whole_workloads: usize,
    pods: usize,
}

pub fn by_node(workloads: &Workloads) -> BTreeMap<&NodeName, Stake> {
    let mut stakes: BTreeMap<&NodeName, Stake> = BTreeMap::new();
    let mut homes: BTreeMap<WorkloadId, BTreeSet<&NodeName>> = BTreeMap::new();
    let pods = workloads.pods.iter();
    for pod in pods.filter(|pod| pod.is_ready() && !pod.is_of_daemon_set()) {
        let node = &pod.spec.node_name;
        stakes.entry(node).or_default().pods += 1;
        homes.entry(pod.workload()).or_default().insert(node);
    }
    for node in homes
        .into_values()
        .filter(|nodes| nodes.len() == 1)
        .flatten()
    {
        stakes.entry(node).or_default().whole_workloads += 1;
    }
    stakes
}
