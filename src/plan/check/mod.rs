//! The third stage: what must not be attempted, and what the operator has to know. A refusal says
//! how to get the same end another way.

mod autopilot;
pub mod certificates;
pub mod cluster;
mod encryption;
pub mod health;
pub mod host;
mod identity;
mod machine;
pub mod mistakes;
mod network;
pub mod preflight;
mod quorum;
mod settings;
mod skew;
mod stranded;
pub mod unset;
mod upgrade;

use std::collections::BTreeMap;

use super::policy::requirement::Requirement;
use super::scope::Scope;
use super::{
    Findings, Need, availability, backup, drain, dynamic_config, hops, keys, maintenance,
    network_pods, rehearsal, relocation, restore, worker_profiles,
};
use crate::config::HostId;

type Check = fn(&Scope) -> Findings;

/// The checks of the whole change, also where the run stops after its canaries.
const OF_THE_CHANGE: [Check; 17] = [
    host::check,
    relocation::check::check,
    skew::check,
    identity::check,
    cluster::check,
    mistakes::check,
    settings::check,
    worker_profiles::check::controllers_left_out,
    dynamic_config::check::check,
    backup::take::check,
    backup::stored::check,
    restore::check::check,
    encryption::check,
    keys::check::check,
    upgrade::check,
    rehearsal::check::check,
    hops::check::check,
];

/// The checks of the work that this run does.
const OF_THE_RUN: [Check; 9] = [
    autopilot::check,
    network_pods::check::check,
    availability::check,
    drain::check::check,
    stranded::check,
    maintenance::check::unfinished_commands,
    certificates::check,
    health::check,
    worker_profiles::check::second_restarts,
];

/// What the checks have found.
pub struct Checked {
    pub findings: Findings,
    /// The facts that they lack.
    pub needs: Vec<Need>,
    /// Why the API will be down for a time, if that cannot be avoided.
    pub outage: Option<String>,
    /// What each host has to meet once its hooks have run.
    pub rechecks: BTreeMap<HostId, Vec<Requirement>>,
}

pub fn all(whole: &Scope, run: &Scope) -> Checked {
    let machines = machine::check(whole);
    let quorum = quorum::check(whole);
    let mut findings = machines.findings;
    findings.extend(quorum.findings);
    findings.extend(OF_THE_CHANGE.iter().flat_map(|check| check(whole)));
    findings.extend(OF_THE_RUN.iter().flat_map(|check| check(run)));
    let mut needs = machines.needs;
    needs.extend(encryption::needs(whole));
    needs.extend(restore::files::need(whole));
    needs.extend(upgrade::need(whole));
    needs.extend(rehearsal::check::needs(whole));
    needs.extend(relocation::check::need(whole));
    needs.extend(stranded::need(run));
    needs.extend(autopilot::need(run));
    needs.extend(network_pods::dns::need(run));
    Checked {
        findings,
        needs,
        outage: quorum
            .outage
            .or_else(|| restore::check::outage(run))
            .or_else(|| availability::outage(run)),
        rechecks: machines.rechecks,
    }
}
