//! Goes through the nodes whose pods a run disturbs, and decides each one's drain.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::DisturbedNode;
use super::{Drains, interruptions, task, wishes};
use crate::config::{Drain, DrainStrategy};
use crate::facts::Workloads;
use crate::k0s::Role;
use crate::k8s::marks;
use crate::k8s::resources::{Eligibility, Node, NodeName, Pod, WorkloadId};
use crate::plan::policy::drain::placement::Placement;
use crate::plan::policy::drain::{Fate, Interruption, LimitsByWorkload, Minimums, Peer};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Inputs, Need, Replan, Wave, WorkloadPlan};

/// The pods that a drain would concern, by node.
fn evictable<'a>(
    workloads: &'a Workloads,
    settings: &Drain,
) -> BTreeMap<&'a NodeName, Vec<&'a Pod>> {
    let mut by_node: BTreeMap<&NodeName, Vec<&Pod>> = BTreeMap::new();
    for pod in &workloads.pods {
        if workloads.is_selected(pod)
            && pod.eligibility(settings) != Eligibility::Ignored
            && !pod.is_finished()
        {
            by_node.entry(&pod.spec.node_name).or_default().push(pod);
        }
    }
    by_node
}

fn peers_by_workload(workloads: &Workloads) -> BTreeMap<WorkloadId, Vec<Peer<'_>>> {
    let mut peers: BTreeMap<WorkloadId, Vec<Peer>> = BTreeMap::new();
    for pod in workloads.pods.iter().filter(|pod| pod.is_active()) {
        peers.entry(pod.workload()).or_default().push(Peer {
            pod,
            is_away: false,
        });
    }
    peers
}

fn disturbs_pods(inputs: Inputs, work: &HostWork) -> bool {
    work.needs_drain || work.new_name().is_some() || interruptions::stops_undrained(inputs, work)
}

/// Whether an open change has yet to pass the checks, and may have to be rolled back on a host that
/// is in service.
fn may_drain_to_roll_back(inputs: Inputs) -> bool {
    let options = inputs.options();
    let has_trial = !options.checks.is_empty() || options.soak.is_some();
    let mut open = inputs
        .observed
        .reached()
        .filter_map(|(_, facts)| facts.open_transaction.as_ref());
    options.drain.enabled
        && !inputs.done.has(Replan::TransactionsEnded)
        && open.any(|open| open.disarmed || has_trial)
}

/// Takes an interruption out of the fallbacks, unless it has a consent or the workload's own strategy
/// allows it, and a saved plan shows it. Returns when each workload may then be interrupted.
fn limit_interruptions(
    scope: &Scope,
    limits: &LimitsByWorkload,
    workloads: &mut [WorkloadPlan],
) -> BTreeMap<WorkloadId, Interruption> {
    let approved = scope.diff.request.approved_interruptions.as_ref();
    let has_consent = scope.inputs.consents.contains(&Code::InterruptWorkloads);
    let mut allowed = BTreeMap::new();
    for workload in workloads
        .iter_mut()
        .filter(|workload| workload.may_be_interrupted())
    {
        let id = &workload.id;
        let own = limits.of(id);
        let interruption = if approved.is_some_and(|approved| !approved.contains(id)) {
            Interruption::Never
        } else if has_consent || workload.fate == Fate::Interrupt {
            Interruption::Always
        } else if workload.fate == Fate::ReplaceFirst && own.may_go_short && own.ready == 1 {
            Interruption::ForUnreadyCopy
        } else {
            Interruption::Never
        };
        if interruption == Interruption::Never {
            workload.fallbacks.remove(&Fate::Interrupt);
        }
        let most = allowed.entry(id.clone()).or_default();
        *most = interruption.max(*most);
    }
    allowed
}

/// How many workers may be out while evicted pods still have somewhere to go. Those that are down
/// use the budget up, and take none of those places.
fn most_workers_out(scope: &Scope, placement: &Placement) -> usize {
    let workers = scope.hosts_where(|work| work.host.role == Role::Worker);
    let down = workers.filter(|work| work.live_node.is_some_and(|node| !node.is_ready()));
    placement.count().saturating_sub(1).max(1) + down.count()
}

/// The Nodes, with a cordon on those that are to be held, as they take no pod back.
fn without_held<'a>(
    scope: &Scope,
    nodes: &'a BTreeMap<NodeName, Node>,
) -> Cow<'a, BTreeMap<NodeName, Node>> {
    let mut nodes = Cow::Borrowed(nodes);
    for name in scope
        .with_action(Action::Drain)
        .filter_map(|work| work.node)
    {
        if let Some(node) = nodes.to_mut().get_mut(name) {
            marks::release(node);
            node.spec.unschedulable = true;
        }
    }
    nodes
}

fn with_pods(scope: &Scope, nodes: &BTreeMap<NodeName, Node>, workloads: &Workloads) -> Drains {
    let inputs = scope.inputs;
    // Controllers restart before any worker joins.
    let drains_controller = scope
        .in_wave(Wave::RollControllers)
        .any(|work| work.needs_drain);
    let workers_join = scope.has_wave(Wave::JoinWorkers);
    let open = without_held(scope, nodes);
    let mut placement = Placement::new(&open, &workloads.pods, workers_join && !drains_controller);
    let by_node = evictable(workloads, &inputs.options().drain);
    let peers = peers_by_workload(workloads);
    let peers = |id: &WorkloadId| peers.get(id).cloned().unwrap_or_default();

    let reached = scope.hosts_where(|work| work.facts.is_some());
    let hosts = reached.flat_map(|work| work.node_names().map(|name| (name.clone(), work.host.id)));
    let returning = scope.hosts_where(|work| work.action.restarts() && !work.down);
    let mut drains = Drains {
        hosts: Arc::new(hosts.collect()),
        returning: Arc::new(returning.filter_map(|work| work.node.cloned()).collect()),
        limits: Arc::new(LimitsByWorkload::new(workloads, nodes, &placement)),
        minimums: Arc::new(Minimums::new(workloads)),
        ..Drains::default()
    };
    let mut fates = Vec::new();
    for work in scope.hosts_where(|work| disturbs_pods(inputs, work)) {
        let Some(name) = work.node else { continue };
        let pods = by_node.get(name).map_or(&[][..], Vec::as_slice);
        let has_room = (workers_join && !work.host.role.is_controller())
            || work
                .live_node
                .is_none_or(|node| placement.admits_any(node, pods));
        let mut node = DisturbedNode {
            work,
            is_drained: work.needs_drain && has_room,
            drain: task::drain_plan(inputs, &drains, work, name).finding_hurt_pods(pods, &peers),
            pods,
            obstacles: BTreeMap::new(),
        };
        if node.is_drained && node.drain.is_safe() && !placement.grows {
            node.obstacles = node.foresee_obstacles(&placement.scheduler);
        }
        if node.is_drained && !work.is_in_place() && !node.drain.is_final {
            placement.scheduler.empty(name);
        }
        if work.is_in_place() {
            let drain = task::drain_plan(inputs, &drains, &work.drained_in_full(), name);
            let in_full = DisturbedNode {
                drain,
                obstacles: BTreeMap::new(),
                ..node
            };
            drains
                .if_drained
                .insert(work.host.id, in_full.evictions(&workloads.budgets));
        }
        if node.is_drained {
            drains.findings.extend(node.hindrances(&workloads.budgets));
            drains.findings.extend(wishes::mistyped(pods, workloads));
        } else if work.needs_drain && !work.is_in_place() {
            let why = "no other node could take its pods, so it is not drained";
            drains.findings.add(Code::NotDrained.about(work.host, why));
        }
        let own_fates = match node.drain.settings.strategy {
            DrainStrategy::Safe => node.fates(),
            DrainStrategy::Evict => Vec::new(),
        };
        drains
            .findings
            .extend(interruptions::on_node(scope, &node, &own_fates, workloads));
        drains
            .by_host
            .insert(work.host.id, node.evictions(&workloads.budgets));
        fates.extend(own_fates);
    }

    drains.workloads = WorkloadPlan::merge(fates);
    let interrupted = limit_interruptions(scope, &drains.limits, &mut drains.workloads);
    drains.limits =
        Arc::new(Arc::unwrap_or_clone(drains.limits).allowing_interruption_of(&interrupted));
    drains.worker_budget = scope.worker_budget();
    if drains.may_evict() {
        drains.worker_budget = drains
            .worker_budget
            .min(most_workers_out(scope, &placement));
    }
    drains
}

/// The drains of a scope. A run that `is_refused` does not have the pods listed for them.
pub fn drains(scope: &Scope, is_refused: bool) -> Drains {
    let (inputs, observed) = (scope.inputs, scope.inputs.observed);
    let rolls_out = !is_refused && scope.hosts.iter().any(|work| disturbs_pods(inputs, work));
    // The round that ends open transactions runs in spite of a refusal.
    let needs_pods =
        observed.nodes.value().is_some() && (rolls_out || may_drain_to_roll_back(inputs));
    if needs_pods
        && let (Some(nodes), Some(workloads)) = (observed.nodes.value(), observed.workloads.value())
    {
        return with_pods(scope, nodes, workloads);
    }
    let was_asked = observed.workloads.was_asked();
    let mut drains = Drains {
        worker_budget: scope.worker_budget(),
        ..Drains::default()
    };
    if observed.nodes.cause().is_some() || (was_asked && observed.workloads.cause().is_some()) {
        drains.findings.extend(interruptions::unseen(scope));
    }
    if needs_pods && !was_asked {
        drains.needs.push(Need::Workloads);
    }
    drains
}
