//! Which of the network's pods are old, how they are replaced, and what proves the new ones.

use std::time::Duration;

use crate::facts::{Destination, PreflightFacts, Reach};
use crate::k8s::network::KUBE_ROUTER;
use crate::k8s::resources::{ControllerRevision, DaemonSet, Metadata, Pod};

const HASH: &str = "controller-revision-hash";

/// Nothing listens on this port, and a refusal has come all the way back from the pod.
const DISCARD: u16 = 9;

/// The time from the end of a kube-router to the start of the next on its node.
///
/// Its BGP peers keep their routes through a restart of up to 90 s. But for 5 s they close every
/// connection, and within 2 s more they call once. A router that starts in that time is turned away,
/// and closes their calls for 5 s in its turn. Each closed call drops the routes, and the two ends
/// go on missing each other for minutes.
const ROUTER_GAP: Duration = Duration::from_secs(9);

fn is_owned_by(metadata: &Metadata, set: &DaemonSet) -> bool {
    metadata
        .controller()
        .is_some_and(|owner| owner.uid == set.metadata.uid)
}

/// The DaemonSets that muster holds, and the templates that they have had.
pub struct Held {
    pub sets: Vec<DaemonSet>,
    pub revisions: Vec<ControllerRevision>,
}

impl Held {
    pub fn owner(&self, pod: &Pod) -> Option<&DaemonSet> {
        self.sets.iter().find(|set| is_owned_by(&pod.metadata, set))
    }

    /// Whether it is a pod of theirs, of another template than the newest.
    pub fn is_old(&self, pod: &Pod) -> bool {
        let newest = self.owner(pod).and_then(|set| {
            let own = self
                .revisions
                .iter()
                .filter(|revision| is_owned_by(&revision.metadata, set));
            own.max_by_key(|revision| revision.revision)
        });
        newest
            .is_some_and(|newest| newest.metadata.labels.get(HASH) != pod.metadata.labels.get(HASH))
    }
}

/// How long a pod's place has to stay empty, if at all. A router that is down has no session to end.
pub fn gap(pod: &Pod) -> Option<Duration> {
    (pod.workload().name == KUBE_ROUTER && pod.is_ready()).then_some(ROUTER_GAP)
}

/// Where a connection to a pod goes, if it is on the pod network and serves.
pub fn destination(pod: &Pod) -> Option<Destination> {
    let address = pod.status.pod_ip.clone();
    (pod.is_ready() && !pod.spec.host_network && !address.is_empty()).then_some(Destination {
        address,
        port: DISCARD,
    })
}

/// Whether any of a host's connections has had an answer.
pub fn is_answered(tried: &PreflightFacts) -> bool {
    tried
        .connections
        .values()
        .any(|reach| !matches!(reach, Reach::Failed(_)))
}
