//! Whether each host is what the file takes it for: a machine of its own, in this cluster.

use std::collections::BTreeMap;

use crate::config::Host;

use crate::facts::{HostFacts, Observed};
use crate::plan::apply::{Draft, HostDraft};
use crate::plan::identity::cluster_id;
use crate::plan::{Action, Notes, Wave};
use crate::text::some_of;

/// Beyond this, a certificate made on one host may not yet be valid on another.
const MAX_SKEW_SECONDS: i64 = 30;

/// A problem with a host that is left alone is only a warning.
fn complain(draft: &HostDraft, problem: impl Into<String>, notes: &mut Notes) {
    if draft.plan.action.starts_k0s() {
        notes.refuse(draft.host, problem);
    } else {
        notes.warn(draft.host, problem);
    }
}

/// Refuses hosts of another cluster, and a second cluster beside one that exists or may.
fn one_cluster(draft: &Draft, notes: &mut Notes) {
    let cluster = draft.inputs.cluster;
    let observed = draft.inputs.observed;
    let backup = observed.local.archive.as_ref();
    let ours = cluster_id(observed).or(backup.map(|archive| archive.cluster_id.clone()));
    let owner = if draft.bootstrap.is_some() {
        "backup's"
    } else {
        "controllers'"
    };
    for (id, facts) in observed.reached() {
        let is_half_joined = facts.has_ca_key && draft.bootstrap != Some(id);
        if !facts.joined() && !is_half_joined {
            continue;
        }
        match (&ours, facts.cluster_id()) {
            (Some(ours), Some(own)) if own != *ours => notes.refuse(
                &cluster[id],
                format!("it belongs to another cluster: its CA is not the {owner}. Remove it from that cluster first"),
            ),
            (None, _) if draft.bootstrap.is_some() => notes.refuse(
                &cluster[id],
                "it has joined a cluster, and no controller in the file has. List a controller of that \
                 cluster, bring them back with `muster apply --restore-from`, or start over with `muster rebuild`",
            ),
            _ => {}
        }
    }
    if notes.unreached {
        return;
    }
    if draft.bootstrap.is_some() {
        for host in cluster
            .controllers()
            .filter(|host| observed.facts(host.id).is_none())
        {
            notes.refuse(host, "no cluster is created while this controller, which may have one, cannot be reached");
        }
    } else if ours.is_none()
        && draft
            .changed()
            .any(|one| one.plan.action == Action::Install)
    {
        notes.refuse_all(
            "there is no cluster for the selected hosts to join; select a controller too",
        );
    }
}

/// One machine under two entries would be changed twice, or wiped for one while the other keeps it,
/// and a controller would count twice towards the quorum.
fn each_machine_once(draft: &Draft, notes: &mut Notes) {
    let observed = draft.inputs.observed;
    let mut machines: BTreeMap<[&str; 3], Vec<&HostDraft>> = BTreeMap::new();
    for one in &draft.hosts {
        if let Some(facts) = observed.facts(one.host.id) {
            machines.entry(facts.identity()).or_default().push(one);
        }
    }
    let disturbs_controllers = draft
        .changed()
        .any(|one| one.host.role.is_controller() && one.plan.action.is_disruptive());
    for entries in machines.into_values().filter(|entries| entries.len() > 1) {
        let names = some_of(entries.iter().map(|one| &one.host.name), 6);
        let problem = format!("{names} are the same machine; list each machine once");
        let matters = entries.iter().any(|one| {
            one.plan.action != Action::None
                || (one.host.role.is_controller() && disturbs_controllers)
        });
        if matters {
            notes.refuse_all(problem)
        } else {
            notes.warn_all(problem)
        }
    }
}

/// An entry that could not be reached has no identity, and is recognised by its addresses.
fn no_kept_machine_wiped(draft: &Draft, notes: &mut Notes) {
    let observed = draft.inputs.observed;
    let entries = draft.inputs.cluster.hosts.iter();
    let unreached: Vec<&Host> = entries
        .filter(|host| !host.reset && observed.facts(host.id).is_none())
        .collect();
    for one in draft
        .changed()
        .filter(|one| one.plan.action == Action::Remove)
    {
        let Some(facts) = observed.facts(one.host.id) else {
            continue;
        };
        if let Some(kept) = unreached.iter().find(|kept| facts.is_addressed_by(kept)) {
            let problem = format!(
                "it has the address of {}, so the two may be the same machine",
                kept.name
            );
            notes.refuse(one.host, format!("{problem}; list each machine once"));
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

fn no_clones(draft: &Draft, notes: &mut Notes) {
    let mut holders: BTreeMap<Unique, BTreeMap<[&str; 3], &HostDraft>> = BTreeMap::new();
    for one in draft.hosts.iter().filter(|one| !one.host.reset) {
        let Some(facts) = draft.inputs.observed.facts(one.host.id) else {
            continue;
        };
        let mut keys = names_in_cluster(one, draft.inputs.observed);
        if !facts.machine_id.is_empty() {
            keys.push(Unique::MachineId(&facts.machine_id));
        }
        for key in keys {
            holders
                .entry(key)
                .or_default()
                .insert(facts.identity(), one);
        }
    }
    for (key, machines) in holders
        .into_iter()
        .filter(|(_, machines)| machines.len() > 1)
    {
        let problem = match key {
            Unique::ControllerName(name) => {
                format!("the host name {name} with another controller; give each its own")
            }
            Unique::NodeName(name) => {
                format!("the node name {name} with another host; set `hostname`")
            }
            Unique::MachineId(_) => {
                "its machine ID with another host; renew /etc/machine-id".to_owned()
            }
        };
        for one in machines.into_values() {
            complain(one, format!("it shares {problem}"), notes);
        }
    }
}

/// The names of a host's Node, and of its etcd member and ControlNode.
fn names_in_cluster<'a>(one: &'a HostDraft, observed: &'a Observed) -> Vec<Unique<'a>> {
    let mut names = Vec::from_iter(one.plan.node.as_deref().map(Unique::NodeName));
    if one.host.role.is_controller()
        && let Some(facts) = observed.facts(one.host.id)
    {
        names.push(Unique::ControllerName(&facts.hostname));
    }
    names
}

/// Whether a host with `reset: true` is still there when the new hosts join. One that is down goes first.
fn outlasts_joins(one: &HostDraft, observed: &Observed) -> bool {
    let is_joined = observed.facts(one.host.id).is_some_and(HostFacts::joined);
    let is_left_running = one.host.reset && one.plan.skipped && is_joined && !one.plan.down;
    one.plan.wave() == Wave::Remove || is_left_running
}

/// A removal goes by name, so it would drain and delete what the new host has registered.
fn no_name_taken_over(draft: &Draft, notes: &mut Notes) {
    let observed = draft.inputs.observed;
    let mut leaving: BTreeMap<Unique, &Host> = BTreeMap::new();
    for one in draft
        .hosts
        .iter()
        .filter(|one| outlasts_joins(one, observed))
    {
        for name in names_in_cluster(one, observed) {
            leaving.insert(name, one.host);
        }
    }
    for one in draft
        .changed()
        .filter(|one| one.plan.action == Action::Install)
    {
        let names = names_in_cluster(one, observed);
        let taken = names.iter().find_map(|name| leaving.get_key_value(name));
        if let Some((Unique::NodeName(name) | Unique::ControllerName(name), old)) = taken {
            notes.refuse(
                one.host,
                format!(
                    "it would join as {name} while {} still has that name. Give it another name, or \
                     remove the old host in an apply of its own first",
                    old.name
                ),
            );
        }
    }
}

fn clocks_agree(draft: &Draft, notes: &mut Notes) {
    let observed = draft.inputs.observed;
    let mut offsets: Vec<i64> = observed
        .reached()
        .map(|(_, facts)| facts.clock_offset)
        .collect();
    offsets.sort_unstable();
    let median = offsets.get(offsets.len() / 2).copied().unwrap_or_default();
    for one in &draft.hosts {
        let off = observed
            .facts(one.host.id)
            .map_or(0, |facts| (facts.clock_offset - median).abs());
        if off > MAX_SKEW_SECONDS {
            complain(
                one,
                format!("its clock is {off}s off the other hosts'; turn on time synchronisation"),
                notes,
            );
        }
    }
}

pub(super) fn check(draft: &Draft, notes: &mut Notes) {
    one_cluster(draft, notes);
    each_machine_once(draft, notes);
    no_kept_machine_wiped(draft, notes);
    no_clones(draft, notes);
    no_name_taken_over(draft, notes);
    clocks_agree(draft, notes);
}
