//! Autopilot is k0s's own updater. It drains nodes and replaces binaries with no regard for muster's
//! lock, budget or file.

use crate::plan::scope::Scope;
use crate::plan::{Code, Findings, Need};
use crate::text::some_of;

pub fn need(scope: &Scope) -> Option<Need> {
    let observed = scope.inputs.observed;
    scope.changed().find(|work| work.action.restarts())?;
    (observed.control_plane.has_ready_api() && !observed.autopilot.was_asked())
        .then_some(Need::Autopilot)
}

pub fn check(scope: &Scope) -> Findings {
    let work = scope.inputs.observed.autopilot.value();
    let finding = work.filter(|names| !names.is_empty()).map(|names| {
        Code::AutopilotActive.about_cluster(format!(
            "Autopilot has {}, and may restart hosts or change their version beside this run",
            some_of(names, 4)
        ))
    });
    Findings::from_iter(finding)
}
