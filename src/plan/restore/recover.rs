//! `recover`: a restore from the newest data that any controller has left. It starts one controller,
//! and restarts only the workers that would not find it. The next apply does the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::command::{
    is_at_hand, request, unnamed_losses, with_controllers, with_silent_workers, without_work,
};
use super::fence;
use crate::config::{Cluster, HostId};
use crate::facts::{Archive, HostFacts, Known, Observed};
use crate::k0s::config::Database;
use crate::plan::decisions::Decisions;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::policy::restored_member::restored_at;
use crate::plan::relocation::diff::lost_address;
use crate::plan::{
    Apply, Cleanup, Code, Findings, Inputs, Need, Plan, Replan, Restoring, Round, apply, round,
};
use crate::render::Addresses;
use crate::render::stamp::Stamp;

/// The controllers that have etcd's data, or a backup of it from when they were fenced.
fn survivors(observed: &Observed) -> impl Iterator<Item = (HostId, &HostFacts)> {
    let reached = observed.reached();
    reached.filter(|(_, facts)| facts.has_had_cluster() && facts.runs_etcd())
}

/// The workers that cannot find the API in `file` by themselves.
fn cut_off_workers(file: &Cluster, inputs: Inputs) -> Vec<HostId> {
    let observed = inputs.observed;
    let addresses = Addresses::observed(file, observed);
    let workers = observed.reached().filter(|(id, facts)| {
        let host = &file[*id];
        let is_cut_off = addresses.new_server(file, facts).is_some()
            || lost_address(host, facts, observed).is_some()
            || Stamp::predates_restore(facts);
        !host.role.is_controller() && facts.joined() && is_at_hand(host, inputs) && is_cut_off
    });
    workers.map(|(id, _)| id).collect()
}

/// Has `plan` work on the `selected` controllers, and on the workers that call none of those `staying`.
fn on_controllers(
    mut selected: BTreeSet<HostId>,
    staying: &BTreeSet<HostId>,
    inputs: Inputs,
    plan: impl FnOnce(Inputs) -> Plan,
) -> Plan {
    let file = with_controllers(inputs.cluster, staying);
    selected.extend(cut_off_workers(&file, inputs));
    let plan = plan(Inputs {
        cluster: &file,
        selected: &selected,
        ..inputs
    });
    with_silent_workers(plan, inputs)
}

fn on_founder(founder: HostId, inputs: Inputs, plan: impl FnOnce(Inputs) -> Plan) -> Plan {
    on_controllers([founder].into(), &[founder].into(), inputs, plan)
}

/// The controller to start: of those at hand, the one whose `revision` is the highest.
fn founder(inputs: Inputs, revision: impl Fn(HostId) -> Option<u64>) -> Option<HostId> {
    let at_hand = inputs
        .cluster
        .controllers()
        .filter(|host| is_at_hand(host, inputs));
    let ids = Vec::from_iter(at_hand.map(|host| host.id));
    ids.into_iter().rev().max_by_key(|id| revision(*id))
}

fn no_survivor(inputs: Inputs) -> Plan {
    let finding = Code::NoSurvivor.about_cluster("no controller has etcd data that can be read");
    without_work(inputs, Findings::from_iter([finding]))
}

/// The survivors' revisions can be compared only once they have stopped. So the first round only
/// fences, and its forecast has whichever seems the best.
fn fence_survivors(inputs: Inputs) -> Plan {
    let observed = inputs.observed;
    let best = founder(inputs, |id| {
        survivors(observed).find(|(own, _)| *own == id)?;
        let health = observed.control_plane.health.get(&id);
        Some(health.map_or(0, |health| health.revision))
    });
    let backup = survivors(observed).find_map(|(_, facts)| {
        Some(Archive {
            id: String::new(),
            keys: facts.cluster_id().and(Some(facts.keys().clone()))?,
            database: Some(Database::Etcd),
            config: facts.k0s_config().cloned(),
            version: survivors(observed)
                .filter_map(|(_, facts)| facts.disk_version())
                .max(),
            files: Default::default(),
            revision: Some(0),
        })
    });
    let request = request(
        Path::new("the newest of these backups"),
        Restoring::LostQuorum,
    );
    let (Some(best), Some(backup), Some(mut expected)) =
        (best, backup, fence::expected(&request, inputs))
    else {
        return no_survivor(inputs);
    };
    expected.local.archive = Some(backup);
    let observed = &expected;
    on_founder(best, Inputs { observed, ..inputs }, |inputs| {
        let diff = Diff::of(&request, Purpose::Apply, inputs);
        let decided = Decisions::of(&diff);
        let phases = Vec::from_iter(fence::phase(&decided.scope));
        let mut rounds = vec![Round::until(Replan::Fenced, phases, Cleanup::default())];
        rounds.extend(round::all(&decided));
        apply::with_rounds(&decided, rounds)
    })
}

fn local_copy(scratch: &Path, facts: &HostFacts, id: HostId) -> PathBuf {
    let name = facts.hostname.replace('/', "-");
    scratch.join(format!("the data of {name} (host {})", id.position() + 1))
}

fn restore_newest(scratch: &Path, inputs: Inputs) -> Plan {
    let (observed, rescued) = (inputs.observed, &inputs.observed.local.rescued);
    let unfetched = survivors(observed).filter(|(id, _)| !rescued.contains_key(id));
    let needs = Vec::from_iter(unfetched.filter_map(|(host, facts)| {
        Some(Need::Rescue {
            host,
            path: facts.rescued()?.path.clone(),
            into: local_copy(scratch, facts, host),
        })
    }));
    // A backup that could not be fetched may have the last write.
    let findings = Findings::from_iter(rescued.iter().filter_map(|(id, revision)| {
        Some(Code::HostUnreachable.about(&inputs.cluster[*id], revision.cause()?.to_string()))
    }));
    if !needs.is_empty() || !findings.is_empty() {
        return Plan {
            needs,
            ..without_work(inputs, findings)
        };
    }
    let revision = |id: HostId| rescued.get(&id).and_then(Known::value).copied();
    let readable = survivors(observed).filter(|(id, _)| revision(*id).is_some());
    let best = founder(inputs, revision);
    let newest = readable.max_by_key(|(id, _)| (revision(*id), Some(*id) == best));
    let (Some(best), Some((source, facts))) = (best, newest) else {
        return no_survivor(inputs);
    };
    let request = request(&local_copy(scratch, facts, source), Restoring::LostQuorum);
    on_founder(best, inputs, |inputs| {
        apply::plan(&request, Purpose::Apply, inputs)
    })
}

/// The controllers that go on as they are.
fn serving(inputs: Inputs) -> BTreeSet<HostId> {
    let observed = inputs.observed;
    let joined = observed.joined_controllers().map(|(id, _)| id);
    joined
        .filter(|id| is_at_hand(&inputs.cluster[*id], inputs) && !observed.stale_side.contains(id))
        .collect()
}

/// Whether a controller that stays has work left: the end of its restore, a start, or a move.
fn is_needy(id: HostId, inputs: Inputs) -> bool {
    let observed = inputs.observed;
    observed.facts(id).is_some_and(|facts| {
        facts.owed_restore.is_some()
            || !observed.control_plane.is_ready(id)
            || lost_address(&inputs.cluster[id], facts, observed).is_some()
    })
}

fn nothing_to_recover(inputs: Inputs) -> Plan {
    let note = Code::NothingToRecover
        .about_cluster("the cluster has its quorum, so there is nothing to recover");
    without_work(inputs, Findings::from_iter([note]))
}

/// For a cluster that needs no fence: it has been restored and serves, or has no etcd of its own.
fn finish(inputs: Inputs) -> Plan {
    let staying = serving(inputs);
    let needy = BTreeSet::from_iter(staying.iter().copied().filter(|id| is_needy(*id, inputs)));
    let (file, unnamed) = (
        with_controllers(inputs.cluster, &staying),
        unnamed_losses(inputs),
    );
    if needy.is_empty() && inputs.done.is_empty() && cut_off_workers(&file, inputs).is_empty() {
        nothing_to_recover(inputs)
    } else if !unnamed.is_empty() {
        without_work(inputs, unnamed)
    } else {
        on_controllers(needy, &staying, inputs, |inputs| {
            apply::plan(&Apply::default(), Purpose::Apply, inputs)
        })
    }
}

pub fn plan(scratch: &Path, inputs: Inputs) -> Plan {
    let (observed, plane) = (inputs.observed, &inputs.observed.control_plane);
    let has_own_etcd = observed
        .joined_controllers()
        .all(|(_, facts)| facts.has_etcd_data);
    let serves_restored = plane
        .health
        .values()
        .any(|health| health.api_ready && restored_at(health.revision).is_some());
    let unnamed = unnamed_losses(inputs);
    if inputs.done.has(Replan::Restored) || serves_restored || !has_own_etcd {
        finish(inputs)
    } else if plane.has_quorum() && observed.unfinished_restore().is_none() {
        nothing_to_recover(inputs)
    } else if !unnamed.is_empty() {
        without_work(inputs, unnamed)
    } else if inputs.done.has(Replan::Fenced) {
        restore_newest(scratch, inputs)
    } else {
        fence_survivors(inputs)
    }
}
