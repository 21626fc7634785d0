//! `reset`, and the first half of `rebuild`: taking k0s off every host in the file.

pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use super::membership::Unlisted;
use super::task::hooks;
use super::{
    Action, Code, Findings, HostPlan, HostReset, HostTask, Inputs, Need, Phase, PhaseName, Plan,
    Reason, ReasonKind, Step, Wave, Wipe, identity,
};
use crate::config::{HookPoint, Host, HostId};
use crate::facts::{HostFacts, Known};
use crate::k0s::config::Database;
use crate::text::{count, some_of};

/// Whether a reset deletes its data. A database on other hosts outlives one, with its Secrets.
fn has_own_database(inputs: Inputs, host: &Host, facts: &HostFacts) -> bool {
    Database::of(inputs.cluster.config(), host.role).is_some() && facts.database().is_some()
}

/// What is deleted from each machine that has anything of k0s.
pub fn wipes(
    inputs: Inputs,
    keep: impl Fn(&Host, &HostFacts) -> Vec<String>,
    findings: &mut Findings,
) -> BTreeMap<HostId, Wipe> {
    identity::check_before_reset(inputs, findings);
    let mut wipes = BTreeMap::new();
    let mut machines = BTreeSet::new();
    for (id, known) in &inputs.observed.hosts {
        let host = &inputs.cluster[*id];
        match known {
            _ if host.maintenance => findings.add(Code::HostInMaintenance.about(
                host,
                "it has `maintenance: true`, and a reset needs every host in the file",
            )),
            Known::Unknown(cause) => findings.add(Code::HostUnreachable.about(
                host,
                format!("{cause}. A reset needs every host in the file"),
            )),
            Known::Is(facts) if facts.is_installed() && machines.insert(facts.identity()) => {
                let mut kept = keep(host, facts);
                if !has_own_database(inputs, host, facts) {
                    kept.extend(facts.secrets_key_path());
                }
                match Wipe::of(host, facts, &kept) {
                    Ok(mut wipe) => {
                        wipe.kills_api_server = facts.is_controller();
                        wipes.insert(*id, wipe);
                    }
                    Err(problem) => findings.add(Code::UnsafeWipe.about(host, problem.to_string())),
                }
            }
            Known::Is(_) | Known::Absent => {}
        }
    }
    wipes
}

/// Names the parts of the cluster that the file lacks, which are left without the rest.
pub fn name_stranded(inputs: Inputs, findings: &mut Findings) {
    let unlisted = Unlisted::find(inputs);
    for member in unlisted.members {
        let problem = format!(
            "the controller {} at {} is not in the config. It is not reset, and may lose its quorum with those that are",
            member.name,
            member.address()
        );
        let has_quorum = inputs.observed.control_plane.has_ready_api();
        findings.add(
            Code::UnlistedMember
                .about_cluster(problem)
                .warning_unless(has_quorum),
        );
    }
    if !unlisted.nodes.is_empty() {
        findings.add(Code::StrandNodes.about_cluster(format!(
            "the config does not list {} of the cluster, which would be stranded without its controllers: {}",
            count(unlisted.nodes.len(), "node"),
            some_of(unlisted.nodes, 12)
        )));
    }
    if let Some(cause) = inputs.observed.nodes.cause() {
        findings.add(Code::NodesUnknown.about_cluster(format!(
            "it is not known whether the cluster has hosts that the config does not list: {cause}"
        )).into_warning());
    }
}

/// Asks every host which of the paths to keep it has, and what else a reset may have to spare.
fn ask_for_survivors(
    inputs: Inputs,
    keep: &[String],
    wipes: &BTreeMap<HostId, Wipe>,
) -> Option<Need> {
    let listings = wipes
        .values()
        .map(|wipe| format!("{}/", wipe.paths.data_dir));
    let paths: BTreeSet<String> = keep.iter().cloned().chain(listings).collect();
    let hosts = inputs.observed.reached().map(|(id, _)| id);
    Need::survivors(inputs.observed, hosts, paths)
}

/// Refuses a path to keep that no host has. It is most likely mistyped, and the right one would go.
fn check_kept_paths(inputs: Inputs, keep: &[String], findings: &mut Findings) {
    let answers = &inputs.observed.survivors;
    for path in keep {
        if !answers
            .values()
            .filter_map(Known::value)
            .any(|found| found.contains(path))
        {
            findings.add(Code::KeepPathMissing.about_cluster(format!(
                "--keep {path} keeps nothing, as no host has that path"
            )));
        }
    }
    for (id, answer) in answers {
        if let Some(cause) = answer.cause() {
            findings.add(Code::HostUnreachable.about(&inputs.cluster[*id], cause.to_string()));
        }
    }
}

/// Checks the paths to keep, or asks the hosts about them.
pub fn check_survivors(
    inputs: Inputs,
    keep: &[String],
    wipes: &BTreeMap<HostId, Wipe>,
    findings: &mut Findings,
) -> Option<Need> {
    if wipes.is_empty() {
        return None;
    }
    let need = ask_for_survivors(inputs, keep, wipes);
    if need.is_none() {
        check_kept_paths(inputs, keep, findings);
    }
    need
}

/// Each host's reset, for the operator to confirm.
pub fn summaries(inputs: Inputs, wipes: &BTreeMap<HostId, Wipe>) -> Vec<HostReset> {
    let mut resets = Vec::new();
    for (id, wipe) in wipes {
        let mut reset = wipe.summary(&inputs.cluster[*id]);
        reset.keeps.extend(inputs.observed.backups_on(*id).cloned());
        resets.push(reset);
    }
    resets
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
    Phase::in_parallel(PhaseName::Hooks, inputs.cluster, tasks)
}

/// Workers go first: one that outlived the controllers would stand in the way of a new cluster.
pub fn phases(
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

    let phases = [
        hooks::phase(
            cluster,
            HookPoint::BeforeReset,
            wipes.keys().map(|id| &cluster[*id]),
        ),
        Phase::in_parallel(PhaseName::Reset, cluster, workers),
        Phase::in_parallel(PhaseName::Reset, cluster, controllers),
        after_hooks(inputs, wipes),
    ];
    phases.into_iter().flatten().collect()
}

fn host_plan(host: &Host, inputs: Inputs, wipes: &BTreeMap<HostId, Wipe>) -> HostPlan {
    let (action, wave, reasons) = match inputs.observed.facts(host.id) {
        _ if wipes.contains_key(&host.id) => {
            let reason = Reason::new(ReasonKind::Request, "a reset was asked for");
            (Action::Remove, Wave::Remove, vec![reason])
        }
        Some(facts) if facts.owed_hooks.contains(&HookPoint::AfterReset) => {
            (Action::Write, Wave::Write, hooks::owed_reasons(host, facts))
        }
        _ => return HostPlan::unchanged(host),
    };
    HostPlan {
        action,
        wave,
        reasons,
        ..HostPlan::unchanged(host)
    }
}

pub fn plan(keep: &[String], inputs: Inputs) -> Plan {
    let mut findings = Findings::default();
    let mut wipes = wipes(inputs, |_, _| keep.to_vec(), &mut findings);
    let mut needs = Vec::from_iter(volumes::spare_in_reset(inputs, &mut wipes, &mut findings));
    needs.extend(check_survivors(inputs, keep, &wipes, &mut findings));
    name_stranded(inputs, &mut findings);
    let hosts = inputs.cluster.hosts.iter();
    Plan {
        hosts: hosts.map(|host| host_plan(host, inputs, &wipes)).collect(),
        resets: summaries(inputs, &wipes),
        phases: phases(inputs, &wipes, Some(Action::Remove)),
        findings,
        needs,
        ..Plan::empty(inputs.cluster)
    }
}
