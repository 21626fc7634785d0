//! `backup`, and the choice of the controller that a backup is taken on.

use std::path::Path;

use super::{HostTask, Inputs, Phase, PhaseName, Plan, Schedule, Step, hooks};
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

/// What a backup on this controller leaves to the operator, if anything.
pub(super) fn lack(facts: &HostFacts) -> Option<&'static str> {
    match (facts.storage(), facts.database()) {
        (_, Some(_)) => None,
        (Storage::ExternalEtcd, None) => {
            Some("k0s takes no backup with an external etcd; back that up yourself")
        }
        (_, None) => Some(
            "k0s's backup holds certificates and no data, as that is in kine's database; back that up yourself",
        ),
    }
}

pub(super) fn phase(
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

pub(super) fn plan(path: &Path, inputs: Inputs) -> Plan {
    let cluster = inputs.cluster;
    let mut plan = Plan::empty(cluster);
    let Some((source, facts)) = ready_controller(cluster, inputs.observed) else {
        plan.notes
            .refuse_all("no controller is ready; see `muster status`");
        return plan;
    };
    match lack(facts) {
        Some(lack) if facts.storage() == Storage::ExternalEtcd => plan.notes.refuse_all(lack),
        Some(lack) => plan.notes.warn_all(lack),
        None => {}
    }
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
