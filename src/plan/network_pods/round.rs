//! The phases that hold the network's DaemonSets, renew their remaining pods, and release them.

use super::scope::{guards, holds, is_held, may_rewrite, renews, reorders};
use super::task;
use crate::facts::HostFacts;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{ClusterStep, HostTask, Phase, PhaseName, Schedule, Step, Wave};

pub fn hold(scope: &Scope) -> Option<Phase> {
    let step = holds(scope).then_some(ClusterStep::HoldNetwork)?;
    Phase::on_cluster(PhaseName::HoldNetwork, vec![step])
}

/// The wait for the new templates, without which a node would seem to have its new pods already.
pub fn await_templates(scope: &Scope) -> Option<Phase> {
    let timeout = scope.inputs.options().health_timeout;
    let step = guards(scope).then_some(ClusterStep::AwaitManifests(timeout))?;
    Phase::on_cluster(PhaseName::AwaitDaemonSets, vec![step])
}

/// Takes the nodes whose network an earlier run did not prove out of the `writes`. They go after the
/// controllers, which may be getting the fix, and before any other node gets new pods.
pub fn take_unproven(writes: &mut Vec<HostTask>) -> Option<Phase> {
    let is_renewal = |step: &Step| matches!(step, Step::RenewNetwork(_));
    let unproven = writes.extract_if(.., |task| task.steps.iter().any(is_renewal));
    Phase::on_hosts(
        PhaseName::RenewNetwork,
        Schedule::OneAtATime,
        unproven.collect(),
    )
}

fn stops_after_canaries(scope: &Scope) -> bool {
    scope.diff.request.intent.canary && scope.hosts.iter().any(|work| work.canary)
}

/// The nodes that get the new pods after the workers' restarts. `--canary` tries them on one.
pub fn remaining<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s HostWork<'s>> {
    let most = if stops_after_canaries(scope) {
        1
    } else {
        usize::MAX
    };
    let nodes = scope.hosts_where(|work| {
        !work.is_skipped() && task::is_working(work) && !task::renews_in_restart(work)
    });
    nodes.take(most)
}

/// Whether a controller is left with another version or other settings, so that the templates may yet change.
fn leaves_a_controller_behind(scope: &Scope) -> bool {
    let mut left_out =
        scope.hosts_where(|work| work.is_skipped() && work.host.role.is_controller());
    left_out.any(|work| {
        let own = work.facts.and_then(HostFacts::version);
        own.as_ref()
            .zip(scope.version())
            .is_some_and(|(own, version)| own != version)
            || work.diff.reasons.iter().any(may_rewrite)
    })
}

/// The hold lasts through every hop, so that a node's pods are replaced once.
fn ends_hold(scope: &Scope) -> bool {
    is_held(scope) && scope.diff.purpose.hop().is_none() && !leaves_a_controller_behind(scope)
}

pub fn renew_remaining(scope: &Scope) -> Option<Phase> {
    if !ends_hold(scope) {
        return None;
    }
    let tasks = remaining(scope)
        .filter_map(|work| Some(HostTask::new(work.host.id, vec![task::step(scope, work)?])));
    Phase::on_hosts(
        PhaseName::RenewNetwork,
        Schedule::OneAtATime,
        tasks.collect(),
    )
}

/// The nodes whose old pods keep the hold on. The hosts that are in maintenance or down are not waited
/// for, and neither is a node that the file lacks.
fn awaited(scope: &Scope) -> Vec<NodeName> {
    let is_partial = stops_after_canaries(scope) || !renews(scope);
    let left_out = scope.hosts_where(|work| {
        guards(scope) && (work.is_skipped() || is_partial) && !work.host.maintenance
    });
    let working = left_out.filter(|work| work.live_node.is_some_and(Node::is_ready));
    working.filter_map(|work| work.node.cloned()).collect()
}

/// Comes after the removals, since the controller that leaves may be the leader.
pub fn release(scope: &Scope) -> Option<Phase> {
    if !ends_hold(scope) {
        return None;
    }
    let timeout = scope.inputs.options().health_timeout;
    let wait = reorders(scope, &[Wave::Remove]).then_some(ClusterStep::AwaitManifests(timeout));
    let mut steps = Vec::from_iter(wait);
    steps.push(ClusterStep::ReleaseNetwork(awaited(scope)));
    Phase::on_cluster(PhaseName::ReleaseNetwork, steps)
}
