//! Where else a pod could run, as far as that is known without asking the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Taint;
use crate::k8s::marks;
use crate::k8s::resources::{Node, NodeName, PersistentVolume, Pod};

/// Kubernetes lifts these some seconds after a node turns Ready, so on a Ready node they bar nothing for long.
const READINESS_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

/// The taints that keep pods off a Ready node.
fn barriers(node: &Node) -> Vec<Taint> {
    let mut taints: Vec<Taint> = marks::unmarked(node).taints().collect();
    taints.retain(|taint| {
        taint.effect != "PreferNoSchedule" && !READINESS_TAINTS.contains(&taint.key.as_str())
    });
    taints
}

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
    nodes: &'a BTreeMap<NodeName, Node>,
    /// Each with its barriers.
    schedulable: Vec<(&'a Node, Vec<Taint>)>,
    /// Whether workers join before the drains. What they will take is not known yet.
    grows: bool,
}

impl<'a> Placement<'a> {
    pub fn new(nodes: &'a BTreeMap<NodeName, Node>, grows: bool) -> Self {
        let open = nodes
            .values()
            .filter(|node| node.is_ready() && !marks::has_foreign_cordon(node));
        Self {
            nodes,
            schedulable: open.map(|node| (node, barriers(node))).collect(),
            grows,
        }
    }

    pub fn count(&self) -> usize {
        self.schedulable.len()
    }

    fn others(&self, name: &str) -> impl Iterator<Item = &(&'a Node, Vec<Taint>)> {
        self.schedulable
            .iter()
            .filter(move |(node, _)| node.metadata.name != name)
    }

    /// Whether the taints of some node other than `from` let at least one of the pods in.
    pub fn admits_any(&self, from: &Node, pods: &[&Pod]) -> bool {
        let own = barriers(from);
        self.others(&from.metadata.name).any(|(_, taints)| {
            taints.iter().all(|taint| own.contains(taint))
                || pods
                    .iter()
                    .any(|pod| taints.iter().all(|taint| pod.tolerates(taint)))
        })
    }

    /// The node labels, with their values, that the pod's anti-affinity bars for a sibling's sake.
    fn crowded_domains(&self, pod: &Pod, siblings: &[&Pod]) -> BTreeSet<(&'a String, &'a String)> {
        let mut domains = BTreeSet::new();
        if pod.spec.affinity.pod_anti_affinity.required.is_empty() {
            return domains;
        }
        for sibling in siblings {
            if sibling.metadata.uid != pod.metadata.uid
                && let Some(home) = self.nodes.get(&sibling.spec.node_name)
            {
                let keys = pod.avoids(sibling);
                domains.extend(keys.filter_map(|key| home.metadata.labels.get_key_value(key)));
            }
        }
        domains
    }

    /// Why the pod can run on no other node, if that is so.
    pub fn pinning(
        &self,
        pod: &Pod,
        siblings: &[&Pod],
        volumes: &[&PersistentVolume],
    ) -> Option<Pinning> {
        let home = &pod.spec.node_name;
        let reaches = |node: &Node| volumes.iter().all(|volume| volume.is_reachable_from(node));
        let crowded = self.crowded_domains(pod, siblings);
        let mut others = self.others(home);
        let has_place = others.any(|(node, taints)| {
            reaches(node)
                && pod.accepts(node)
                && taints.iter().all(|taint| pod.tolerates(taint))
                && !node
                    .metadata
                    .labels
                    .iter()
                    .any(|label| crowded.contains(&label))
        });
        let is_local = volumes
            .iter()
            .any(|volume| volume.spec.node_affinity.required.is_some())
            && !self.others(home).any(|(node, _)| reaches(node));
        if is_local {
            Some(Pinning::Volume)
        } else if has_place {
            None
        } else if pod.selects_by_name() {
            Some(Pinning::Name)
        } else {
            (!self.grows).then_some(Pinning::NoRoom)
        }
    }
}
