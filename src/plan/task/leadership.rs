//! Which controllers have to be seen to lead, and when.
//!
//! A controller gets a record with its new files, which only its proof removes. So a proof that has
//! failed, or was interrupted, is not forgotten where the change cannot be rolled back.

use serde_json::Value;

use super::hooks;
use crate::config::{HostId, PreflightCheck};
use crate::facts::InstallPaths;
use crate::k0s::Flags;
use crate::k0s::effects::is_under;
use crate::plan::diff::Target;
use crate::plan::leadership::has_own_arguments;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{
    Candidate, Component, HostTask, Lead, Phase, PhaseName, Reason, ReasonKind, Schedule, Step,
    Wave,
};
use crate::render::File;

/// The sections of k0s.yaml that neither the controller manager nor the scheduler is given.
const OTHER_SETTINGS: [&str; 8] = [
    "spec.api",
    "spec.extensions",
    "spec.images",
    "spec.konnectivity",
    "spec.network.controlPlaneLoadBalancing",
    "spec.storage",
    "spec.telemetry",
    "spec.workerProfiles",
];

/// The flags of k0s that reach them.
const THEIR_FLAGS: [&str; 3] = [
    "--kube-controller-manager-extra-args",
    "--disable-components",
    "--feature-gates",
];

/// Whether a change may reach the controller manager or the scheduler.
pub fn concerns_leaders(reason: &Reason) -> bool {
    let subject = reason.subject.split(' ').next().unwrap_or_default();
    match reason.kind {
        ReasonKind::Version | ReasonKind::Binary | ReasonKind::File => true,
        ReasonKind::Config => !OTHER_SETTINGS.iter().any(|key| is_under(subject, key)),
        ReasonKind::Flag => THEIR_FLAGS.contains(&subject),
        // k0s passes a variable to the program that its name begins with.
        ReasonKind::Env => subject.starts_with("KUBE_"),
        ReasonKind::Absent
        | ReasonKind::Stopped
        | ReasonKind::Profile
        | ReasonKind::Keys
        | ReasonKind::Node
        | ReasonKind::Disk
        | ReasonKind::Leftover
        | ReasonKind::Request => false,
    }
}

/// Whether the controller has to lead before its restart is confirmed.
fn leads_in_rollout(work: &HostWork) -> bool {
    let is_canary = work.canary && work.reasons.iter().any(concerns_leaders);
    work.wave() == Wave::RollControllers && (is_canary || work.owes_lead())
}

/// Whether a controller that is new, or was down, starts with settings that none has led with.
fn is_unproven(work: &HostWork) -> bool {
    match (work.wave(), work.target) {
        (Wave::RecoverControllers, _) => work.reasons.iter().any(concerns_leaders),
        (Wave::JoinControllers, Some(Target { desired, .. })) => {
            let k0s_yaml = desired.k0s_yaml.as_ref();
            k0s_yaml.is_some_and(|k0s_yaml| has_own_arguments(&desired.flags, &k0s_yaml.value))
        }
        _ => false,
    }
}

/// The one that stands for all such controllers, which start together or without a rollback.
fn first_unproven(scope: &Scope) -> Option<HostId> {
    Some(scope.hosts.iter().find(|work| is_unproven(work))?.host.id)
}

fn candidate(work: &HostWork) -> Option<Candidate> {
    let facts = work.facts?;
    work.host.role.is_controller().then(|| Candidate {
        host: work.host.id,
        hostname: facts.hostname.clone(),
    })
}

/// The proof for a controller that runs with these flags and settings. Where there is nothing to
/// prove, it only removes a record that the controller has.
pub fn proof(
    scope: &Scope,
    work: &HostWork,
    paths: &InstallPaths,
    flags: &Flags,
    config: &Value,
) -> Option<Lead> {
    let mut components = Component::all(work.host.role, flags, config);
    if scope.inputs.skips(PreflightCheck::Leadership) {
        components.clear();
    }
    if components.is_empty() && !work.owes_lead() {
        return None;
    }
    let others =
        scope.hosts_where(|other| other.host.id != work.host.id && !other.host.maintenance);
    Some(Lead {
        leader: candidate(work)?,
        paths: paths.clone(),
        components,
        others: others.filter_map(candidate).collect(),
        timeout: scope.inputs.options().health_timeout,
    })
}

pub fn as_it_runs(scope: &Scope, work: &HostWork) -> Option<Lead> {
    let facts = work.facts?;
    proof(
        scope,
        work,
        &facts.paths,
        facts.flags()?,
        facts.k0s_config().unwrap_or_default(),
    )
}

fn as_it_will_run(scope: &Scope, work: &HostWork) -> Option<Lead> {
    let desired = &work.target?.desired;
    let config = desired.config();
    proof(
        scope,
        work,
        &desired.paths,
        &desired.flags,
        config.unwrap_or_default(),
    )
}

/// The record that goes with the new files of a controller that is going to be proved.
pub fn record(scope: &Scope, work: &HostWork) -> Option<File> {
    let is_due = leads_in_rollout(work)
        || (is_unproven(work) && first_unproven(scope) == Some(work.host.id));
    (is_due && as_it_will_run(scope, work).is_some()).then(|| hooks::owed_record("lead"))
}

pub fn prove_in_rollout(scope: &Scope, work: &HostWork) -> Option<Step> {
    if !leads_in_rollout(work) {
        return None;
    }
    as_it_will_run(scope, work).map(Step::Lead)
}

/// The proofs of the controllers in these waves, once all are up, and before any that works is
/// changed or removed.
pub fn prove_after(scope: &Scope, waves: &[Wave]) -> Option<Phase> {
    let first = first_unproven(scope);
    let due = scope
        .in_waves(waves)
        .filter(|work| work.owes_lead() || Some(work.host.id) == first);
    let tasks = due.filter_map(|work| {
        let lead = as_it_will_run(scope, work)?;
        Some(HostTask::new(work.host.id, vec![Step::Lead(lead)]))
    });
    Phase::on_hosts(
        PhaseName::ProveLeaders,
        Schedule::OneAtATime,
        tasks.collect(),
    )
}
