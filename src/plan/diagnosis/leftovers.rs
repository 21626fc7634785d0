//! What a run has left that matters to the cluster.

use super::Diagnosis;
use super::host::Examined;
use crate::facts::Vitals;
use crate::k8s::marks;
use crate::k8s::relocation::Moving;
use crate::plan::{Code, Inputs, keys};
use crate::text::some_of;

fn on_host(host: &Examined) -> Vec<String> {
    let things = [
        (
            host.facts
                .is_some_and(|facts| facts.open_transaction.is_some()),
            "an open change",
        ),
        (
            host.node.is_some_and(marks::is_marked),
            "a cordon or a taint",
        ),
        (
            host.node.and_then(Moving::of).is_some(),
            "an unfinished move",
        ),
        (
            host.facts.is_some_and(|facts| facts.has_tokens),
            "a valid join token",
        ),
        (
            host.facts.is_some_and(|facts| facts.owes_lead),
            "settings that have yet to lead",
        ),
    ];
    let left = things.into_iter().filter(|(is_left, _)| *is_left);
    left.map(|(_, what)| format!("{what} on {}", host.entry.name))
        .collect()
}

pub fn examine(inputs: Inputs, hosts: &[Examined], diagnosis: &mut Diagnosis) {
    let observed = inputs.observed;
    let held = observed
        .vitals
        .value()
        .map(Vitals::held)
        .unwrap_or_default();
    if !held.is_empty() {
        let state = format!("muster holds the update of {}", some_of(held, 3));
        diagnosis
            .remarks
            .add(Code::NetworkHeld.about_cluster(state));
    }
    diagnosis.remarks.extend(keys::check::unfinished(inputs));
    if let Some((_, holder)) = observed.lock() {
        let note = format!("a run is at work: {holder}");
        return diagnosis.remarks.add(Code::Settling.about_cluster(note));
    }
    let in_service = hosts.iter().filter(|host| !host.entry.maintenance);
    let mut left = Vec::from_iter(in_service.flat_map(on_host));
    let detached = observed.detached.value().into_iter().flatten();
    left.extend(detached.map(|pod| format!("the detached pod {}", pod.metadata.full_name())));
    if !left.is_empty() {
        let problem = format!("an earlier run has left {}", some_of(left, 6));
        diagnosis.add(Code::RunUnfinished.about_cluster(problem));
    }
}
