//! The steps that make a host part of the cluster.

use std::time::Duration;

use super::{gate, hooks, safeguards, stage, sysinfo, write};
use crate::config::{Cluster, HookPoint, Host};
use crate::facts::kept::CA_FILES;
use crate::facts::{FENCE, InstallPaths, Observed};
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::policy::quorum::Disruption;
use crate::plan::relocation::diff::lost_address;
use crate::plan::restore::files as archived;
use crate::plan::restore::task::restore_and_start;
use crate::plan::scope::HostWork;
use crate::plan::{
    Change, Commit, HealthCheck, HostTask, Inputs, JoinToken, NodeMove, Rollback, Step, membership,
};
use crate::render::{self, File, FileKind};

/// A token is handed out for this long, and then lives on for one host's time to join.
const TOKEN_SHARED_FOR: Duration = Duration::from_secs(300);
const LONGEST_JOIN: Duration = Duration::from_secs(1500);

pub fn stage_token(cluster: &Cluster, host: &Host, target: &Target) -> Step {
    // Without an external address, workers stay with the controller that made their token.
    let staying = cluster.serving_controllers();
    Step::StageToken(JoinToken {
        role: host.role,
        place: target.place(&target.desired.paths.token),
        issuers: staying
            .map(|controller| (controller.id, InstallPaths::of(controller)))
            .collect(),
        shared_for: TOKEN_SHARED_FOR,
        expiry: TOKEN_SHARED_FOR + cluster.options.health_timeout.min(LONGEST_JOIN),
    })
}

/// Overwrites the join token that the host has used, unless that is the user's.
pub fn spend_token(inputs: Inputs, host: &Host, target: &Target) -> Vec<Step> {
    let Some(spent) = render::spent_token(host, None) else {
        return Vec::new();
    };
    let change = Change::Put(target.place(&spent.path));
    let commit = Commit::new(&target.desired.paths, vec![change]);
    let staging = stage::step(inputs, host, target, &[spent]);
    staging
        .into_iter()
        .chain([Step::Write { commit, note: None }])
        .collect()
}

/// The CA that a rebuild kept, for the bootstrap controller.
fn kept_ca(observed: &Observed, paths: &InstallPaths) -> Vec<File> {
    let kept = observed
        .local
        .kept
        .value()
        .into_iter()
        .flat_map(|kept| &kept.ca);
    let mut files = Vec::new();
    for (name, text) in kept.filter(|(name, _)| CA_FILES.contains(&name.as_str())) {
        let mode = if name.ends_with(".key") { 0o640 } else { 0o644 };
        let path = paths.pki(name);
        files.push(File::text(
            FileKind::Bookkeeping,
            &path,
            mode,
            text.as_str(),
        ));
    }
    files
}

/// Takes out of etcd the member that a controller was before it was wiped.
fn leave_etcd(decided: &Decisions, host: &Host) -> Vec<Step> {
    let Some(member) = membership::member_of(host, decided.inputs.observed) else {
        return Vec::new();
    };
    vec![
        gate::step(decided.diff, Disruption::RemoveVoter),
        Step::LeaveEtcd {
            member: member.id.clone(),
        },
    ]
}

/// Replaces the pods that have the old address of a fenced controller that has moved.
fn readdress_pods(inputs: Inputs, work: &HostWork, target: &Target) -> Option<Step> {
    let node = work.node?.clone();
    lost_address(work.host, target.facts, inputs.observed)?;
    let step = Step::FinishMove(NodeMove { node, twin: None });
    target.facts.has_had_cluster().then_some(step)
}

pub fn task(decided: &Decisions, work: &HostWork, target: &Target) -> HostTask {
    let (inputs, host, paths) = (decided.inputs, work.host, &target.desired.paths);
    let is_bootstrap = decided.diff.bootstrap == Some(host.id);
    let takes_token = !is_bootstrap && !host.uploads(host.token_path());
    // A fenced controller has had its install hooks.
    let is_new = !target.facts.has_had_cluster();
    let due = is_new.then_some(HookPoint::AfterInstall);
    let (mut steps, owed_after): (Vec<Step>, Vec<Step>) =
        hooks::owed_steps(host, target.facts, due.as_slice())
            .into_iter()
            .partition(
                |step| matches!(step, Step::Hook(hook) if hook.point == HookPoint::AfterReset),
            );
    steps.extend(leave_etcd(decided, host));

    let mut commit = write::commit(&decided.scope, work, target);
    let (mut files, owners) = archived::of(&decided.scope, work, target);
    commit.changes.extend(owners);
    if is_bootstrap {
        files.extend(kept_ca(inputs.observed, paths));
    } else if target.facts.is_fenced() {
        commit.changes.push(Change::Remove(target.place(FENCE)));
    }
    commit.changes.extend(
        files
            .iter()
            .map(|file| Change::Put(target.place(&file.path))),
    );
    steps.extend(stage::step(inputs, host, target, &files));
    if takes_token {
        commit.changes.push(Change::Put(target.place(&paths.token)));
        steps.push(stage_token(inputs.cluster, host, target));
    }
    steps.push(Step::Commit {
        commit,
        timer: None,
    });
    steps.extend(hooks::step(host, HookPoint::BeforeApply));
    if is_new {
        steps.extend(hooks::step(host, HookPoint::BeforeInstall));
    }
    steps.extend(sysinfo::when_committed(decided, work, target));

    // A new Node may need a network plugin from the manifests before it can be Ready.
    let mut check = HealthCheck::of_desired(&target.desired, inputs.options());
    if let Some(node) = &mut check.node {
        node.joining = true;
    }
    match &decided.diff.request.restore {
        Some(archive) if is_bootstrap => {
            steps.extend(restore_and_start(inputs.observed, target, archive, &check))
        }
        _ => steps.push(Step::Restart(paths.clone())),
    }
    steps.extend([Step::AwaitHealth(check), Step::Confirm]);
    if takes_token {
        steps.extend(spend_token(inputs, host, target));
    }
    steps.extend(write::update_node(target));
    steps.extend(readdress_pods(inputs, work, target));
    steps.extend(owed_after);
    steps.extend(safeguards::await_leftovers(decided, work));
    HostTask::of_action(host.id, work.action, steps, Rollback::KeepInstalled)
}
