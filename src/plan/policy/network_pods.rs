//! Which of the network's pods are old, how they are replaced, and what proves the new ones.

use std::time::Duration;

use serde_json::{Value, json};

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

/// A template with its containers' flags in the order of their names. Those of one name keep theirs,
/// since the last counts, and so do all where a value stands apart from its flag.
fn with_sorted_arguments(revision: &ControllerRevision) -> Value {
    let name = |argument: &Value| {
        let flag = argument.as_str()?.strip_prefix("--")?;
        flag.split('=').next().map(str::to_owned)
    };
    let mut data = revision.data.clone();
    let containers = data["spec"]["template"]["spec"]["containers"].as_array_mut();
    for container in containers.into_iter().flatten() {
        if let Some(Value::Array(arguments)) = container.get_mut("args")
            && arguments.iter().all(|argument| name(argument).is_some())
        {
            arguments.sort_by_key(name);
        }
    }
    data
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

    /// The revision that a pod of theirs was made from, if it is known, and the newest, if that is another.
    fn behind(&self, pod: &Pod) -> Option<(Option<&ControllerRevision>, &ControllerRevision)> {
        let set = self.owner(pod)?;
        let revisions = self.revisions.iter();
        let mut revisions = revisions.filter(|revision| is_owned_by(&revision.metadata, set));
        let is_its = |revision: &&ControllerRevision| {
            revision.metadata.labels.get(HASH) == pod.metadata.labels.get(HASH)
        };
        let newest = revisions.clone().max_by_key(|revision| revision.revision)?;
        (!is_its(&newest)).then(|| (revisions.find(is_its), newest))
    }

    /// Whether it is a pod of theirs that the newest template would make differently.
    pub fn is_old(&self, pod: &Pod) -> bool {
        self.behind(pod).is_some() && self.relabelling(pod).is_none()
    }

    /// The merge patch by which a pod counts as one of the newest template, if that differs from its
    /// own only in the order of the arguments. The DaemonSet then leaves it running.
    pub fn relabelling(&self, pod: &Pod) -> Option<Value> {
        let (own, newest) = self.behind(pod)?;
        let labels = json!({(HASH): newest.metadata.labels.get(HASH)?});
        (with_sorted_arguments(own?) == with_sorted_arguments(newest))
            .then(|| json!({"metadata": {"labels": labels}}))
    }
}

/// The pods of a node that are to be replaced.
pub enum Outdated {
    OfOldTemplate(Held),
    These(Vec<Pod>),
}

impl Outdated {
    /// Whether it is one of them, or may take the place of one.
    pub fn concerns(&self, pod: &Pod) -> bool {
        match self {
            Self::OfOldTemplate(held) => held.owner(pod).is_some(),
            Self::These(old) => old.iter().any(|old| old.workload() == pod.workload()),
        }
    }

    pub fn is_old(&self, pod: &Pod) -> bool {
        match self {
            Self::OfOldTemplate(held) => held.is_old(pod),
            Self::These(old) => old.iter().any(|old| old.metadata.uid == pod.metadata.uid),
        }
    }

    /// Whether the node needs a new pod that works in the place of `old`. A user's pod that did not
    /// work before holds nothing up.
    fn awaits(&self, old: &Pod) -> bool {
        matches!(self, Self::OfOldTemplate(_))
            || old.is_ready()
            || old.metadata.namespace == "kube-system"
    }

    /// What the node lacks of new pods for those that it had `before`, now that it has `pods`. Only a
    /// DaemonSet's has to return to this node.
    pub fn lack(&self, before: &[Pod], pods: &[Pod]) -> Option<String> {
        before
            .iter()
            .filter(|old| self.awaits(old))
            .find_map(|old| {
                let name = old.workload().name;
                let own = pods.iter().filter(|pod| pod.workload() == old.workload());
                match own.clone().find(|pod| pod.is_active() && !self.is_old(pod)) {
                    Some(new) if new.is_ready() => None,
                    Some(new) => Some(format!("the new {name} to be Ready ({})", new.state())),
                    None if old.is_of_daemon_set() || own.count() > 0 => {
                        Some(format!("a new {name}"))
                    }
                    None => None,
                }
            })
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
