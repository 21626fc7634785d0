//! The zones, hosts and other domains that a new pod may go to, given where the others run.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::resources::{Node, NodeName, Pod, SpreadConstraint};

/// A pod, and the node that it is on.
type Placed<'a> = (&'a Pod, &'a Node);

/// A node label, and the values of it that will do.
struct Domains<'a> {
    key: &'a str,
    values: BTreeSet<&'a String>,
}

impl Domains<'_> {
    fn contain(&self, node: &Node) -> bool {
        domain(node, self.key).is_some_and(|value| self.values.contains(value))
    }
}

fn domain<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    node.metadata.labels.get(key)
}

/// The labels, with their values, that the pod's anti-affinity or another pod's rules out.
fn barred<'a>(pod: &'a Pod, placed: &[Placed<'a>]) -> BTreeSet<(&'a String, &'a String)> {
    let mut barred = BTreeSet::new();
    for (other, node) in placed {
        for (owner, target) in [(pod, *other), (*other, pod)] {
            let terms = owner.anti_affinities().iter();
            let broken = terms.filter(|term| owner.matches(term, target));
            barred.extend(
                broken.filter_map(|term| node.metadata.labels.get_key_value(&term.topology_key)),
            );
        }
    }
    barred
}

/// The first pod of a group that has an affinity to itself may go anywhere.
fn attracting<'a>(pod: &'a Pod, placed: &[Placed<'a>]) -> Vec<Domains<'a>> {
    let terms = pod.affinities();
    let attracts = |other: &Pod| terms.iter().all(|term| pod.matches(term, other));
    let homes = Vec::from_iter(placed.iter().filter(|(other, _)| attracts(other)));
    if homes.is_empty() && attracts(pod) {
        return Vec::new();
    }
    let domains = terms.iter().map(|term| Domains {
        key: &term.topology_key,
        values: homes
            .iter()
            .filter_map(|(_, node)| domain(node, &term.topology_key))
            .collect(),
    });
    domains.collect()
}

/// Whether the spread counts a node. One that honours taints leaves out the node that is drained.
fn is_eligible(pod: &Pod, spread: &SpreadConstraint, node: &Node) -> bool {
    let is_tolerated = || {
        node.metadata.name != *pod.spec.node_name
            && node.hard_taints().iter().all(|taint| pod.tolerates(taint))
    };
    pod.hard_spreads()
        .all(|spread| domain(node, &spread.topology_key).is_some())
        && (spread.node_affinity_policy == "Ignore" || pod.accepts(node))
        && (spread.node_taints_policy != "Honor" || is_tolerated())
}

fn within_skew<'a>(
    pod: &Pod,
    spread: &'a SpreadConstraint,
    nodes: &'a BTreeMap<NodeName, Node>,
    placed: &[Placed<'a>],
) -> Domains<'a> {
    let key = &spread.topology_key;
    let eligible = nodes.values().filter(|node| is_eligible(pod, spread, node));
    let mut counts: BTreeMap<&String, usize> = eligible
        .filter_map(|node| Some((domain(node, key)?, 0)))
        .collect();
    for (other, node) in placed {
        if pod.counts(spread, other) && is_eligible(pod, spread, node) {
            counts
                .entry(&node.metadata.labels[key])
                .and_modify(|count| *count += 1);
        }
    }
    let least = match counts.values().min() {
        Some(least) if counts.len() >= spread.min_domains => *least,
        _ => 0,
    };
    let own = usize::from(pod.counts(spread, pod));
    counts.retain(|_, count| *count + own <= least + spread.max_skew);
    Domains {
        key,
        values: counts.into_keys().collect(),
    }
}

/// What the pods around it leave a new pod.
pub struct Topology<'a> {
    barred: BTreeSet<(&'a String, &'a String)>,
    spreads: Vec<Domains<'a>>,
    affinities: Vec<Domains<'a>>,
}

impl<'a> Topology<'a> {
    pub fn new(pod: &'a Pod, nodes: &'a BTreeMap<NodeName, Node>, placed: &[Placed<'a>]) -> Self {
        let spreads = pod.hard_spreads();
        Self {
            barred: barred(pod, placed),
            spreads: spreads
                .map(|spread| within_skew(pod, spread, nodes, placed))
                .collect(),
            affinities: attracting(pod, placed),
        }
    }

    /// Whether anti-affinities and spreads let the pod onto the node.
    pub fn tolerates(&self, node: &Node) -> bool {
        let mut labels = node.metadata.labels.iter();
        !labels.any(|label| self.barred.contains(&label))
            && self.spreads.iter().all(|domains| domains.contain(node))
    }

    /// Whether its affinities do too.
    pub fn allows(&self, node: &Node) -> bool {
        self.tolerates(node) && self.affinities.iter().all(|domains| domains.contain(node))
    }
}
