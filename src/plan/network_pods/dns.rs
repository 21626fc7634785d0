//! Before a run stops a pod of CoreDNS, that is told to answer for a moment longer.

use crate::k0s::dns;
use crate::plan::scope::Scope;
use crate::plan::{ClusterStep, Code, Finding, Need, Phase, PhaseName};

/// Whether a drain may evict a pod of it, or k0s may rewrite its Deployment.
fn may_stop_a_pod(scope: &Scope) -> bool {
    let mut hosts = scope.hosts.iter();
    hosts.any(|work| work.needs_drain && !work.is_in_place()) || super::scope::holds(scope)
}

fn new_corefile(scope: &Scope) -> Option<String> {
    let corefile = scope.inputs.observed.corefile.value()?;
    if may_stop_a_pod(scope) {
        dns::with_lame_duck(corefile)
    } else {
        None
    }
}

pub fn need(scope: &Scope) -> Option<Need> {
    let observed = scope.inputs.observed;
    let can_ask = observed.control_plane.has_ready_api() && !observed.corefile.was_asked();
    (can_ask && may_stop_a_pod(scope)).then_some(Need::Corefile)
}

pub fn note(scope: &Scope) -> Option<Finding> {
    new_corefile(scope)?;
    let note =
        "CoreDNS's Corefile gets `lameduck 5s`, so that no lookup fails when a pod of it stops";
    Some(Code::DnsProlonged.about_cluster(note))
}

pub fn phase(scope: &Scope) -> Option<Phase> {
    let step = ClusterStep::StoreCorefile(new_corefile(scope)?);
    Phase::on_cluster(PhaseName::PrepareDns, vec![step])
}
