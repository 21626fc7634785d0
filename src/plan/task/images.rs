//! Gets a version's images onto every node before the controllers have that version. They then
//! give k0s's own workloads new pods, also on nodes that have yet to restart.

use super::stage;
use crate::config::{PreflightCheck, tree};
use crate::k0s::images;
use crate::k8s::resources::NodeName;
use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::{Bundle, ClusterStep, HostTask, ImagePull, Phase, PhaseName, Step};

fn task(scope: &Scope, work: &HostWork) -> Option<HostTask> {
    let target = work.importer()?;
    let bundles = target.new_bundles();
    let mut steps = Vec::new();
    if work.turn == Turn::Held {
        steps.extend(stage::step(scope.inputs, work.host, target, &bundles));
    }
    for file in &bundles {
        let staged = target.place(&file.path).staged;
        steps.push(Step::ImportImages(Bundle::on(target.facts, staged)));
    }
    HostTask::unless_empty(work.host.id, steps)
}

/// Imports the bundles among the staged `files`, which are for the version that the file names.
pub fn import(scope: &Scope) -> Option<Phase> {
    if scope.upgraded_controllers().next().is_none() || scope.diff.purpose.hop().is_some() {
        return None;
    }
    let tasks = scope.hosts.iter().filter_map(|work| task(scope, work));
    Phase::in_parallel(
        PhaseName::ImportImages,
        scope.inputs.cluster,
        tasks.collect(),
    )
}

/// The Linux nodes that can start a pod, be they in the file or not, but for those that are leaving
/// or in maintenance.
fn working_nodes(scope: &Scope) -> Vec<NodeName> {
    let is_out = |name: &NodeName| {
        let mut hosts =
            scope.hosts_where(|work| work.down || work.host.reset || work.host.maintenance);
        hosts.any(|work| work.node == Some(name))
    };
    let nodes = scope.inputs.observed.nodes.value().into_iter().flatten();
    let working =
        nodes.filter(|(name, node)| node.is_ready() && !node.is_windows() && !is_out(name));
    working.map(|(name, _)| name.clone()).collect()
}

/// Has every node pull the images of the controllers' next version, or show that it has them.
pub fn pull(scope: &Scope) -> Option<Phase> {
    let inputs = scope.inputs;
    let work = scope.upgraded_controllers().next()?;
    let (target, nodes) = (work.target?, working_nodes(scope));
    if nodes.is_empty() || inputs.skips(PreflightCheck::Images) {
        return None;
    }
    let own = target.settings(&inputs.observed.local);
    let settings = scope.dynamic_settings().or(own.as_ref())?;
    let listing = images::listing_config(settings, work.host.role, &target.desired.flags);
    let pull = ImagePull {
        host: work.host.id,
        binary: target.candidate_binary(),
        config: tree::to_yaml(&listing),
        policy: images::pull_policy(settings),
        nodes,
        limit: inputs.options().limit,
        timeout: inputs.options().health_timeout,
    };
    Phase::on_cluster(
        PhaseName::PullImages,
        vec![ClusterStep::PullImages(Box::new(pull))],
    )
}
