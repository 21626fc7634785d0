//! The round that restores the controllers from a backup, under workers that have kept running.

use super::{cleanup, create};
use crate::plan::decisions::Decisions;
use crate::plan::task::{restamp, stage};
use crate::plan::{HostTask, Phase, PhaseName, Replan, Round, Wave};
use crate::render::stamp;

/// What the workers run is known only once the backup is served. That they have to connect again
/// is noted on them first, so that a run which is cut short does not lose it.
pub fn round(decided: &Decisions) -> Option<Round> {
    let scope = &decided.scope;
    scope.surviving_workers().next()?;
    let notes = scope.surviving_workers().filter_map(|work| {
        let steps = restamp::record_lack(work.target?.facts, stamp::RESTORED);
        Some(HostTask::new(work.host.id, steps))
    });
    let mut phases = Vec::from_iter(stage::phase(decided, scope.in_wave(Wave::JoinControllers)));
    phases.extend(Phase::in_parallel(
        PhaseName::Write,
        scope.inputs.cluster,
        notes.collect(),
    ));
    phases.extend(create::phases(decided, Vec::new()));
    Some(Round::until(Replan::Restored, phases, cleanup::of(decided)))
}
