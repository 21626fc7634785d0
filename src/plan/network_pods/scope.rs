//! Whether a run holds the network's DaemonSets, or finds them held.

use crate::config::PreflightCheck;
use crate::facts::Known;
use crate::k0s::config as k0s_config;
use crate::k0s::effects::is_under;
use crate::k8s::resources::DaemonSet;
use crate::plan::scope::Scope;
use crate::plan::{Reason, ReasonKind, Wave};

/// The settings from which k0s writes those DaemonSets.
const SETTINGS: [&str; 6] = [
    "spec.featureGates",
    "spec.images",
    "spec.network.calico",
    "spec.network.dualStack",
    "spec.network.kubeProxy",
    "spec.network.kuberouter",
];

fn is_read(path: &str) -> bool {
    SETTINGS.iter().any(|key| is_under(path, key))
}

pub fn may_rewrite(reason: &Reason) -> bool {
    match reason.kind {
        ReasonKind::Version | ReasonKind::Binary => true,
        ReasonKind::Config => is_read(reason.subject.split(' ').next().unwrap_or_default()),
        _ => false,
    }
}

fn stores_network_settings(scope: &Scope) -> bool {
    scope.stored_edit().is_some_and(|edit| {
        let [before, after] = [&edit.before, &edit.after].map(k0s_config::settings);
        let mut paths = before.keys().chain(after.keys());
        paths.any(|path| is_read(path) && before.get(path) != after.get(path))
    })
}

/// Whether k0s has a DaemonSet of this kind, or may have.
fn may_have(scope: &Scope, kind: impl Fn(&DaemonSet) -> bool) -> bool {
    match &scope.inputs.observed.vitals {
        Known::Is(vitals) => vitals.daemon_sets.iter().any(kind),
        Known::Absent => false,
        Known::Unknown(_) => scope.inputs.observed.nodes.value().is_some(),
    }
}

/// Whether this round has to hold DaemonSets before it changes the controllers.
pub fn holds(scope: &Scope) -> bool {
    let controllers = scope.in_waves(&[Wave::RecoverControllers, Wave::RollControllers]);
    let mut reasons = controllers.flat_map(|work| work.reasons);
    (reasons.any(may_rewrite) || stores_network_settings(scope))
        && may_have(scope, DaemonSet::can_be_held)
        && !scope.inputs.skips(PreflightCheck::Daemonsets)
}

/// Whether any is held once the controllers have changed.
pub fn is_held(scope: &Scope) -> bool {
    let vitals = scope.inputs.observed.vitals.value();
    holds(scope) || vitals.is_some_and(|vitals| !vitals.held().is_empty())
}

/// Whether muster replaces their pods. `--skip-preflight=daemonsets` leaves that to Kubernetes.
pub fn renews(scope: &Scope) -> bool {
    is_held(scope) && !scope.inputs.skips(PreflightCheck::Daemonsets)
}
