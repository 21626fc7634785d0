//! Making a host's files live and bringing its Node in line, which is all that a host needs whose
//! process is right already.

use super::{hooks, restamp, safeguards, stage};
use crate::k0s::config as k0s_config;
use crate::k8s::marks::Registration;
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Change, Commit, HostTask, NodeUpdate, ReasonKind, Rollback, Step, network_pods};

/// All the changes to a host's files.
pub fn commit(scope: &Scope, work: &HostWork, target: &Target) -> Commit {
    let (files, desired) = (&target.files, &target.desired);
    let new_files = stage::new_files(scope, work, target);
    let put = new_files
        .iter()
        .map(|file| Change::Put(target.place(&file.path)));
    let fix = files
        .fix
        .iter()
        .map(|file| Change::Access(file.path.clone(), file.access.clone()));
    let prune = files
        .prune
        .iter()
        .chain(&files.retire)
        .map(|path| Change::Remove(target.place(path)));
    let mut commit = Commit::new(&desired.paths, put.chain(fix).chain(prune).collect());
    commit.digests.clone_from(&files.digests);
    if desired.role.is_controller() {
        let config = desired.config();
        commit
            .users
            .extend(k0s_config::system_users(config.unwrap_or_default()));
    }
    commit
}

pub fn update_node(target: &Target) -> Option<Step> {
    let desired = &target.desired;
    Some(Step::UpdateNode(Box::new(NodeUpdate {
        name: desired.node.clone()?,
        desired: Registration::of(&desired.flags, desired.role),
        previous: target.registered.clone(),
        version: desired.version.clone(),
    })))
}

pub fn task(decided: &Decisions, work: &HostWork, target: &Target) -> HostTask {
    let mut steps = Vec::new();
    if work.has_reason(ReasonKind::Disk) {
        steps.push(Step::Write {
            commit: commit(&decided.scope, work, target),
            note: restamp::note(target.facts, &target.desired.stamp),
        });
    }
    steps.extend(target.relocation.without_restart());
    if decided.inputs.observed.nodes.value().is_some() {
        steps.extend(network_pods::task::before_uncordon(&decided.scope, work));
        steps.extend(update_node(target));
    }
    steps.extend(hooks::owed_steps(work.host, target.facts, &[]));
    steps.extend(safeguards::await_leftovers(decided, work));
    HostTask::of_action(work.host.id, work.action, steps, Rollback::Nothing)
}
