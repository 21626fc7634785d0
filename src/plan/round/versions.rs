//! The round in which a local binary says which version it is, where nothing pins that.

use std::collections::BTreeSet;

use crate::plan::decisions::Decisions;
use crate::plan::task::stage;
use crate::plan::{Cleanup, HostTask, Phase, PhaseName, Replan, Round, Schedule, Step};
use crate::render::{File, Source};

/// One host runs each such binary.
pub fn round(decided: &Decisions) -> Option<Round> {
    let inputs = decided.inputs;
    if inputs.done.has(Replan::VersionsRead) {
        return None;
    }
    let mut asked = BTreeSet::new();
    let mut tasks = Vec::new();
    for work in decided.scope.changed() {
        if let Some(target) = work.target
            && let Some(
                file @ File {
                    source: Source::Local { .. },
                    digest: Some(digest),
                    ..
                },
            ) = target.files.new_binary()
            && target.desired.version.is_none()
            && asked.insert(digest)
        {
            let mut steps = Vec::from_iter(stage::step(
                inputs,
                work.host,
                target,
                std::slice::from_ref(file),
            ));
            steps.push(Step::ReadVersion {
                binary: target.place(&file.path).staged,
                digest: digest.clone(),
            });
            tasks.push(HostTask::new(work.host.id, steps));
        }
    }
    let cleanup = Cleanup::tidying(
        inputs.cluster,
        tasks.iter().map(|task| &inputs.cluster[task.host]),
    );
    let phase = Phase::on_hosts(PhaseName::Stage, Schedule::OneAtATime, tasks)?;
    Some(Round::until(Replan::VersionsRead, vec![phase], cleanup))
}
