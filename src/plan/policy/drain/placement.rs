//! Whether a pod could run on another node at all, however much room there were.

use std::collections::BTreeMap;

use super::scheduler::{OpenNode, Request, Scheduler, lasting_taints};
use crate::k8s::resources::{Node, NodeName, PersistentVolume, Pod};

/// Why a pod can run on no other node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    Volume,
    Name,
    /// Another node would take it, if there were one.
    NoRoom,
}

impl Pinning {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Volume => "its volume is on this node",
            Self::Name => "it names this node",
            Self::NoRoom => "no other node can take it",
        }
    }
}

/// The nodes that could take pods.
pub struct Placement<'a> {
    pub scheduler: Scheduler<'a>,
    /// Whether workers join before the drains. What they will take is not known yet.
    pub grows: bool,
}

impl<'a> Placement<'a> {
    pub fn new(nodes: &'a BTreeMap<NodeName, Node>, pods: &'a [Pod], grows: bool) -> Self {
        Self {
            scheduler: Scheduler::at_rest(nodes, pods),
            grows,
        }
    }

    pub fn count(&self) -> usize {
        self.scheduler.open_nodes().len()
    }

    fn others(&self, name: &str) -> impl Iterator<Item = &OpenNode<'a>> {
        let all = self.scheduler.open_nodes().iter();
        all.filter(move |open| open.name() != name)
    }

    /// Whether the taints of some node other than `from` let at least one of the pods in.
    pub fn admits_any(&self, from: &Node, pods: &[&Pod]) -> bool {
        let own = lasting_taints(from);
        self.others(&from.metadata.name).any(|open| {
            open.taints.iter().all(|taint| own.contains(taint))
                || pods.iter().any(|pod| open.is_tolerated_by(pod))
        })
    }

    /// Why the pod can run on no other node, if that is so.
    pub fn pinning(&self, pod: &Pod, volumes: &[&PersistentVolume]) -> Option<Pinning> {
        let reaches = |node: &Node| volumes.iter().all(|volume| volume.is_reachable_from(node));
        let is_local = volumes
            .iter()
            .any(|volume| volume.spec.node_affinity.required.is_some())
            && !self
                .others(&pod.spec.node_name)
                .any(|open| reaches(open.node));
        let request = Request::new(pod, volumes);
        if is_local {
            Some(Pinning::Volume)
        } else if self.scheduler.could_place(request) {
            None
        } else if pod.selects_by_name() {
            Some(Pinning::Name)
        } else {
            (!self.grows).then_some(Pinning::NoRoom)
        }
    }
}
