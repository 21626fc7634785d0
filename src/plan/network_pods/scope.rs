//! Whether a run holds the network's DaemonSets, or finds them held.

use crate::config::PreflightCheck;
use crate::facts::Known;
use crate::k0s::config as k0s_config;
use crate::k0s::effects::is_under;
use crate::k8s::network::NetworkBaseline;
use crate::k8s::resources::DaemonSet;
use crate::plan::reason::differing_keys;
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
        ReasonKind::Absent
        | ReasonKind::Stopped
        | ReasonKind::Flag
        | ReasonKind::Env
        | ReasonKind::Profile
        | ReasonKind::File
        | ReasonKind::Keys
        | ReasonKind::Node
        | ReasonKind::Disk
        | ReasonKind::Leftover
        | ReasonKind::Request => false,
    }
}

fn stores_network_settings(scope: &Scope) -> bool {
    scope.stored_edit().is_some_and(|edit| {
        let [before, after] = [&edit.before, &edit.after].map(k0s_config::settings);
        let mut paths = differing_keys(&before, &after).into_iter();
        paths.any(|path| is_read(path))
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

fn may_hold(scope: &Scope) -> bool {
    may_have(scope, DaemonSet::can_be_held) && !scope.inputs.skips(PreflightCheck::Daemonsets)
}

/// Whether this round may give the DaemonSets templates that take new pods.
pub fn rewrites(scope: &Scope) -> bool {
    let controllers = scope.in_waves(&[Wave::RecoverControllers, Wave::RollControllers]);
    let mut reasons = controllers.flat_map(|work| work.reasons);
    (reasons.any(may_rewrite) || stores_network_settings(scope)) && may_hold(scope)
}

/// Whether a controller stops in one of the `waves`, and so the templates may get their arguments in
/// another order. Before v1.36, each k0s process has an order of its own, and writes it when it leads.
pub fn reorders(scope: &Scope, waves: &[Wave]) -> bool {
    let mut stopped = scope.in_waves(waves);
    stopped.any(|work| work.host.role.is_controller())
        && scope.version().is_some_and(|own| own.line() < (1, 36))
        && may_hold(scope)
}

/// Whether this round has to hold DaemonSets before it changes the controllers.
pub fn holds(scope: &Scope) -> bool {
    let waves = [
        Wave::RecoverControllers,
        Wave::RollControllers,
        Wave::Remove,
    ];
    rewrites(scope) || reorders(scope, &waves)
}

/// Whether an earlier run has left DaemonSets held. Where they cannot be listed, a Node whose new
/// pods are unproved shows it.
fn was_held(scope: &Scope) -> bool {
    match &scope.inputs.observed.vitals {
        Known::Is(vitals) => !vitals.held().is_empty(),
        Known::Absent => false,
        Known::Unknown(_) => {
            let mut nodes = scope.hosts.iter().filter_map(|work| work.live_node);
            nodes.any(|node| NetworkBaseline::of(node).is_some())
        }
    }
}

/// Whether any is held once the controllers have changed.
pub fn is_held(scope: &Scope) -> bool {
    holds(scope) || was_held(scope)
}

/// Whether muster answers for their pods. `--skip-preflight=daemonsets` leaves that to Kubernetes.
pub fn guards(scope: &Scope) -> bool {
    is_held(scope) && !scope.inputs.skips(PreflightCheck::Daemonsets)
}

/// Whether it may have to replace them.
pub fn renews(scope: &Scope) -> bool {
    guards(scope) && (rewrites(scope) || was_held(scope))
}
