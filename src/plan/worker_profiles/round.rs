//! The waits for new profiles to be served.

use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, ClusterStep, Phase, PhaseName, ReasonKind, Wave};

/// Waits for the profiles if one of `hosts` is about to read one that may have just changed.
fn await_for<'s>(
    scope: &Scope,
    mut hosts: impl Iterator<Item = &'s HostWork<'s>>,
) -> Option<Phase> {
    let is_edited = scope.stored_edit().is_some_and(|edit| !edit.is_new)
        || scope
            .changed()
            .any(|work| work.has_reason(ReasonKind::Config));
    let reader = hosts.find(|work| {
        let joins = work.action == Action::Install && is_edited;
        joins || work.has_reason(ReasonKind::Profile)
    })?;
    let (major, minor) = reader.version()?.line();
    let step = ClusterStep::AwaitProfiles {
        lease: format!("k0s-worker-config-{major}.{minor}"),
        timeout: scope.inputs.options().health_timeout,
    };
    Phase::on_cluster(PhaseName::AwaitProfiles, vec![step])
}

/// For the controllers that read a profile which they do not bring themselves.
pub fn await_before_controllers(scope: &Scope) -> Option<Phase> {
    let controllers = scope.in_wave(Wave::RollControllers);
    await_for(
        scope,
        controllers
            .filter(|work| scope.diff.dynamic_config || !work.has_reason(ReasonKind::Config)),
    )
}

pub fn await_before_workers(scope: &Scope) -> Option<Phase> {
    await_for(
        scope,
        scope.in_waves(&[Wave::JoinWorkers, Wave::RollWorkers]),
    )
}
