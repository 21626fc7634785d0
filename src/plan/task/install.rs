//! The steps that make a host part of the cluster.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{gate, hooks, safeguards, stage, sysinfo, write};
use crate::config::{Cluster, HookPoint, Host, tree};
use crate::facts::kept::CA_FILES;
use crate::facts::{InstallPaths, Observed};
use crate::k0s::config::{self as k0s_config, DATA_SOURCE, PEER_ADDRESS, Storage};
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::policy::quorum::Disruption;
use crate::plan::policy::restored_member;
use crate::plan::scope::HostWork;
use crate::plan::{
    Change, Commit, HealthCheck, HostTask, Inputs, JoinToken, Milestone, Rollback, Step, membership,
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
        let path = format!("{}/pki/{name}", paths.data_dir);
        files.push(File::text(
            FileKind::Bookkeeping,
            &path,
            mode,
            text.as_str(),
        ));
    }
    files
}

/// The k0s.yaml that k0s restores by. The archive's has the old etcd peer address, and does not say
/// that a `single` host runs kine.
fn config_for_restore(own: &Value, target: &Target) -> String {
    let desired = &target.desired;
    let mut config = json!({"apiVersion": own["apiVersion"], "kind": own["kind"], "spec": {}});
    k0s_config::merge(
        &mut config["spec"],
        &json!({"storage": own["spec"]["storage"]}),
    );
    match Storage::of(own, desired.role) {
        Storage::Kine => {
            k0s_config::set(&mut config, "/spec/storage/type", "kine".into());
            let source = k0s_config::data_source(own, &desired.paths.data_dir);
            k0s_config::set(&mut config, DATA_SOURCE, source.into());
        }
        Storage::Etcd => {
            let address = restored_member::placeholder(target.facts.now);
            k0s_config::set(&mut config, PEER_ADDRESS, address.to_string().into());
        }
        Storage::ExternalEtcd => {}
    }
    tree::to_yaml(&config)
}

/// Where the user uploads k0s.yaml, the archive's stands for it.
fn restore_and_start(
    observed: &Observed,
    target: &Target,
    archive: &Path,
    health: &HealthCheck,
) -> Vec<Step> {
    let desired = &target.desired;
    let rendered = desired.k0s_yaml.as_ref().map(|k0s_yaml| &k0s_yaml.value);
    let config = rendered.or_else(|| observed.local.archive.as_ref()?.config.as_ref());
    let mut steps = vec![
        Step::Restore {
            paths: desired.paths.clone(),
            archive: archive.to_owned(),
            config: config.map(|config| config_for_restore(config, target)),
        },
        Step::Restart(desired.paths.clone()),
    ];
    if Storage::of(config.unwrap_or_default(), desired.role) == Storage::Etcd {
        steps.push(Step::ClaimMember(health.up_to(Milestone::Voting)));
    }
    steps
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

pub fn task(decided: &Decisions, work: &HostWork, target: &Target) -> HostTask {
    let (inputs, host, paths) = (decided.inputs, work.host, &target.desired.paths);
    let is_bootstrap = decided.diff.bootstrap == Some(host.id);
    let takes_token = !is_bootstrap && !host.uploads(host.token_path());
    let (mut steps, owed_after): (Vec<Step>, Vec<Step>) =
        hooks::owed_steps(host, target.facts, &[HookPoint::AfterInstall])
            .into_iter()
            .partition(
                |step| matches!(step, Step::Hook(hook) if hook.point == HookPoint::AfterReset),
            );
    steps.extend(leave_etcd(decided, host));

    let mut commit = write::commit(&decided.scope, work, target);
    if is_bootstrap {
        let ca = kept_ca(inputs.observed, paths);
        commit
            .changes
            .extend(ca.iter().map(|file| Change::Put(target.place(&file.path))));
        steps.extend(stage::step(inputs, host, target, &ca));
    } else if takes_token {
        commit.changes.push(Change::Put(target.place(&paths.token)));
        steps.push(stage_token(inputs.cluster, host, target));
    }
    steps.push(Step::Commit {
        commit,
        timer: None,
    });
    steps.extend(hooks::step(host, HookPoint::BeforeApply));
    steps.extend(hooks::step(host, HookPoint::BeforeInstall));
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
    steps.extend(owed_after);
    steps.extend(safeguards::await_leftovers(decided, work));
    HostTask::of_action(host.id, work.action, steps, Rollback::KeepInstalled)
}
