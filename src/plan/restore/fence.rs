//! Fencing: a controller whose data must not be served is stopped and kept from starting, and its
//! data is saved as a backup. It is then installed like a new one, and keeps its pods.

use crate::config::HostId;
use crate::facts::{FENCE, HostFacts, Known, Observed};
use crate::k0s::config::sqlite_file;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{
    Action, Apply, Fence, HostTask, Inputs, Phase, PhaseName, Replan, Restoring, Step,
};

/// The controllers that a restore takes the place of. `--restore-from` only takes over from an
/// earlier restore that has not brought the API back.
fn replaced(request: &Apply, observed: &Observed) -> Vec<HostId> {
    let has_failed =
        observed.unfinished_restore().is_some() && !observed.control_plane.has_ready_api();
    let has_cluster = observed.joined_controllers().next().is_some() && !has_failed;
    let installed = observed
        .reached()
        .filter(|(_, facts)| facts.is_controller() && facts.is_installed());
    if has_cluster && request.restoring == Restoring::NewCluster {
        Vec::new()
    } else {
        installed.map(|(id, _)| id).collect()
    }
}

/// The controllers that an earlier restore could not reach, and that are to join again.
fn returned(inputs: Inputs) -> Vec<HostId> {
    let stale = inputs.observed.stale_side.iter().copied();
    stale
        .filter(|id| inputs.works_on(*id) && !inputs.cluster[*id].reset)
        .collect()
}

fn fence(facts: &mut HostFacts) {
    if facts.has_etcd_data || !facts.is_fenced() {
        facts.texts.insert(FENCE.to_owned(), String::new());
    }
    facts.process = None;
    facts.open_transaction = None;
    facts.has_etcd_data = false;
    facts.owed_restore = None;
}

/// Whether the fence is one that this run has yet to raise.
pub fn is_new(facts: &HostFacts) -> bool {
    facts.text(FENCE) == Some("")
}

/// What will be observed once the controllers that stand in the way are fenced; `None` if none does.
/// A run is planned from this, as all has to be staged and checked while they still serve.
pub fn expected(request: &Apply, inputs: Inputs) -> Option<Observed> {
    let restores = request.restore.is_some() && !inputs.done.has(Replan::Restored);
    let due = match restores {
        true => replaced(request, inputs.observed),
        false if request.only_restarts_as().is_some() => Vec::new(),
        false => returned(inputs),
    };
    let mut observed = due.first().map(|_| inputs.observed.clone())?;
    for id in &due {
        if let Some(Known::Is(facts)) = observed.hosts.get_mut(id) {
            fence(facts);
        }
    }
    observed.stale_side.retain(|id| !due.contains(id));
    if restores {
        observed.forget_cluster(&inputs.cluster.manifests);
    }
    Some(observed)
}

/// The controllers to fence. That may be repeated, and so it also finishes an interrupted one.
pub fn hosts<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s HostWork<'s>> {
    scope.hosts.iter().filter(|work| {
        let is_fenced = work.facts.is_some_and(HostFacts::is_fenced);
        if is_fenced && scope.inputs.done.has(Replan::Fenced) {
            false
        } else if scope.restores() {
            // A bare one must not start a cluster of its own, should it reboot before it has the data.
            is_fenced || scope.diff.bootstrap == Some(work.host.id)
        } else {
            is_fenced && work.action == Action::Install
        }
    })
}

pub fn phase(scope: &Scope) -> Option<Phase> {
    let tasks = hosts(scope).filter_map(|work| {
        let facts = work.facts?;
        let (config, role) = (facts.k0s_config(), facts.role());
        let fence = Fence {
            is_stale: !scope.restores() && is_new(facts),
            paths: facts.paths.clone(),
            database: sqlite_file(
                config.unwrap_or_default(),
                role.unwrap_or(work.host.role),
                &facts.paths.data_dir,
            ),
        };
        Some(HostTask::new(work.host.id, vec![Step::Fence(fence)]))
    });
    Phase::in_parallel(PhaseName::Fence, scope.inputs.cluster, tasks.collect())
}
