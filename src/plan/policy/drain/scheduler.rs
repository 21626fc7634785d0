//! Where Kubernetes' scheduler may put a pod's replacement, and whether it would preempt for that.
//!
//! These are its filters, and not its scores: any node that passes them may be chosen.

use std::collections::{BTreeMap, BTreeSet};

use super::topology::Topology;
use crate::config::Taint;
use crate::k8s::marks;
use crate::k8s::resources::{Amounts, Node, NodeName, PersistentVolume, Pod};

/// Kubernetes lifts these some seconds after a node turns Ready, so on a Ready node they bar nothing for long.
const READINESS_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

/// The taints that keep pods off a Ready node for good.
pub fn lasting_taints(node: &Node) -> Vec<Taint> {
    let mut taints = marks::unmarked(node).hard_taints();
    taints.retain(|taint| !READINESS_TAINTS.contains(&taint.key.as_str()));
    taints
}

fn total<'p>(pods: impl Iterator<Item = &'p Pod>) -> Amounts {
    let mut sum = Amounts::default();
    pods.for_each(|pod| sum.add(&pod.requests()));
    sum
}

/// A node that takes pods.
pub struct OpenNode<'a> {
    pub node: &'a Node,
    pub taints: Vec<Taint>,
    pods: Vec<&'a Pod>,
    used: Amounts,
}

impl OpenNode<'_> {
    pub fn name(&self) -> &str {
        &self.node.metadata.name
    }

    pub fn is_tolerated_by(&self, pod: &Pod) -> bool {
        self.taints.iter().all(|taint| pod.tolerates(taint))
    }

    fn has_room(&self, pod: &Pod, beside: &[&Pod], used: &Amounts) -> bool {
        self.node.status.allocatable.covers(used, &pod.requests())
            && !beside.iter().any(|other| pod.shares_host_port(other))
    }

    /// Whether it has room for the pod, even if all of `rivals` come first.
    pub fn has_room_after(&self, pod: &Pod, rivals: &[&Pod]) -> bool {
        let mut used = total(rivals.iter().copied());
        used.add(&self.used);
        self.has_room(pod, &[&self.pods, rivals].concat(), &used)
    }
}

/// A pod whose replacement needs a node.
#[derive(Clone, Copy)]
pub struct Request<'r> {
    pub pod: &'r Pod,
    pub volumes: &'r [&'r PersistentVolume],
    /// The pod as the scheduler sees it meanwhile; absent once it has gone.
    pub original: Option<&'r Pod>,
}

impl<'r> Request<'r> {
    pub fn new(pod: &'r Pod, volumes: &'r [&'r PersistentVolume]) -> Self {
        Self {
            pod,
            volumes,
            original: None,
        }
    }
}

/// Where a replacement may go.
#[derive(Default)]
pub struct Outlook<'a> {
    pub nodes: BTreeSet<&'a str>,
    /// A pod that may be deleted for it, where no node takes it otherwise.
    pub victim: Option<&'a Pod>,
}

/// The nodes and pods at one moment.
pub struct Scheduler<'a> {
    nodes: &'a BTreeMap<NodeName, Node>,
    open: Vec<OpenNode<'a>>,
    /// Those that have a node and have not finished.
    pods: Vec<&'a Pod>,
    /// Those of them that keep other pods away.
    repelling: Vec<&'a Pod>,
    /// One of them with the lowest priority.
    lowest: Option<&'a Pod>,
}

impl<'a> Scheduler<'a> {
    fn new(
        nodes: &'a BTreeMap<NodeName, Node>,
        pods: impl Iterator<Item = &'a Pod>,
        is_cordoned: fn(&Node) -> bool,
        taints: fn(&Node) -> Vec<Taint>,
    ) -> Self {
        let pods =
            Vec::from_iter(pods.filter(|pod| !pod.spec.node_name.is_empty() && !pod.is_finished()));
        let mut by_node: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
        for pod in &pods {
            by_node.entry(&pod.spec.node_name).or_default().push(pod);
        }
        let open = nodes
            .values()
            .filter(|node| node.is_ready() && !is_cordoned(node));
        let open = open.map(|node| {
            let pods = by_node.remove(&*node.metadata.name).unwrap_or_default();
            OpenNode {
                node,
                taints: taints(node),
                used: total(pods.iter().copied()),
                pods,
            }
        });
        let mut repelling = pods.clone();
        repelling.retain(|pod| !pod.anti_affinities().is_empty());
        Self {
            nodes,
            open: open.collect(),
            lowest: pods.iter().copied().min_by_key(|pod| pod.spec.priority),
            pods,
            repelling,
        }
    }

    /// For a plan, to which muster's own cordons, passing taints and terminating pods are no bar.
    pub fn at_rest(nodes: &'a BTreeMap<NodeName, Node>, pods: &'a [Pod]) -> Self {
        Self::new(
            nodes,
            pods.iter().filter(|pod| pod.is_active()),
            marks::has_foreign_cordon,
            lasting_taints,
        )
    }

    /// For a pod that moves now.
    pub fn live(nodes: &'a BTreeMap<NodeName, Node>, pods: impl Iterator<Item = &'a Pod>) -> Self {
        Self::new(
            nodes,
            pods,
            |node| node.spec.unschedulable,
            Node::hard_taints,
        )
    }

    /// Gives a node the room that its drain frees. Where those pods go is not known, so they take none.
    pub fn empty(&mut self, name: &str) {
        if let Some(open) = self.open.iter_mut().find(|open| open.name() == name) {
            open.pods
                .retain(|pod| pod.is_of_daemon_set() || pod.is_static());
            open.used = total(open.pods.iter().copied());
        }
    }

    pub fn open_nodes(&self) -> &[OpenNode<'a>] {
        &self.open
    }

    /// Whether the pod outranks any other.
    pub fn may_preempt(&self, pod: &Pod) -> bool {
        self.lowest.is_some_and(|lowest| pod.outranks(lowest))
    }

    /// The other nodes that its selectors, tolerations and volumes allow.
    fn allowed(&self, request: Request) -> impl Iterator<Item = &OpenNode<'a>> {
        let Request { pod, volumes, .. } = request;
        self.open.iter().filter(move |open| {
            open.name() != &*pod.spec.node_name
                && pod.accepts(open.node)
                && open.is_tolerated_by(pod)
                && volumes
                    .iter()
                    .all(|volume| volume.is_reachable_from(open.node))
        })
    }

    fn topology<'t>(&'t self, request: Request<'t>, victims: &[&Pod]) -> Topology<'t> {
        let pod = request.pod;
        let relevant = if pod.has_topology_rules() {
            &self.pods
        } else {
            &self.repelling
        };
        let is_gone = |other: &Pod| {
            let mut gone = victims.iter().chain([&pod]);
            gone.any(|gone| gone.metadata.uid == other.metadata.uid)
        };
        let others = relevant.iter().copied().filter(|other| !is_gone(other));
        let placed = others
            .chain(request.original)
            .filter_map(|other| Some((other, self.nodes.get(&other.spec.node_name)?)));
        Topology::new(pod, self.nodes, &Vec::from_iter(placed))
    }

    /// Whether some node would take it, given room and the pods that it has an affinity to.
    pub fn could_place(&self, request: Request) -> bool {
        let topology = self.topology(request, &[]);
        self.allowed(request)
            .any(|open| topology.tolerates(open.node))
    }

    /// The nodes that take it as they are.
    pub fn places<'s>(&'s self, request: Request<'s>) -> impl Iterator<Item = &'s OpenNode<'a>> {
        let topology = self.topology(request, &[]);
        self.allowed(request).filter(move |open| {
            topology.allows(open.node) && open.has_room(request.pod, &open.pods, &open.used)
        })
    }

    /// Whether a node would take it if these of its pods were gone.
    fn fits_without(&self, open: &OpenNode<'a>, request: Request, gone: &[&Pod]) -> bool {
        let mut kept = open.pods.clone();
        kept.retain(|pod| {
            !gone
                .iter()
                .any(|gone| gone.metadata.uid == pod.metadata.uid)
        });
        open.has_room(request.pod, &kept, &total(kept.iter().copied()))
            && self.topology(request, gone).allows(open.node)
    }

    /// Which of the `outranked` pods of a node it preempts. As in the scheduler, they all go and then
    /// come back one by one, the highest first, until one leaves it no place.
    fn victim_among(
        &self,
        open: &OpenNode<'a>,
        request: Request,
        mut outranked: Vec<&'a Pod>,
    ) -> Option<&'a Pod> {
        outranked.sort_by_key(|other| other.spec.priority);
        while let Some(back) = outranked.pop() {
            if !self.fits_without(open, request, &outranked) {
                return Some(back);
            }
        }
        None
    }

    pub fn outlook(&self, request: Request) -> Outlook<'a> {
        let mut outlook = Outlook::default();
        let places = self.places(request);
        outlook
            .nodes
            .extend(places.map(|open| open.node.metadata.name.as_str()));
        if outlook.nodes.is_empty() {
            for open in self.allowed(request) {
                let mut outranked = open.pods.clone();
                outranked.retain(|other| request.pod.outranks(other));
                if !outranked.is_empty() && self.fits_without(open, request, &outranked) {
                    outlook.nodes.insert(&open.node.metadata.name);
                    let victim = || self.victim_among(open, request, outranked);
                    outlook.victim = outlook.victim.or_else(victim);
                }
            }
        }
        outlook
    }
}
