//! `backup`, the backup before an upgrade, and the choice of the controller that takes them.

use std::path::Path;

use super::content::lack;
use crate::config::{Cluster, HookPoint, HostId};
use crate::facts::{HostFacts, Observed};
use crate::k0s::config::Storage;
use crate::plan::hops::route;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::hooks;
use crate::plan::{
    Code, Download, Findings, HostTask, Inputs, Phase, PhaseName, Plan, Schedule, Step,
};

/// The first controller that is ready and staying, and if possible not in maintenance.
pub fn ready_controller<'a>(
    cluster: &Cluster,
    observed: &'a Observed,
) -> Option<(HostId, &'a HostFacts)> {
    observed
        .reached()
        .filter(|(id, _)| observed.control_plane.is_ready(*id) && !cluster[*id].reset)
        .min_by_key(|(id, _)| cluster[*id].maintenance)
}

fn phase(
    host: HostId,
    facts: &HostFacts,
    into: Option<Download>,
    hop: Option<String>,
) -> Option<Phase> {
    let step = Step::Backup {
        paths: facts.paths.clone(),
        into,
        database: facts.database(),
        hop,
    };
    Phase::on_hosts(
        PhaseName::BackUp,
        Schedule::OneAtATime,
        vec![HostTask::new(host, vec![step])],
    )
}

/// Whether a controller is about to be the first on a new version, by an upgrade or by joining. An
/// upgrade that has begun has its backup, from the old version.
fn is_due_before_upgrade(scope: &Scope) -> bool {
    let mut moving = scope.upgraded_controllers().chain(scope.joining_ahead());
    let Some(first) = moving.next() else {
        return false;
    };
    let mut controllers = scope.inputs.observed.joined_controllers();
    let has_begun = controllers.any(|(_, facts)| facts.version().as_ref() == first.version());
    scope.inputs.options().backup_before_upgrade && !has_begun
}

pub fn before_upgrade(scope: &Scope) -> Option<Phase> {
    let (host, facts) = ready_controller(scope.inputs.cluster, scope.inputs.observed)?;
    if !is_due_before_upgrade(scope) || facts.storage() == Storage::ExternalEtcd {
        return None;
    }
    let hop = scope.diff.purpose.hop().map(|minor| format!("v1.{minor}"));
    phase(host, facts, None, hop)
}

/// What the backup before an upgrade would lack.
pub fn check(scope: &Scope) -> Findings {
    if !is_due_before_upgrade(scope) {
        return Findings::default();
    }
    let Inputs {
        cluster, observed, ..
    } = scope.inputs;
    let ready = ready_controller(cluster, observed);
    let missing = match ready.or(observed.joined_controllers().next()) {
        Some((_, facts)) if lack(facts).is_some() => lack(facts),
        _ if ready.is_none() && !route::recovers_on_installed_version(scope) => {
            Some("no controller is ready to take one")
        }
        _ => None,
    };
    let code = if scope
        .upgraded_controllers()
        .any(HostWork::changes_minor_version)
    {
        Code::UpgradeWithoutBackup
    } else {
        Code::NoBackup
    };
    Findings::from_iter(missing.map(|lack| {
        code.about_cluster(format!(
            "the upgrade would have no backup of the data: {lack}"
        ))
    }))
}

pub fn plan(path: &Path, inputs: Inputs) -> Plan {
    let cluster = inputs.cluster;
    let mut plan = Plan::empty(cluster);
    let Some((source, facts)) = ready_controller(cluster, inputs.observed) else {
        plan.findings
            .add(Code::ApiDown.about_cluster("no controller is ready"));
        return plan;
    };
    let code = match facts.storage() {
        Storage::ExternalEtcd => Code::BackupImpossible,
        _ => Code::CertificatesOnly,
    };
    plan.findings
        .extend(lack(facts).map(|lack| code.about_cluster(lack)));
    let reached: Vec<_> = inputs
        .observed
        .reached()
        .map(|(id, _)| &cluster[id])
        .filter(|host| !host.maintenance)
        .collect();
    plan.phases.extend(hooks::phase(
        cluster,
        HookPoint::BeforeBackup,
        reached.iter().copied(),
    ));
    let download = Download {
        path: path.to_owned(),
        recipients: cluster.options.backup_recipients.clone(),
    };
    plan.phases
        .extend(phase(source, facts, Some(download), None));
    plan.phases.extend(hooks::phase(
        cluster,
        HookPoint::AfterBackup,
        reached.into_iter(),
    ));
    plan
}
