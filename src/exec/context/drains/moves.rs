//! The pods that have been detached, or evicted with no copy running. Each has a claim on some node's
//! room that the API does not show until its controller has made its replacement.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::pod_cache::{PodCache, WorkloadPods};
use crate::k8s::resources::Pod;

/// A controller that has made no replacement this long after the pod has gone is not going to.
const CONTROLLER_LAG: Duration = Duration::from_secs(30);

/// Whether the pod is still stopping in good time, or has gone only lately.
fn may_yet_come(pod: &Pod, moved_at: Instant, group: &WorkloadPods) -> bool {
    let latest = moved_at + pod.own_grace_period();
    let gone_at = match group.lost_pod_at {
        Some(at) if !group.pods.contains_key(&pod.metadata.uid) => at.min(latest),
        _ => latest,
    };
    gone_at.elapsed() < CONTROLLER_LAG
}

/// The moves whose replacements have not been seen.
#[derive(Default)]
pub struct Moves {
    /// The oldest first.
    open: Vec<(Pod, Instant)>,
    /// The UIDs of the pods that have been taken for a replacement.
    replacements: BTreeSet<String>,
}

impl Moves {
    pub fn add(&mut self, pod: &Pod) {
        self.withdraw(pod);
        self.open.push((pod.clone(), Instant::now()));
    }

    /// For a pod that has not moved after all.
    pub fn withdraw(&mut self, pod: &Pod) {
        self.open
            .retain(|(other, _)| other.metadata.uid != pod.metadata.uid);
    }

    /// Drops those whose replacements are in `cache`. Each new pod of a workload replaces one that moved before.
    pub fn settle(&mut self, cache: &PodCache) {
        self.open.retain(|(pod, moved_at)| {
            let group = cache.get(&pod.workload());
            let mut newer = group
                .pods
                .iter()
                .filter(|(_, entry)| entry.seen_at > *moved_at);
            let is_replaced = newer.any(|(uid, _)| self.replacements.insert(uid.clone()));
            !is_replaced && may_yet_come(pod, *moved_at, group)
        });
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.open.iter().map(|(pod, _)| pod)
    }
}
