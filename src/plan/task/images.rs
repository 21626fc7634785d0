//! Gets a version's images onto every node before the controllers have that version. They then
//! update kube-proxy and the network provider everywhere, also on nodes that have yet to restart.

use super::stage;
use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::{Bundle, HostTask, Phase, PhaseName, Step};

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
