//! From a command, the file and what was observed to a [`Plan`]. Every decision is made here.
//! Pure: no network, disk, clock or chance.
//!
//! An apply goes through five stages. Each returns a value, and none edits an earlier one's.
//!
//! ```text
//! diff ──▶ scope ──▶ check ──▶ round ──▶ task
//! ```

// What goes in and what comes out.
mod clocks;
mod identity;
mod inputs;
mod membership;
mod model;
pub mod selection;
pub mod split_brain;

// The stages.
mod check; // what must not be attempted, and what the operator has to know
mod decisions; // the first three stages, in order
mod diff; // each host and object against the file
mod forecast; // how long the rounds should take
mod round; // which work comes first, and its phases
mod scope; // which hosts go, in what order, and why others wait
mod task; // one host's steps
mod text_diffs; // what changes in small text files

// Features that have a part in several stages. Their files are named after those.
mod availability;
pub mod diagnosis;
mod drain;
mod dynamic_config;
mod hops;
mod in_place;
mod keys;
mod maintenance;
mod network_pods;
mod rehearsal;
mod relocation;
mod worker_profiles;

// The commands.
mod apply;
pub mod backup;
mod defragment;
mod hold;
mod rebuild;
mod reset;
mod restore;

// The rules that the executor asks during a run.
pub mod policy;

pub use backup::take::ready_controller;
pub use check::unset;
pub use inputs::Inputs;
pub use model::*;
pub use task::hooks::connect;

use crate::config::HostId;
use crate::facts::HostFacts;
use diff::Purpose;

/// The controllers to lock. Two operators may list them differently, and reach them by other
/// addresses, so the order comes from the machines.
fn lock_order(inputs: Inputs) -> Vec<HostId> {
    let mut controllers: Vec<_> = inputs.observed.reached().collect();
    controllers.retain(|(id, _)| inputs.cluster.serves_runs(&inputs.cluster[*id]));
    controllers.sort_by_key(|(_, facts)| facts.identity());
    controllers.dedup_by_key(|(_, facts)| facts.identity());
    controllers.into_iter().map(|(id, _)| id).collect()
}

/// The controllers whose history gets the run. One that is leaving gets none, and neither does one
/// that a reset would not clean. A rehearsal only looks, and is in no history.
fn recorders(command: &Command, inputs: Inputs) -> Vec<HostId> {
    let mut controllers = lock_order(inputs);
    controllers.retain(|id| match command {
        Command::Reset { .. } => inputs
            .observed
            .facts(*id)
            .is_some_and(HostFacts::is_installed),
        Command::Rehearse(_) => false,
        _ => !inputs.cluster[*id].reset,
    });
    controllers
}

/// Plans the next round of a command.
pub fn make(request: &Request, inputs: Inputs) -> Plan {
    let plan = match &request.command {
        Command::Apply(apply) => apply::plan(apply, Purpose::Apply, inputs),
        Command::Rehearse(apply) => rehearsal::command::plan(apply, inputs),
        Command::Reset { keep } => reset::plan(keep, inputs),
        Command::Rebuild(rebuild) => rebuild::plan(rebuild, inputs),
        Command::Backup { path } => backup::take::plan(path, inputs),
        Command::Verify { archive } => backup::verify::plan(archive, inputs),
        Command::Defragment => defragment::plan(inputs),
        Command::Restore { archive } => restore::plan(archive, inputs),
        Command::Recover { scratch } => restore::recover::plan(scratch, inputs),
        Command::Drain(holder) => hold::drain::plan(holder, inputs),
        Command::Uncordon => hold::uncordon::plan(inputs),
        Command::EditConfig(edit) => dynamic_config::edit::plan(edit, inputs),
    };
    // A restore fences every side.
    let split = match request.command {
        Command::Restore { .. } => None,
        _ => split_brain::check(inputs.cluster, inputs.observed),
    };
    let findings = plan
        .findings
        .into_iter()
        .chain(unset::check(request, inputs.cluster))
        .chain(split);
    Plan {
        findings: findings
            .map(|finding| finding.granted_by(inputs.consents))
            .collect(),
        on_connect: connect(request, inputs.cluster),
        recorded_on: recorders(&request.command, inputs),
        lock: request.command.takes_lock().then(|| lock_order(inputs)),
        ..plan
    }
}
