//! When an upgrade across several minor versions waits for k0s's DaemonSets.

use std::collections::BTreeSet;

use super::{Hop, images, route};
use crate::config::PreflightCheck;
use crate::k0s::Version;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::scope::Scope;
use crate::plan::{Action, ClusterStep, Inputs, Phase, PhaseName, Replan, Wave};

/// The nodes at which a DaemonSet would get stuck, as it updates one node at a time.
pub fn nodes_that_are_down<'s>(scope: &'s Scope) -> BTreeSet<&'s NodeName> {
    let nodes = scope.inputs.observed.nodes.value().into_iter().flatten();
    let unready = nodes
        .filter(|(_, node)| !node.is_ready())
        .map(|(name, _)| name);
    let stopped = scope.hosts_where(|work| {
        work.down && !work.host.role.is_controller() && work.live_node.is_some()
    });
    let mut down: BTreeSet<&NodeName> = unready
        .chain(stopped.filter_map(|work| work.node))
        .collect();
    // A controller that is down is brought back first.
    for work in scope.in_wave(Wave::RecoverControllers) {
        down.retain(|name| work.node != Some(name));
    }
    down
}

/// The wait that comes once the controllers have a version, and before the workers do.
pub fn await_rollout(scope: &Scope) -> Option<Phase> {
    scope.with_action(Action::Upgrade).next()?;
    if !route::catches_up(scope)
        || scope.inputs.skips(PreflightCheck::Daemonsets)
        || !nodes_that_are_down(scope).is_empty()
    {
        return None;
    }
    let step = ClusterStep::AwaitDaemonSets(scope.inputs.options().health_timeout);
    Phase::on_cluster(PhaseName::AwaitDaemonSets, vec![step])
}

/// The hop that an earlier run took the controllers through, as they are ahead of a kubelet.
fn last_hop<'a>(inputs: Inputs<'a>) -> Option<Hop<'a>> {
    let controllers = inputs.observed.joined_controllers();
    let versions: BTreeSet<Version> = controllers
        .filter_map(|(_, facts)| facts.version())
        .collect();
    let [version] = <[Version; 1]>::try_from(Vec::from_iter(versions)).ok()?;
    let nodes = inputs.observed.nodes.value()?.values();
    let oldest_kubelet = nodes.filter_map(Node::kubelet_version).min()?;
    (oldest_kubelet.minor < version.minor).then(|| Hop {
        via: inputs
            .options()
            .via
            .iter()
            .find(|via| via.version == version),
        version,
        hosts: BTreeSet::new(),
        moves_controllers: true,
    })
}

/// Finishes an earlier run's hop. That run may have stopped before the DaemonSets were done, as for
/// want of an image that the file now names.
pub fn finish_last_hop(scope: &Scope) -> Vec<Phase> {
    let is_resumed = scope.diff.purpose.is_apply() && !scope.inputs.done.has(Replan::Hopped);
    if scope.has_wave(Wave::RollControllers)
        && is_resumed
        && let Some(wait) = await_rollout(scope)
        && let Some(hop) = last_hop(scope.inputs)
    {
        return images::import(scope, &hop)
            .into_iter()
            .chain([wait])
            .collect();
    }
    Vec::new()
}
