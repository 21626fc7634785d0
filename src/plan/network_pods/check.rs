//! What a plan says of the network's pods.

use super::scope::rewrites;
use super::{dns, round, task};
use crate::plan::scope::Scope;
use crate::plan::{Code, Finding, Findings};
use crate::text::some_of;

fn renewal(scope: &Scope) -> Finding {
    let mut note =
        "if k0s rewrites the network's DaemonSets, their pods are replaced one node at a time"
            .to_owned();
    let restarted = scope.hosts_where(|work| {
        task::renews_in_restart(work) && task::is_working(work) && !work.needs_drain
    });
    let undrained = restarted.chain(round::remaining(scope));
    let undrained = Vec::from_iter(undrained.map(|work| &work.host.name));
    if !undrained.is_empty() {
        note += &format!(", and on {} with no drain", some_of(undrained, 6));
    }
    Code::NetworkRenewed.about_cluster(note)
}

pub fn check(scope: &Scope) -> Findings {
    let renewal = rewrites(scope).then(|| renewal(scope));
    renewal.into_iter().chain(dns::note(scope)).collect()
}
