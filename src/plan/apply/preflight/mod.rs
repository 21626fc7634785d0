//! What must not be attempted. A refusal says how to get the same end another way.

mod backups;
mod cluster;
mod controllers;
mod encryption;
mod host;
mod identity;
mod machine;
mod network;
mod settings;
mod skew;
mod sysinfo;
mod upgrade;
mod verdict;

pub(super) use host::check as check_host;

use std::collections::BTreeMap;

use super::{Draft, Purpose};
use crate::config::HostId;
use crate::facts::Destination;
use crate::plan::{Code, Findings, Need, Replan, Requirement, mistakes};
use network::Probe;

/// Asks the hosts that are about to get a version, and those that have to reach them.
fn check_machines(draft: &Draft, probes: &[Probe], findings: &mut Findings) -> Vec<Need> {
    // A rebuild has asked before its first deletion, and a refusal now would leave no cluster.
    if draft.inputs.history.has(Replan::HostsReset) {
        return Vec::new();
    }

    let mut asked: BTreeMap<HostId, Vec<Destination>> = BTreeMap::new();
    let mut needs = Vec::new();
    for one in draft.hosts.iter().filter(|one| one.gets_version()) {
        asked.insert(one.host.id, Vec::new());
        machine::check(draft, one, findings, &mut needs);
    }
    for probe in probes {
        asked
            .entry(probe.route.from)
            .or_default()
            .push(probe.route.to.clone());
        network::check(draft, probe, findings);
    }
    let answers = &draft.inputs.observed.preflight;
    for id in asked.keys() {
        if let Some(cause) = answers.get(id).and_then(|answer| answer.cause()) {
            findings
                .add(Code::HostUnreachable.about(&draft.inputs.cluster[*id], cause.to_string()));
        }
    }
    asked.retain(|id, _| !answers.contains_key(id));
    if !asked.is_empty() {
        needs.push(Need::Preflight(asked));
    }
    needs
}

fn rechecks(draft: &Draft, probes: &[Probe]) -> BTreeMap<HostId, Vec<Requirement>> {
    let hosts = draft.hosts.iter().filter(|one| one.gets_version());
    let mut all: BTreeMap<HostId, Vec<Requirement>> = hosts
        .map(|one| (one.host.id, machine::rechecks(draft, one)))
        .collect();
    for probe in probes {
        if let Some(host) = probe.is_asked_again_by {
            all.entry(host)
                .or_default()
                .push(Requirement::Route(probe.route.clone()));
        }
    }
    for requirements in all.values_mut() {
        requirements.retain(|requirement| !draft.skips(requirement.check()));
    }
    all.retain(|_, requirements| !requirements.is_empty());
    all
}

/// The checks that need every host's action.
pub(super) fn check(draft: &mut Draft) {
    let mut findings = std::mem::take(&mut draft.findings);
    skew::check(draft, &mut findings);
    identity::check(draft, &mut findings);
    cluster::check(draft, &mut findings);
    // A rebuild does this by the cluster that it replaces.
    if draft.purpose == Purpose::Apply {
        mistakes::check(draft.inputs, draft.version(), &mut findings);
    }
    settings::check(draft, &mut findings);
    super::dynamic::check(draft, &mut findings);
    backups::check(draft, &mut findings);
    let probes = network::probes(draft);
    let mut needs = check_machines(draft, &probes, &mut findings);
    let rechecks = rechecks(draft, &probes);
    needs.extend(encryption::check(draft, &mut findings));
    needs.extend(upgrade::check(draft, &mut findings));
    draft.needs.extend(needs);
    draft.rechecks = rechecks;
    draft.findings = findings;
    controllers::check(draft);
}
