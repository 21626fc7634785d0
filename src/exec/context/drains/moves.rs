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

/// The oldest first.
#[derive(Default)]
pub struct Moves(Vec<(Pod, Instant)>);

impl Moves {
    pub fn add(&mut self, pod: &Pod) {
        self.withdraw(pod);
        self.0.push((pod.clone(), Instant::now()));
    }

    /// For a pod that has not moved after all.
    pub fn withdraw(&mut self, pod: &Pod) {
        self.0
            .retain(|(other, _)| other.metadata.uid != pod.metadata.uid);
    }

    /// Those whose replacements `cache` lacks. Each new pod of a workload replaces one that moved before.
    pub fn unreplaced(&self, cache: &PodCache) -> Vec<&Pod> {
        let (mut unreplaced, mut replacements) = (Vec::new(), BTreeSet::new());
        for (pod, moved_at) in &self.0 {
            let group = cache.get(&pod.workload());
            let pods = group.pods.iter();
            let newer = pods
                .filter(|(uid, entry)| entry.seen_at > *moved_at && !replacements.contains(uid));
            match newer.min_by_key(|(_, entry)| entry.seen_at) {
                Some((uid, _)) => replacements.extend([uid]),
                None if may_yet_come(pod, *moved_at, group) => unreplaced.push(pod),
                None => {}
            }
        }
        unreplaced
    }
}
