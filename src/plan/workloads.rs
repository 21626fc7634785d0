//! What the drains will do to pods: how many move, what is lost, and what may hold a drain up.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Plan};
use crate::config::{Drain, Taint};
use crate::kube::marks;
use crate::kube::resources::{Fate, Node, Pod};
use crate::observe::Workloads;

/// The nodes that could take pods, sorted into kinds by the taints that keep pods off.
struct Refuges<'a>(BTreeMap<Vec<Taint>, Vec<&'a str>>);

/// Kubernetes lifts these some seconds after a node turns Ready, so on a Ready node they bar nothing for long.
const READINESS_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

/// The taints that keep pods off a Ready node.
fn barriers(node: &Node) -> Vec<Taint> {
    let bars = |taint: &Taint| {
        taint.effect != "PreferNoSchedule" && !READINESS_TAINTS.contains(&taint.key.as_str())
    };
    marks::unmarked(node).taints().filter(bars).collect()
}

impl<'a> Refuges<'a> {
    fn new(nodes: &'a BTreeMap<String, Node>) -> Self {
        let mut kinds: BTreeMap<Vec<Taint>, Vec<&str>> = BTreeMap::new();
        for (name, node) in nodes
            .iter()
            .filter(|(_, node)| node.is_ready() && !marks::unmarked(node).spec.unschedulable)
        {
            kinds.entry(barriers(node)).or_default().push(name);
        }
        Self(kinds)
    }

    fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Whether some node other than `from` would take at least one of the pods.
    fn take_any(&self, from: &Node, pods: &[&Pod]) -> bool {
        let own = barriers(from);
        let mut others = self
            .0
            .iter()
            .filter(|(_, names)| names.iter().any(|name| *name != from.metadata.name));
        others.any(|(taints, _)| {
            taints.iter().all(|taint| own.contains(taint))
                || pods
                    .iter()
                    .any(|pod| taints.iter().all(|taint| pod.tolerates(taint)))
        })
    }
}

pub fn drained_nodes(plan: &Plan) -> Vec<String> {
    plan.hosts
        .iter()
        .filter(|host| host.drain)
        .filter_map(|host| host.node.clone())
        .collect()
}

pub fn annotate(
    plan: &mut Plan,
    nodes: &BTreeMap<String, Node>,
    workloads: &Workloads,
    drain: &Drain,
) {
    let refuges = Refuges::new(nodes);
    let joins_first = plan
        .hosts
        .iter()
        .any(|host| host.action == Action::Install && !host.role.is_controller());
    let impossible: Vec<_> = workloads
        .budgets
        .iter()
        .filter(|budget| budget.is_impossible())
        .collect();
    for host in plan.hosts.iter_mut().filter(|host| host.drain) {
        let Some((node, pods)) = host
            .node
            .as_ref()
            .and_then(|name| nodes.get(name).zip(workloads.pods.get(name)))
        else {
            continue;
        };
        let moving: Vec<&Pod> = pods
            .iter()
            .filter(|pod| pod.fate(drain) != Fate::Stays && !pod.is_finished())
            .collect();
        let mut warn = |message: String| plan.notes.warnings.add(Some(&host.name), message);
        let has_refuge =
            refuges.take_any(node, &moving) || (joins_first && !host.role.is_controller());
        if !has_refuge {
            warn("no other node could take its pods, so it is not drained".to_owned());
            host.drain = false;
            continue;
        }
        host.pods = moving.len();
        for pod in &moving {
            let name = pod.metadata.full_name();
            match pod.fate(drain) {
                Fate::Blocks(why) => warn(format!("the drain will fail: pod {name} {why}")),
                _ if pod.is_bare() => host
                    .losses
                    .push(format!("pod {name}, which nothing replaces")),
                _ if pod.has_empty_dir() => {
                    host.losses.push(format!("the emptyDir data of pod {name}"))
                }
                _ => {}
            }
        }
        let blocking: BTreeSet<String> = impossible
            .iter()
            .filter(|budget| moving.iter().any(|pod| budget.covers(pod)))
            .map(|budget| budget.metadata.full_name())
            .collect();
        blocking.into_iter().for_each(|name| warn(format!("the disruption budget {name} allows no eviction even with all its pods healthy, so the drain will time out")));
    }
    // With every node cordoned at once, evicted pods would have nowhere to go.
    if plan.hosts.iter().any(|host| host.pods > 0) {
        plan.worker_budget = plan
            .worker_budget
            .min(refuges.count().saturating_sub(1).max(1));
    }
}
