//! Where else a pod could run, as far as that is known without asking the scheduler.

use std::collections::BTreeMap;

use crate::config::Taint;
use crate::facts::marks;
use crate::facts::resources::{Node, PersistentVolume, Pod};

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

/// The nodes that could take pods.
pub struct Placement<'a> {
    nodes: &'a BTreeMap<String, Node>,
    /// Each with its barriers.
    schedulable: Vec<(&'a Node, Vec<Taint>)>,
    /// Whether workers join before the drains. What they will take is not known yet.
    grows: bool,
}

impl<'a> Placement<'a> {
    pub fn new(nodes: &'a BTreeMap<String, Node>, grows: bool) -> Self {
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

    /// Whether the pod's anti-affinity keeps it off `node`, for a sibling that is there or near.
    fn is_crowded(&self, node: &Node, pod: &Pod, siblings: &[&Pod]) -> bool {
        let mut others = siblings
            .iter()
            .filter(|one| one.metadata.uid != pod.metadata.uid);
        others.any(|sibling| {
            pod.avoids(sibling).any(|key| {
                let home = self.nodes.get(&sibling.spec.node_name);
                let domain = home.and_then(|home| home.metadata.labels.get(key));
                domain.is_some() && domain == node.metadata.labels.get(key)
            })
        })
    }

    /// Why the pod can run on no other node, if that is so.
    pub fn tie(
        &self,
        pod: &Pod,
        siblings: &[&Pod],
        volumes: &[&PersistentVolume],
    ) -> Option<&'static str> {
        let home = &pod.spec.node_name;
        let reaches = |node: &Node| volumes.iter().all(|volume| volume.is_reachable_from(node));
        let mut others = self.others(home);
        let has_place = others.any(|(node, taints)| {
            reaches(node)
                && pod.accepts(node)
                && taints.iter().all(|taint| pod.tolerates(taint))
                && !self.is_crowded(node, pod, siblings)
        });
        let is_local = volumes
            .iter()
            .any(|volume| volume.spec.node_affinity.required.is_some())
            && !self.others(home).any(|(node, _)| reaches(node));
        if is_local {
            Some("its volume is on this node")
        } else if has_place || self.grows {
            None
        } else {
            Some("no other node can take it")
        }
    }
}
