//! What the drains will do to pods: how many move, what is lost, and what may hold a drain up.

use std::collections::BTreeMap;

use super::{Draft, HostDraft};
use crate::config::{Drain, Taint};
use crate::facts::marks;
use crate::facts::resources::{DisruptionBudget, Fate, Node, Pod};
use crate::plan::{Need, Notes, Wave};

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

/// The nodes that could take pods, grouped by the taints that keep pods off.
struct SchedulableNodes<'a>(BTreeMap<Vec<Taint>, Vec<&'a str>>);

impl<'a> SchedulableNodes<'a> {
    fn new(nodes: &'a BTreeMap<String, Node>) -> Self {
        let mut groups: BTreeMap<Vec<Taint>, Vec<&str>> = BTreeMap::new();
        for (name, node) in nodes {
            if node.is_ready() && !marks::has_foreign_cordon(node) {
                groups.entry(barriers(node)).or_default().push(name);
            }
        }
        Self(groups)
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

fn describe(
    draft: &mut HostDraft,
    moving: &[&Pod],
    budgets: &[DisruptionBudget],
    settings: &Drain,
    notes: &mut Notes,
) {
    draft.plan.pods = moving.len();
    for pod in moving {
        let name = pod.metadata.full_name();
        if let Fate::Blocks(why) = pod.fate(settings) {
            notes.warn(draft.host, format!("the drain will fail: pod {name} {why}"));
        } else if pod.is_bare() {
            draft
                .plan
                .losses
                .push(format!("pod {name}, which nothing replaces"));
        } else if pod.has_empty_dir() {
            draft
                .plan
                .losses
                .push(format!("the emptyDir data of pod {name}"));
        }
    }
    for budget in budgets {
        if budget.is_impossible() && moving.iter().any(|pod| budget.covers(pod)) {
            let name = budget.metadata.full_name();
            let problem =
                "allows no eviction even with all its pods healthy, so the drain will time out";
            notes.warn(
                draft.host,
                format!("the disruption budget {name} {problem}"),
            );
        }
    }
}

pub(super) fn annotate(draft: &mut Draft) {
    let observed = draft.inputs.observed;
    let Some(nodes) = observed.nodes.value() else {
        return;
    };
    let drained = draft.hosts.iter().filter(|one| one.plan.drain);
    let drained: Vec<String> = drained.filter_map(|one| one.plan.node.clone()).collect();
    if drained.is_empty() || !draft.notes.refusals.is_empty() {
        return;
    }
    let Some(workloads) = observed.workloads.value() else {
        draft.needs.push(Need::Workloads(drained));
        return;
    };
    let settings = &draft.inputs.cluster.options.drain;
    let schedulable = SchedulableNodes::new(nodes);
    let workers_join_first = draft.in_wave(Wave::JoinWorkers).next().is_some();
    for one in draft.hosts.iter_mut().filter(|one| one.plan.drain) {
        let Some(name) = &one.plan.node else { continue };
        let (Some(node), Some(pods)) = (nodes.get(name), workloads.pods.get(name)) else {
            continue;
        };
        let moving: Vec<&Pod> = pods
            .iter()
            .filter(|pod| pod.fate(settings) != Fate::Stays && !pod.is_finished())
            .collect();
        if schedulable.take_any(node, &moving)
            || (workers_join_first && !one.host.role.is_controller())
        {
            describe(one, &moving, &workloads.budgets, settings, &mut draft.notes);
        } else {
            draft.notes.warn(
                one.host,
                "no other node could take its pods, so it is not drained",
            );
            one.plan.drain = false;
        }
    }
    // With every node cordoned at once, evicted pods would have nowhere to go.
    if draft.hosts.iter().any(|one| one.plan.pods > 0) {
        draft.worker_budget = draft
            .worker_budget
            .min(schedulable.count().saturating_sub(1).max(1));
    }
}
