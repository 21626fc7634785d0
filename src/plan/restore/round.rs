//! The round that starts the controllers from a backup, under workers that keep running.

use super::{fence, workers};
use crate::plan::decisions::Decisions;
use crate::plan::round::{converge, create};
use crate::plan::{Cleanup, ClusterStep, Phase, PhaseName, Replan, Round, Wave};

/// What the workers run is known only once the backup is served, so they are left to the next round.
pub fn round(decided: &Decisions) -> Option<Round> {
    let (scope, cluster) = (&decided.scope, decided.inputs.cluster);
    let founder = decided.inputs.observed.facts(scope.diff.bootstrap?)?;
    if !scope.restores() {
        return None;
    }
    let mut phases = Vec::from_iter(converge::staging(decided));
    phases.extend(Phase::in_parallel(
        PhaseName::Write,
        cluster,
        workers::notes(scope),
    ));
    phases.extend(fence::phase(scope));
    phases.extend(create::phases(decided, Vec::new()));
    let release = ClusterStep::ReleaseLeases {
        before: founder.now,
    };
    phases.extend(Phase::on_cluster(PhaseName::FinishRestore, vec![release]));
    let controllers = scope.in_wave(Wave::JoinControllers).map(|work| work.host);
    let cleanup = Cleanup::tidying(cluster, controllers);
    Some(Round::until(Replan::Restored, phases, cleanup))
}
