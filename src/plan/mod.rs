//! From a command, the file and what was observed to a [`Plan`]. Every decision is made here.
//! Pure: no network, disk, clock or chance.

mod apply;
mod approval;
mod backup;
mod cluster_step;
mod code;
mod describe;
pub mod drain;
mod edit;
mod files;
mod finding;
mod hooks;
mod identity;
mod leadership;
mod membership;
mod mistakes;
mod model;

pub mod ownership;
mod phase;
pub mod portable;
pub mod quorum;
mod reason;
mod rebuild;
mod request;
pub mod requirement;
mod reset;
pub mod saved;
pub mod selection;
mod step;
mod step_name;
pub mod unchanged;
pub mod unset;
mod volumes;
mod wipe;
mod workload;

pub use approval::Approval;
pub use backup::ready_controller;
pub use cluster_step::{ChartChange, ClusterStep, SaveKept};
pub use code::Code;
pub use files::{Bundle, Change, Commit, DigestRecord, RevisionNote, StagedFile, Staging};
pub use finding::{Consents, Finding, Findings, Severity, Subject};
pub use hooks::connect;
pub use leadership::{Candidate, Component, Lead};
pub use model::*;
pub use phase::*;
pub use reason::{Reason, ReasonKind};
pub use request::*;
pub use requirement::Requirement;
pub use step::*;
pub use step_name::StepName;
pub use wipe::{HostReset, VITAL, Wipe};
pub use workload::WorkloadPlan;

use crate::config::{Cluster, HostId};
use crate::facts::{HostFacts, Observed};

/// All that a plan is made from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observed,
    pub history: &'a History,
    pub consents: &'a Consents,
}

/// The controllers to lock. Two operators may list them differently, and reach them by other
/// addresses, so the order comes from the machines.
fn lock_order(inputs: Inputs) -> Vec<HostId> {
    let mut controllers: Vec<_> = inputs.observed.reached().collect();
    controllers.retain(|(id, _)| inputs.cluster.serves_runs(&inputs.cluster[*id]));
    controllers.sort_by_key(|(_, facts)| facts.identity());
    controllers.dedup_by_key(|(_, facts)| facts.identity());
    controllers.into_iter().map(|(id, _)| id).collect()
}

/// A host that is leaving gets no history, and a reset gives none to a host that it would not clean.
fn recorders(command: &Command, inputs: Inputs) -> Vec<HostId> {
    let mut controllers = lock_order(inputs);
    controllers.retain(|id| match command {
        Command::Reset { .. } => inputs
            .observed
            .facts(*id)
            .is_some_and(HostFacts::is_installed),
        _ => !inputs.cluster[*id].reset,
    });
    controllers
}

/// The next round of a command.
pub fn make(request: &Request, inputs: Inputs) -> Plan {
    let mut plan = match &request.command {
        Command::Apply(apply) => apply::plan(apply, inputs),
        Command::Reset { keep } => reset::plan(keep, inputs),
        Command::Rebuild(rebuild) => rebuild::plan(rebuild, inputs),
        Command::Backup { path } => backup::plan(path, inputs),
        Command::EditConfig(edit) => edit::plan(edit, inputs),
    };
    plan.findings.extend(unset::check(request, inputs.cluster));
    plan.findings.grant(inputs.consents);
    plan.on_connect = connect(request, inputs.cluster);
    plan.recorded_on = recorders(&request.command, inputs);
    if request.command.takes_lock() {
        plan.lock = Some(lock_order(inputs));
    }
    plan
}
