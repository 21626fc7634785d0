//! The round that brings the API back. It starts the controllers that are down, and no more.

use super::converge;
use crate::plan::decisions::Decisions;
use crate::plan::task::{leadership, stage};
use crate::plan::{Cleanup, Replan, Round, Wave};

pub fn round(decided: &Decisions) -> Option<Round> {
    let scope = &decided.scope;
    if !scope.recovers_quorum_first() {
        return None;
    }
    let phases = [
        stage::phase(decided, scope.in_wave(Wave::RecoverControllers)),
        converge::recover_controllers(decided),
        leadership::prove_after(scope, &[Wave::RecoverControllers]),
    ];
    let down = scope
        .in_wave(Wave::RecoverControllers)
        .map(|work| work.host);
    let cleanup = Cleanup::tidying(scope.inputs.cluster, down);
    Some(Round::until(
        Replan::QuorumRecovered,
        phases.into_iter().flatten().collect(),
        cleanup,
    ))
}
