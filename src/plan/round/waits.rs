//! The phases that only wait for hosts.

use crate::k8s::resources::Node;
use crate::plan::check::health;
use crate::plan::decisions::Decisions;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, ClusterStep, HostTask, Inputs, Phase, PhaseName, Step, Wave};

/// Whether the new nodes may have to take the pods of others. The cluster then has a network.
fn displaces_pods(decided: &Decisions) -> bool {
    let scope = &decided.scope;
    let removes_node = scope
        .in_wave(Wave::Remove)
        .any(|work| work.live_node.is_some_and(Node::is_ready));
    let drains = scope.hosts.iter().any(|work| decided.drains.drains(work));
    decided.diff.bootstrap.is_none() && (removes_node || drains)
}

fn until_ready<'s>(inputs: Inputs, new: impl Iterator<Item = &'s HostWork<'s>>) -> Option<Phase> {
    let options = inputs.options();
    let nodes = Vec::from_iter(new.filter_map(|work| Some((work.host.id, work.node?.clone()))));
    if nodes.is_empty() || !options.wait {
        return None;
    }
    let step = ClusterStep::AwaitReady {
        nodes,
        timeout: options.health_timeout,
    };
    Phase::on_cluster(PhaseName::AwaitReady, vec![step])
}

/// Waits for new nodes straight after their join, so that no node is drained or removed for one
/// that is not Ready.
pub fn for_replacements(decided: &Decisions, waves: &[Wave]) -> Option<Phase> {
    if !displaces_pods(decided) {
        return None;
    }
    until_ready(decided.inputs, decided.scope.in_waves(waves))
}

/// Waits for new nodes after the manifests, which may bring the network plugin.
pub fn for_additions(decided: &Decisions) -> Option<Phase> {
    if displaces_pods(decided) {
        return None;
    }
    until_ready(decided.inputs, decided.scope.with_action(Action::Install))
}

pub fn for_status_sockets(scope: &Scope) -> Option<Phase> {
    let mut hosts = Vec::new();
    for work in scope.in_waves(&[Wave::JoinWorkers, Wave::RollWorkers]) {
        if let Some(target) = work.target
            && target.desired.flags.text("status-socket").is_none()
        {
            hosts.push((work.host.id, target.desired.paths.clone()));
        }
    }
    if hosts.is_empty() {
        return None;
    }
    let limit = scope.inputs.options().limit;
    Phase::on_cluster(
        PhaseName::AwaitStatus,
        vec![ClusterStep::AwaitStatus { hosts, limit }],
    )
}

/// Waits for the hosts that match the file and do not work. It comes last, as the rest of the run
/// may bring their network.
pub fn for_unhealthy_hosts(scope: &Scope) -> Option<Phase> {
    let tasks = scope.hosts.iter().filter_map(|work| {
        let check = health::unmet(scope, work)?;
        Some(HostTask::new(
            work.host.id,
            vec![Step::AwaitRecovery(check)],
        ))
    });
    Phase::in_parallel(
        PhaseName::AwaitRecovery,
        scope.inputs.cluster,
        tasks.collect(),
    )
}
