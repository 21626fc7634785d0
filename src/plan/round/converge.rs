//! The round that gives the hosts what the file says: its phases, in order.

use super::{cleanup, create, manifests, rolling, waits};
use crate::config::HookPoint;
use crate::k8s::baseline::Baseline;
use crate::plan::decisions::Decisions;
use crate::plan::diff::Purpose;
use crate::plan::hops::daemon_sets;
use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::task::{self, hooks, images, leadership, stage};
use crate::plan::{
    ClusterStep, Inputs, Phase, PhaseName, Replan, Round, Schedule, Wave, backup, drain,
    dynamic_config, keys, maintenance, network_pods, rehearsal, restore, worker_profiles,
};
use crate::render::Timing;

/// The hosts that `apply.before` and `apply.after` run on, changed or not.
fn staying<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s HostWork<'s>> {
    scope.hosts_where(|work| work.target.is_some() && !work.is_skipped())
}

fn hooks_before(scope: &Scope) -> Option<Phase> {
    let point = HookPoint::BeforeApply;
    let due = staying(scope)
        .filter(|work| !work.defers_hook() && !scope.inputs.done.has_run(work.host.id, point));
    hooks::phase(scope.inputs.cluster, point, due.map(|work| work.host))
}

/// Hands back detached pods on every node, selected or not: such a pod has no owner to update it or
/// scale it down.
pub fn reclaim_pods(inputs: Inputs) -> Option<Phase> {
    let nodes = inputs.observed.nodes.value()?.iter();
    let disturbed = nodes.filter(|(_, node)| Baseline::of(node).is_some());
    let names = Vec::from_iter(disturbed.map(|(name, _)| name.clone()));
    if names.is_empty() {
        return None;
    }
    Phase::on_cluster(
        PhaseName::ReclaimPods,
        vec![ClusterStep::ReclaimPods(names)],
    )
}

fn one_at_a_time(decided: &Decisions, wave: Wave, name: PhaseName) -> Option<Phase> {
    Phase::on_hosts(name, Schedule::OneAtATime, task::of_wave(decided, wave))
}

fn in_parallel(decided: &Decisions, wave: Wave, name: PhaseName) -> Option<Phase> {
    Phase::in_parallel(name, decided.inputs.cluster, task::of_wave(decided, wave))
}

pub fn recover_controllers(decided: &Decisions) -> Option<Phase> {
    let tasks = task::of_wave(decided, Wave::RecoverControllers);
    Phase::on_hosts(
        PhaseName::RecoverControllers,
        Schedule::Recovery(decided.diff.topology),
        tasks,
    )
}

/// Whether the round just before this one starts the controllers that are down.
fn follows_recovery(scope: &Scope) -> bool {
    let follows_hop = match scope.diff.purpose {
        Purpose::Hop { earlier, .. } => !earlier.is_empty(),
        Purpose::Apply | Purpose::Rebuild(_) => !scope.hops.is_empty(),
        Purpose::Keys(_) => false,
    };
    scope.recovers_quorum_first() && !follows_hop
}

/// The controllers and the new workers of a cluster that does not exist yet.
fn new_cluster(decided: &Decisions) -> Vec<Phase> {
    let mut phases = if decided.scope.restores() {
        Vec::from_iter(in_parallel(
            decided,
            Wave::JoinWorkers,
            PhaseName::JoinWorkers,
        ))
    } else {
        create::phases(decided, task::of_wave(decided, Wave::JoinWorkers))
    };
    phases.extend(dynamic_config::round::store(
        &decided.scope,
        Timing::AfterControllers,
    ));
    phases.extend(leadership::prove_after(
        &decided.scope,
        &[Wave::JoinControllers],
    ));
    phases
}

/// The controllers and the new workers of a cluster that exists.
fn live_cluster(decided: &Decisions) -> Vec<Phase> {
    let scope = &decided.scope;
    let rolled = task::of_wave(decided, Wave::RollControllers);
    let phases = [
        // A new etcd member counts towards the quorum before it has started.
        one_at_a_time(decided, Wave::JoinControllers, PhaseName::JoinControllers),
        leadership::prove_after(
            scope,
            &[Wave::Write, Wave::RecoverControllers, Wave::JoinControllers],
        ),
        drain::task::taint_pending(scope, &decided.drains),
        worker_profiles::round::await_before_controllers(scope),
        Phase::on_hosts(PhaseName::RollControllers, Schedule::LeaderLast, rolled),
        dynamic_config::round::store(scope, Timing::AfterControllers),
        daemon_sets::await_rollout(scope).or_else(|| network_pods::round::await_templates(scope)),
        worker_profiles::round::await_before_workers(scope),
        in_parallel(decided, Wave::JoinWorkers, PhaseName::JoinWorkers),
        waits::for_replacements(decided, &[Wave::JoinControllers, Wave::JoinWorkers]),
    ];
    phases.into_iter().flatten().collect()
}

/// All that changes hosts and objects, once their files are staged.
pub fn rollout(decided: &Decisions) -> Vec<Phase> {
    let scope = &decided.scope;
    let mut phases = Vec::from_iter(hooks_before(scope));
    if !scope.restores() {
        phases.extend(restore::fence::phase(scope));
    }
    phases.extend(images::import(scope));
    if scope.hops.is_empty() {
        phases.extend(daemon_sets::finish_last_hop(scope));
    }
    phases.extend(images::pull(scope));
    phases.extend(backup::take::before_upgrade(scope));
    phases.extend(keys::round::before_hosts(scope));
    phases.extend(network_pods::dns::phase(scope));
    phases.extend(network_pods::round::hold(scope));
    phases.extend(dynamic_config::round::store(
        scope,
        Timing::BeforeControllers,
    ));
    let mut writes = task::of_wave(decided, Wave::Write);
    let unproven = network_pods::round::take_unproven(&mut writes);
    phases.extend(Phase::in_parallel(
        PhaseName::Write,
        decided.inputs.cluster,
        writes,
    ));
    if !follows_recovery(scope) {
        phases.extend(recover_controllers(decided));
    }
    phases.extend(one_at_a_time(
        decided,
        Wave::RemoveDead,
        PhaseName::RemoveDead,
    ));
    phases.extend(match decided.diff.bootstrap {
        Some(_) => new_cluster(decided),
        None => live_cluster(decided),
    });
    phases.extend(unproven);
    phases.extend(rolling::workers(decided));
    phases.extend(restore::finish::phase(scope));
    phases.extend(network_pods::round::renew_remaining(scope));
    phases.extend(one_at_a_time(
        decided,
        Wave::JoinControllersLate,
        PhaseName::JoinControllers,
    ));
    phases.extend(waits::for_replacements(
        decided,
        &[Wave::JoinControllersLate],
    ));
    phases.extend(one_at_a_time(decided, Wave::Remove, PhaseName::Remove));
    phases.extend(network_pods::round::release(scope));
    phases.extend(manifests::phase(scope));
    phases.extend(waits::for_additions(decided));
    phases.extend(waits::for_status_sockets(scope));
    phases.extend(dynamic_config::charts::await_helm(scope));
    phases
}

/// What ends a run. Which hosts are unhealthy is known only if no round comes before.
fn closing(decided: &Decisions, is_first: bool) -> Vec<Phase> {
    let scope = &decided.scope;
    let hosts = staying(scope).map(|work| work.host);
    let mut phases = Vec::from_iter(hooks::phase(
        scope.inputs.cluster,
        HookPoint::AfterApply,
        hosts,
    ));
    if !decided.leaves_work_out() {
        phases.extend(maintenance::round::close(scope));
    }
    if is_first {
        phases.extend(waits::for_unhealthy_hosts(scope));
    }
    // A rebuild's file may have the only copy of an object until all else is done.
    if let Some(file) = scope.diff.purpose.kept_file()
        && !decided.leaves_work_out()
    {
        let step = ClusterStep::DeleteKeptFile(file.to_owned());
        phases.extend(Phase::on_cluster(PhaseName::CloseRun, vec![step]));
    }
    phases
}

/// Stages the files of every host that changes, now or after the canaries.
pub fn staging(decided: &Decisions) -> Option<Phase> {
    let held = decided.scope.hosts_where(|work| work.turn == Turn::Held);
    stage::phase(decided, decided.scope.changed().chain(held))
}

/// One round, or more where hosts restart again for keys or for their worker profiles.
pub fn rounds(decided: &Decisions, is_first: bool) -> Vec<Round> {
    let mut phases = Vec::from_iter(reclaim_pods(decided.inputs));
    if !decided.scope.restores() {
        phases.extend(staging(decided));
    }
    if decided.scope.hops.is_empty() {
        phases.extend(rehearsal::task::before_upgrade(&decided.scope, |_| {
            Vec::new()
        }));
    }
    phases.extend(rollout(decided));
    let cleanup = cleanup::of(decided);
    let for_profiles =
        worker_profiles::check::restarts_again(&decided.scope).then_some(Replan::ProfilesServed);
    if let Some(replan) = keys::round::replan(&decided.scope).or(for_profiles) {
        let mut rounds = vec![Round::until(replan, phases, cleanup)];
        rounds.extend(keys::round::later(decided, rollout));
        rounds.push(Round {
            phases: closing(decided, false),
            ..Round::default()
        });
        return rounds;
    }
    phases.extend(closing(decided, is_first));
    vec![Round {
        phases,
        cleanup,
        ..Round::default()
    }]
}
