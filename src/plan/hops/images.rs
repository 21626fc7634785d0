//! Gets the images of a version on the way onto every node. Its bundles do not stay on the hosts.

use super::Hop;
use crate::config::Upload;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Bundle, HostTask, Phase, PhaseName, Stage, StagedFile, Step};
use crate::render::{self, HostInputs};

fn import_task(scope: &Scope, work: &HostWork, hop: &Hop) -> Option<HostTask> {
    let (host, target) = (work.host, work.importer()?);
    let inputs = HostInputs {
        host,
        facts: Some(target.facts),
        version: Some(hop.version.clone()),
        is_bootstrap: false,
    };
    let mut steps = Vec::new();
    for (number, content) in (1..).zip(hop.bundles_for(host, target)) {
        let path = format!(
            "{}/bundle-{number}-of-{}",
            target.facts.paths.data_dir, hop.version
        );
        let place = StagedFile::beside(&path);
        let file = render::upload(
            &Upload::plain(path, content),
            &scope.inputs.observed.local,
            &inputs,
        );
        let bundle = Bundle {
            is_discarded: true,
            ..Bundle::on(target.facts, place.staged.clone())
        };
        steps.push(Step::Stage(Stage {
            version: Some(hop.version.clone()),
            environment: host.environment_for_downloads(),
            ..Stage::of_one(file, place)
        }));
        steps.push(Step::ImportImages(bundle));
    }
    HostTask::unless_empty(host.id, steps)
}

pub fn import(scope: &Scope, hop: &Hop) -> Option<Phase> {
    if !hop.moves_controllers {
        return None;
    }
    let tasks = scope
        .hosts
        .iter()
        .filter_map(|work| import_task(scope, work, hop));
    Phase::in_parallel(
        PhaseName::ImportImages,
        scope.inputs.cluster,
        tasks.collect(),
    )
}
