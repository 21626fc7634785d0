//! Where a controller's task asks whether the quorum can spare it.

use crate::config::Host;
use crate::plan::Step;
use crate::plan::diff::Diff;
use crate::plan::policy::quorum::{Disruption, Gate};

pub fn step(diff: &Diff, disruption: Disruption) -> Step {
    Step::Gate(Gate {
        disruption,
        topology: diff.topology,
    })
}

/// Puts a gate before `steps` and after them, as a drain or a hook can take minutes.
pub fn around(diff: &Diff, mut steps: Vec<Step>, disruption: Disruption) -> Vec<Step> {
    if !steps.is_empty() {
        steps.insert(0, step(diff, disruption));
    }
    steps.push(step(diff, disruption));
    steps
}

/// The gate before the rollback of a host that is down. It holds only a controller that the quorum
/// still rests on.
pub fn if_down(diff: &Diff, host: &Host) -> Vec<Step> {
    Vec::from_iter(
        host.role
            .is_controller()
            .then(|| step(diff, Disruption::Recover)),
    )
}
