//! Whether each host is what the file takes it for: a machine of its own, in this cluster.

use std::collections::BTreeMap;

use crate::config::Host;

use crate::plan::clocks::Clocks;
use crate::plan::identity::{cluster_id, is_foreign, other_cluster};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Finding, Findings, Wave, restore};
use crate::text::some_of;

/// A problem with a host that is left alone is only a warning.
fn complaint(code: Code, work: &HostWork, problem: String) -> Finding {
    code.about(work.host, problem)
        .warning_unless(work.action.starts_k0s())
}

/// Refuses hosts of another cluster, and a second cluster beside one that exists or may.
fn one_cluster(scope: &Scope, findings: &mut Findings) {
    let cluster = scope.inputs.cluster;
    let observed = scope.inputs.observed;
    let backup = observed.local.archive.as_ref();
    let ours = cluster_id(observed).or_else(|| backup?.keys.cluster_id());
    let foreign = |host: &Host| match scope.diff.bootstrap {
        Some(_) => Code::OtherCluster
            .about(
                host,
                "it belongs to another cluster: its CA is not the backup's",
            )
            .with_fix("Give a backup of this host's cluster, or restore this one on other hosts"),
        None => other_cluster(host),
    };
    let is_interrupted = restore::check::interrupted(observed).is_some();
    for (id, facts) in observed.reached() {
        let is_half_joined = facts.has_ca_key && scope.diff.bootstrap != Some(id);
        if !facts.has_had_cluster() && !is_half_joined {
            continue;
        }
        match &ours {
            Some(ours) if is_foreign(ours, &cluster[id], facts) => {
                findings.add(foreign(&cluster[id]))
            }
            None if scope.diff.bootstrap.is_some() && !is_interrupted => {
                findings.add(Code::ClusterNotListed.about(
                    &cluster[id],
                    "it has joined a cluster, and no controller in the file has",
                ))
            }
            _ => {}
        }
    }
    if scope.diff.findings.lacks_host() {
        return;
    }
    if scope.diff.bootstrap.is_some() {
        for host in cluster
            .controllers()
            .filter(|host| observed.facts(host.id).is_none() && !host.is_lost)
        {
            findings.add(Code::ClusterNotListed.about(host, "no cluster is created while this controller, which may have one, cannot be reached"));
        }
    } else if ours.is_none() && scope.changed().any(|work| work.action == Action::Install) {
        findings.add(
            Code::NoCluster.about_cluster("there is no cluster for the selected hosts to join"),
        );
    }
}

/// One machine under two entries would be changed twice, or wiped for one while the other keeps it,
/// and a controller would count twice towards the quorum.
fn each_machine_once(scope: &Scope, findings: &mut Findings) {
    let mut machines: BTreeMap<[&str; 3], Vec<&HostWork>> = BTreeMap::new();
    for work in &scope.hosts {
        if let Some(facts) = work.facts {
            machines.entry(facts.identity()).or_default().push(work);
        }
    }
    let disturbs_controllers = scope
        .changed()
        .any(|work| work.host.role.is_controller() && work.action.is_disruptive());
    for mut entries in machines.into_values().filter(|entries| entries.len() > 1) {
        entries.sort_by_key(|work| work.host.id);
        let names = some_of(entries.iter().map(|work| &work.host.name), 6);
        let problem = format!("{names} are the same machine");
        let matters = entries.iter().any(|work| {
            work.action != Action::None || (work.host.role.is_controller() && disturbs_controllers)
        });
        findings.add(
            Code::SameMachine
                .about_cluster(problem)
                .warning_unless(matters),
        );
    }
}

/// An entry that could not be reached has no identity, and is recognised by its addresses.
fn no_kept_machine_wiped(scope: &Scope, findings: &mut Findings) {
    let observed = scope.inputs.observed;
    let entries = scope.inputs.cluster.hosts.iter();
    let unreached: Vec<&Host> = entries
        .filter(|host| !host.reset && observed.facts(host.id).is_none())
        .collect();
    for work in scope.changed().filter(|work| work.action == Action::Remove) {
        let Some(facts) = observed.facts(work.host.id) else {
            continue;
        };
        if let Some(kept) = unreached.iter().find(|kept| facts.is_addressed_by(kept)) {
            let problem = format!(
                "it has the address of {}, so the two may be the same machine",
                kept.name
            );
            findings.add(Code::SameMachine.about(work.host, problem));
        }
    }
}

/// Something that two machines must not have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unique<'a> {
    /// etcd names its members by it.
    ControllerName(&'a str),
    NodeName(&'a str),
    MachineId(&'a str),
}

fn no_clones(scope: &Scope, findings: &mut Findings) {
    let mut holders: BTreeMap<Unique, BTreeMap<[&str; 3], &HostWork>> = BTreeMap::new();
    for work in scope.hosts.iter().filter(|work| !work.host.reset) {
        let Some(facts) = scope.inputs.observed.facts(work.host.id) else {
            continue;
        };
        let mut keys = names_in_cluster(work);
        if !facts.machine_id.is_empty() {
            keys.push(Unique::MachineId(&facts.machine_id));
        }
        for key in keys {
            holders
                .entry(key)
                .or_default()
                .insert(facts.identity(), work);
        }
    }
    for (key, machines) in holders
        .into_iter()
        .filter(|(_, machines)| machines.len() > 1)
    {
        let problem = match key {
            Unique::ControllerName(name) => {
                format!("the host name {name} with another controller")
            }
            Unique::NodeName(name) => {
                format!("the node name {name} with another host")
            }
            Unique::MachineId(_) => "its machine ID with another host".to_owned(),
        };
        for work in machines.into_values() {
            findings.add(complaint(
                Code::SharedName,
                work,
                format!("it shares {problem}"),
            ));
        }
    }
}

/// The names of a host's Node, and of its etcd member and ControlNode.
fn names_in_cluster<'a>(work: &HostWork<'a>) -> Vec<Unique<'a>> {
    let mut names = Vec::from_iter(work.node_names().map(|name| Unique::NodeName(name)));
    if work.host.role.is_controller()
        && let Some(facts) = work.facts
    {
        names.push(Unique::ControllerName(&facts.hostname));
    }
    names
}

/// Whether a host with `reset: true` is still there when the new hosts join. One that is down goes first.
fn outlasts_joins(work: &HostWork) -> bool {
    let is_left_running = work.host.reset && work.is_skipped() && work.is_joined() && !work.down;
    work.wave() == Wave::Remove || is_left_running
}

/// A removal goes by name, so it would drain and delete what the new host has registered.
fn no_name_taken_over(scope: &Scope, findings: &mut Findings) {
    let mut leaving: BTreeMap<Unique, &Host> = BTreeMap::new();
    for work in scope.hosts.iter().filter(|work| outlasts_joins(work)) {
        for name in names_in_cluster(work) {
            leaving.insert(name, work.host);
        }
    }
    for work in scope
        .changed()
        .filter(|work| work.action == Action::Install)
    {
        let names = names_in_cluster(work);
        let taken = names.iter().find_map(|name| leaving.get_key_value(name));
        if let Some((Unique::NodeName(name) | Unique::ControllerName(name), old)) = taken {
            findings.add(
                Code::SharedName
                    .about(
                        work.host,
                        format!(
                            "it would join as {name} while {} still has that name",
                            old.name
                        ),
                    )
                    .with_fix(
                        "Give it another name, or remove the old host in an apply of its own first",
                    ),
            );
        }
    }
}

/// Only a host that k0s starts on is refused, and only if other hosts contradict it.
fn clocks_agree(scope: &Scope, findings: &mut Findings) {
    let clocks = Clocks::of(scope.inputs.observed);
    findings.extend(clocks.operators_skew());
    for work in &scope.hosts {
        let skew = work.facts.and_then(|facts| clocks.skew(work.host, facts));
        let matters = work.action.starts_k0s() && clocks.hosts > 1;
        findings.extend(skew.map(|finding| finding.warning_unless(matters)));
    }
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    one_cluster(scope, &mut findings);
    each_machine_once(scope, &mut findings);
    no_kept_machine_wiped(scope, &mut findings);
    no_clones(scope, &mut findings);
    no_name_taken_over(scope, &mut findings);
    clocks_agree(scope, &mut findings);
    findings
}
