//! The slow and fallible work, which is done on every host before the first is disturbed: files are
//! put beside their destinations, and k0s is asked whether it accepts what it will be given.

use super::{leadership, sysinfo};
use crate::config::Host;
use crate::k0s::config as k0s_config;
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::{
    Accounts, HostTask, Inputs, Phase, PhaseName, ReasonKind, RoundsDone, Stage, Staging, Step,
    Validation, worker_profiles,
};
use crate::render::File;

/// What tells the k0s that is going to run from any other.
fn binary_hash(target: &Target) -> Option<String> {
    if let Some(file) = target.files.new_binary() {
        return Some(file.hash());
    }
    let present = target.facts.files.get(target.desired.paths.binary())?;
    Some(present.digest.as_ref()?.short().to_owned())
}

fn validation(target: &Target) -> Step {
    let desired = &target.desired;
    let mut validation = Validation {
        binary: target.candidate_binary(),
        role: desired.role,
        config: None,
        feature_gates: None,
        flags: desired.flags.clone(),
        version: desired.version.clone(),
        shared_as: None,
    };
    if desired.role.is_controller() {
        validation.config = target.candidate(&desired.paths.config);
    } else {
        validation.shared_as = binary_hash(target);
    }
    // `k0s config validate` takes this flag from v1.34.2.
    if desired
        .version
        .as_ref()
        .is_none_or(|version| version.has(&[(34, 2)]))
    {
        let mut arguments = desired.flags.argv().into_iter();
        validation.feature_gates = arguments.find(|flag| flag.starts_with("--feature-gates="));
    }
    Step::Validate(Box::new(validation))
}

/// The files that a host's task commits.
pub fn new_files(scope: &Scope, work: &HostWork, target: &Target) -> Vec<File> {
    let differing = target.files.put.iter().cloned();
    differing.chain(leadership::record(scope, work)).collect()
}

/// The accounts of k0s's that are to own one of `files`. Only a commit makes them otherwise.
fn owners(Target { desired, .. }: &Target, files: &[File]) -> Option<Accounts> {
    let config = desired.config();
    let mut users = Vec::from_iter(k0s_config::system_users(config.unwrap_or_default()));
    users.retain(|user| {
        let mut names = files.iter().flat_map(|file| file.access.owner.split(':'));
        desired.role.is_controller() && names.any(|name| name == user)
    });
    let home = desired.paths.data_dir.clone();
    (!users.is_empty()).then_some(Accounts { users, home })
}

/// Stages `files`; `None` if there is none.
pub fn step(inputs: Inputs, host: &Host, target: &Target, files: &[File]) -> Option<Step> {
    if files.is_empty() {
        return None;
    }
    let mut stagings = Vec::new();
    for file in files {
        let place = target.place(&file.path);
        let is_staged = inputs.done.has_staged(host.id, &place, file);
        stagings.push(Staging {
            file: file.clone(),
            place,
            is_staged,
        });
    }
    Some(Step::Stage(Stage {
        files: stagings,
        version: target.desired.version.clone(),
        environment: host.environment_for_downloads(),
        owners: owners(target, files),
    }))
}

/// Stages a host's files after a rollback has taken them away, whatever an earlier round has sent.
pub fn again(scope: &Scope, work: &HostWork, target: &Target) -> Option<Step> {
    let inputs = Inputs {
        done: &RoundsDone::default(),
        ..scope.inputs
    };
    step(inputs, work.host, target, &new_files(scope, work, target))
}

/// For a version that a later round brings, stages only as much as k0s needs to give its verdict now.
pub fn early_validations(scope: &Scope) -> Vec<HostTask> {
    let mut tasks = Vec::new();
    for work in scope.changed().filter(|work| work.action.is_disruptive()) {
        let Some(target) = work.target else { continue };
        let config = target.files.new_file(&target.desired.paths.config);
        let files = Vec::from_iter(target.files.new_binary().into_iter().chain(config).cloned());
        let mut steps = Vec::from_iter(step(scope.inputs, work.host, target, &files));
        steps.push(validation(target));
        steps.extend(sysinfo::when_staged(scope, work, target));
        tasks.push(HostTask::new(work.host.id, steps));
    }
    tasks
}

fn task(decided: &Decisions, work: &HostWork) -> Option<HostTask> {
    let (scope, target) = (&decided.scope, work.target?);
    let mut steps = Vec::new();
    if work.turn != Turn::Held {
        steps.extend(step(
            scope.inputs,
            work.host,
            target,
            &new_files(scope, work, target),
        ));
        let has_new_config = target
            .files
            .new_file(&target.desired.paths.config)
            .is_some();
        if work.action.is_disruptive() || (decided.diff.dynamic_config && has_new_config) {
            steps.push(validation(target));
        }
        steps.extend(sysinfo::when_staged(scope, work, target));
    }
    if work.diff.has_reason(ReasonKind::Profile) {
        steps.extend(worker_profiles::task::note_old(
            target,
            decided.diff.dynamic.as_ref(),
        ));
    }
    HostTask::unless_empty(work.host.id, steps)
}

pub fn tasks<'s>(
    decided: &Decisions,
    hosts: impl Iterator<Item = &'s HostWork<'s>>,
) -> Vec<HostTask> {
    hosts.filter_map(|work| task(decided, work)).collect()
}

pub fn phase<'s>(
    decided: &Decisions,
    hosts: impl Iterator<Item = &'s HostWork<'s>>,
) -> Option<Phase> {
    Phase::in_parallel(
        PhaseName::Stage,
        decided.inputs.cluster,
        tasks(decided, hosts),
    )
}
