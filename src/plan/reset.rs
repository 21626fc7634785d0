//! `reset`, and the first half of `rebuild`: taking k0s off every host in the file.

use std::collections::{BTreeMap, BTreeSet};

use super::membership::Unlisted;
use super::{
    Action, HostTask, Inputs, Need, Notes, Phase, PhaseName, Plan, Reason, ReasonKind, Schedule,
    Step, Wipe, hooks,
};
use crate::config::{HookPoint, Host, HostId};
use crate::facts::{HostFacts, Known};
use crate::text::{count, some_of};

/// What is deleted from each machine that has anything of k0s.
pub(super) fn wipes(
    inputs: Inputs,
    keep: impl Fn(&Host, &HostFacts) -> Vec<String>,
    notes: &mut Notes,
) -> BTreeMap<HostId, Wipe> {
    let mut wipes = BTreeMap::new();
    let mut machines = BTreeSet::new();
    for (id, known) in &inputs.observed.hosts {
        let host = &inputs.cluster[*id];
        match known {
            _ if host.maintenance => notes.refuse(
                host,
                "it has `maintenance: true`, and a reset needs every host in the file",
            ),
            Known::Unknown(cause) => notes.refuse(
                host,
                format!("{cause}. A reset needs every host in the file"),
            ),
            Known::Is(facts) if facts.is_installed() && machines.insert(facts.identity()) => {
                match Wipe::of(host, facts, &keep(host, facts)) {
                    Ok(mut wipe) => {
                        wipe.kills_api_server = facts.is_controller();
                        wipes.insert(*id, wipe);
                    }
                    Err(problem) => notes.refuse(host, problem.to_string()),
                }
            }
            Known::Is(_) | Known::Absent => {}
        }
    }
    wipes
}

/// Names the parts of the cluster that the file lacks, which are left without the rest.
pub(super) fn name_stranded(inputs: Inputs, notes: &mut Notes) {
    let unlisted = Unlisted::find(inputs);
    for member in unlisted.members {
        notes.warn_all(format!(
            "the controller {} at {} is not in the config. It is not reset, and is stranded without the etcd members that are",
            member.name,
            member.address()
        ));
    }
    if !unlisted.nodes.is_empty() {
        notes.warn_all(format!(
            "the config does not list {} of the cluster, which are not reset, and are stranded without its controllers: {}",
            count(unlisted.nodes.len(), "node"),
            some_of(unlisted.nodes, 12)
        ));
    }
    if let Some(cause) = inputs.observed.nodes.cause() {
        notes.warn_all(format!(
            "it is not known whether the cluster has hosts that the config does not list: {cause}"
        ));
    }
}

/// Lists each host's reset, and warns of a path to keep that is most likely a typing mistake.
pub(super) fn summarise(
    inputs: Inputs,
    keep: &[String],
    wipes: &BTreeMap<HostId, Wipe>,
    plan: &mut Plan,
) {
    let mut unasked = Vec::new();
    let mut missing: BTreeSet<&String> = keep.iter().collect();
    for (id, wipe) in wipes {
        let mut reset = wipe.summary(&inputs.cluster[*id]);
        match inputs.observed.survivors.get(id) {
            Some(Known::Is(found)) => {
                missing.retain(|path| !found.contains(path));
                let backups = found.iter().filter(|path| !wipe.keeps(path));
                reset.keeps.extend(backups.cloned());
            }
            Some(Known::Unknown(_) | Known::Absent) => missing.clear(),
            None => unasked.push(*id),
        }
        plan.resets.push(reset);
    }
    if !unasked.is_empty() {
        plan.needs.push(Need::Survivors {
            hosts: unasked,
            keep: keep.to_vec(),
        });
    } else if !wipes.is_empty() {
        for path in missing {
            plan.notes.warn_all(format!(
                "--keep {path} keeps nothing, as no host has that path"
            ));
        }
    }
}

/// `reset.after` on the hosts that are reset now, and on those that still owe it.
fn after_hooks(inputs: Inputs, wipes: &BTreeMap<HostId, Wipe>) -> Option<Phase> {
    let mut tasks = Vec::new();
    for (id, facts) in inputs.observed.reached() {
        if wipes.get(&id).is_some_and(|wipe| wipe.owes_hook)
            || facts.owed_hooks.contains(&HookPoint::AfterReset)
        {
            tasks.push(HostTask::new(
                id,
                vec![hooks::owed_step(&inputs.cluster[id], HookPoint::AfterReset)],
            ));
        }
    }
    Phase::on_hosts(
        PhaseName::Hooks,
        Schedule::Parallel {
            limit: inputs.cluster.options.limit,
        },
        tasks,
    )
}

/// Workers go first: one that outlived the controllers would stand in the way of a new cluster.
pub(super) fn phases(
    inputs: Inputs,
    wipes: &BTreeMap<HostId, Wipe>,
    action: Option<Action>,
) -> Vec<Phase> {
    let cluster = inputs.cluster;
    let tasks = wipes.iter().map(|(id, wipe)| HostTask {
        action,
        ..HostTask::new(*id, vec![Step::Reset(wipe.clone())])
    });
    let (controllers, workers) = tasks.partition(|task| cluster[task.host].role.is_controller());
    let parallel = Schedule::Parallel {
        limit: cluster.options.limit,
    };
    let phases = [
        hooks::phase(
            cluster,
            HookPoint::BeforeReset,
            wipes.keys().map(|id| &cluster[*id]),
        ),
        Phase::on_hosts(PhaseName::Reset, parallel.clone(), workers),
        Phase::on_hosts(PhaseName::Reset, parallel, controllers),
        after_hooks(inputs, wipes),
    ];
    phases.into_iter().flatten().collect()
}

pub(super) fn plan(keep: &[String], inputs: Inputs) -> Plan {
    let mut plan = Plan::empty(inputs.cluster);
    let wipes = wipes(inputs, |_, _| keep.to_vec(), &mut plan.notes);
    for host in &mut plan.hosts {
        let entry = &inputs.cluster[host.id];
        if wipes.contains_key(&host.id) {
            host.action = Action::Remove;
            host.reasons
                .push(Reason::new(ReasonKind::Request, "a reset was asked for"));
        } else if let Some(facts) = inputs.observed.facts(host.id)
            && facts.owed_hooks.contains(&HookPoint::AfterReset)
        {
            host.action = Action::Write;
            host.reasons = hooks::owed_reasons(entry, facts);
        }
    }
    summarise(inputs, keep, &wipes, &mut plan);
    name_stranded(inputs, &mut plan.notes);
    plan.phases = phases(inputs, &wipes, Some(Action::Remove));
    plan
}
