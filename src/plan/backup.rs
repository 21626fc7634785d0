//! `backup`, the backup before an upgrade, and the choice of the controller that takes them.

use std::path::Path;

use super::scope::Scope;
use super::task::hooks;
use super::{Code, HostTask, Inputs, Phase, PhaseName, Plan, Schedule, Step};
use crate::config::{Cluster, HookPoint, HostId};
use crate::facts::{HostFacts, Observed};
use crate::k0s::config::Storage;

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

/// Why a backup on this controller would lack the cluster's data, if it would.
pub fn lack(facts: &HostFacts) -> Option<&'static str> {
    match (facts.storage(), facts.database()) {
        (_, Some(_)) => None,
        (Storage::ExternalEtcd, None) => Some("k0s takes no backup with an external etcd"),
        (_, None) => {
            Some("k0s's backup holds certificates and no data, as that is in kine's database")
        }
    }
}

fn phase(
    host: HostId,
    facts: &HostFacts,
    into: Option<&Path>,
    hop: Option<String>,
) -> Option<Phase> {
    let step = Step::Backup {
        paths: facts.paths.clone(),
        into: into.map(Path::to_owned),
        database: facts.database(),
        hop,
    };
    Phase::on_hosts(
        PhaseName::BackUp,
        Schedule::OneAtATime,
        vec![HostTask::new(host, vec![step])],
    )
}

/// Whether the first controller is about to be upgraded. An upgrade that has begun has its backup,
/// from the old version.
pub fn is_due_before_upgrade(scope: &Scope) -> bool {
    let Some(first) = scope.upgraded_controllers().next() else {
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
    plan.phases.extend(phase(source, facts, Some(path), None));
    plan.phases.extend(hooks::phase(
        cluster,
        HookPoint::AfterBackup,
        reached.into_iter(),
    ));
    plan
}
