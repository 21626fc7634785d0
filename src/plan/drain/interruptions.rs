//! The interruptions that take a consent: those that room on another node would avoid, those that
//! break a disruption budget, a preemption, and the end of a pod that nothing replaces.

use super::node::DisturbedNode;
use crate::config::DrainStrategy;
use crate::facts::Workloads;
use crate::k8s::resources::Node;
use crate::plan::policy::drain::{Fate, Obstacle};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Finding, Inputs, WorkloadPlan};

/// How long systemd waits between SIGTERM and SIGKILL, by default.
const SHUTDOWN_SECONDS: u64 = 90;

/// A lone node has no other to move its pods to, which is a plain limit.
fn has_several_nodes(inputs: Inputs) -> bool {
    match inputs.observed.nodes.value() {
        Some(nodes) => nodes.len() > 1,
        None => {
            inputs
                .cluster
                .hosts
                .iter()
                .filter(|host| host.role.runs_pods())
                .count()
                > 1
        }
    }
}

/// Whether the host's containers are stopped with no drain, though they may be serving. A host that
/// is down cannot stop its pods, and they serve for as long as its Node is Ready.
pub fn stops_undrained(inputs: Inputs, work: &HostWork) -> bool {
    let is_unknown = work.node.is_some() && inputs.observed.nodes.cause().is_some();
    let may_serve = is_unknown || work.live_node.is_some_and(Node::is_ready);
    inputs.options().drain.enabled
        && (work.action.restarts() || work.action == Action::Drain)
        && !work.needs_drain
        && !work.keeps_containers()
        && may_serve
}

/// The interruptions on hosts whose pods cannot be listed. One that comes back on its old version
/// keeps its containers.
pub fn unseen(scope: &Scope) -> Vec<Finding> {
    if !has_several_nodes(scope.inputs) {
        return Vec::new();
    }
    let stopped = scope.hosts_where(|work| stops_undrained(scope.inputs, work));
    // Without the API only the controllers go, and the others are planned again.
    let recovers = scope.recovers_quorum_first();
    let first = stopped.filter(|work| {
        !recovers || (work.down && work.host.role.is_controller() && work.diff.part.is_due())
    });
    let problem = "its containers would stop with no drain, and its pods cannot be listed";
    first
        .map(|work| Code::InterruptWorkloads.about(work.host, problem))
        .collect()
}

fn avoidable(node: &DisturbedNode, fates: &[WorkloadPlan]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for plan in fates
        .iter()
        .filter(|plan| plan.fate == Fate::Interrupt && !plan.one_off)
    {
        let (id, name, limits) = (&plan.id, &node.drain.node, node.drain.limits.of(&plan.id));
        if !limits.could_stay_up(name) || limits.ready == 0 {
            continue;
        }
        let why = match (plan.stranded, node.is_drained) {
            (true, _) => "no other node can take its pods",
            (false, false) => "that node cannot be drained",
            (false, true) => continue,
        };
        let problem = format!("{id} would be interrupted on {name}, as {why}");
        findings.push(Code::InterruptWorkloads.about(id, problem));
    }
    findings
}

/// An eviction asks the budgets, so only pods that stop where they are can break one.
fn broken_budgets(node: &DisturbedNode, workloads: &Workloads) -> Vec<Finding> {
    let drain = &node.drain;
    if drain.keeps_containers {
        return Vec::new();
    }
    let is_safe = drain.settings.strategy == DrainStrategy::Safe;
    let mut stopped = node.pods.to_vec();
    stopped.retain(|pod| {
        pod.is_ready() && (!node.is_drained || (is_safe && drain.decide(pod, None).stays))
    });
    let mut findings = Vec::new();
    for budget in &workloads.budgets {
        let lost = stopped.iter().filter(|pod| budget.covers(pod)).count();
        if lost == 0 {
            continue;
        }
        let healthy = workloads
            .pods
            .iter()
            .filter(|pod| pod.is_ready() && budget.covers(pod));
        if healthy.count() - lost < budget.status.desired_healthy {
            let problem = format!(
                "its pods would stop past the disruption budget {}",
                budget.metadata.full_name()
            );
            findings.push(Code::BreakBudgets.about(node.work.host, problem));
        }
    }
    findings
}

fn preemptions(node: &DisturbedNode) -> Vec<Finding> {
    let moving = node.pods.iter().filter(|pod| !node.decide(pod).stays);
    let findings = moving.filter_map(|pod| match node.obstacles.get(&pod.metadata.uid)? {
        obstacle @ Obstacle::Preempts(_) => {
            let id = pod.workload();
            let problem = format!("{id} has to leave {}, and {obstacle}", node.drain.node);
            Some(Code::PreemptPods.about(&id, problem))
        }
        _ => None,
    });
    findings.collect()
}

/// The bare pods that end with their node, or that its drain evicts.
fn deleted_bare_pods(node: &DisturbedNode) -> Vec<Finding> {
    let (drain, settings) = (&node.drain, &node.drain.settings);
    let deletes = !drain.keeps_containers && (node.is_drained || drain.is_final);
    if !deletes || settings.force == Some(true) || settings.strategy == DrainStrategy::Evict {
        return Vec::new();
    }
    let bare = node
        .pods
        .iter()
        .filter(|pod| pod.is_bare() && pod.is_active() && !pod.is_probe());
    let findings = bare.map(|pod| {
        let id = pod.workload();
        let problem = format!(
            "{id} would be deleted from {}, and nothing replaces it",
            drain.node
        );
        Code::DeleteBarePods.about(&id, problem)
    });
    findings.collect()
}

/// A pod that a drain leaves on its data is ended by the host's shutdown, which knows no grace period.
fn cut_grace_periods(node: &DisturbedNode) -> Vec<Finding> {
    let drain = &node.drain;
    if !node.work.goes_down() || !node.is_drained || drain.settings.strategy != DrainStrategy::Safe
    {
        return Vec::new();
    }
    let cut_short = node.pods.iter().filter(|pod| {
        pod.grace_period(&drain.settings).as_secs() > SHUTDOWN_SECONDS
            && pod.is_active()
            && !pod.is_of_daemon_set()
            && !pod.is_static()
            && drain.decide(pod, None).stays
    });
    let findings = cut_short.map(|pod| {
        let id = pod.workload();
        let problem = format!(
            "{id} stays on {}, whose shutdown would kill it before its grace period ends",
            drain.node
        );
        Code::CutGracePeriod.about(&id, problem)
    });
    findings.collect()
}

/// All the interruptions on one node, whose pods meet these `fates`.
pub fn on_node(
    scope: &Scope,
    node: &DisturbedNode,
    fates: &[WorkloadPlan],
    workloads: &Workloads,
) -> Vec<Finding> {
    let mut findings = deleted_bare_pods(node);
    findings.extend(cut_grace_periods(node));
    findings.extend(preemptions(node));
    // What a removal strands has findings of its own.
    if node.work.action != Action::Remove && has_several_nodes(scope.inputs) {
        findings.extend(broken_budgets(node, workloads));
        findings.extend(avoidable(node, fates));
    }
    findings
}
