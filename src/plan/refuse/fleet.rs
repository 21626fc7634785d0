//! Refusals and warnings that follow from the hosts taken together.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Cluster, Host};
use crate::k0s::config as k0s_config;
use crate::observe::{Facts, Survey};
use crate::plan::{Action, Cause, HostPlan, Plan, Stage, removal};
use crate::text::{count, some_of};

/// Beyond this, a certificate made on one host may not yet be valid on another.
const MAX_SKEW_SECONDS: i64 = 30;

/// Refuses hosts of another cluster, and a second cluster beside one that exists or may.
fn identity(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    let members: Vec<(&Host, &Facts)> = survey
        .seen()
        .filter(|(_, facts)| facts.joined())
        .map(|(i, facts)| (&cluster.hosts[i], facts))
        .collect();
    let ids: Vec<_> = members
        .iter()
        .filter(|(_, facts)| facts.is_controller())
        .filter_map(|(_, facts)| facts.cluster_id())
        .collect();
    let ours = ids
        .iter()
        .rev()
        .max_by_key(|id| ids.iter().filter(|other| other == id).count());
    let half_joined = survey
        .seen()
        .filter(|(i, facts)| facts.has_ca_key && !facts.joined() && plan.founder != Some(*i));
    for (host, facts) in members
        .iter()
        .copied()
        .chain(half_joined.map(|(i, facts)| (&cluster.hosts[i], facts)))
    {
        match (ours, facts.cluster_id()) {
            (Some(ours), Some(own)) if own != *ours => {
                plan.notes.refuse(
                    host,
                    "it belongs to another cluster: its CA is not the controllers'. Take it out of that cluster first",
                );
            }
            (None, _) if plan.founder.is_some() => {
                let way = "List a controller of that cluster, or start over with `muster rebuild`, with --restore-from if there is a backup";
                plan.notes.refuse(
                    host,
                    format!("it has joined a cluster, and no controller in the file has. {way}"),
                );
            }
            _ => {}
        }
    }
    let unseen: Vec<&Host> = cluster
        .hosts
        .iter()
        .enumerate()
        .filter(|(i, host)| host.role.is_controller() && survey.facts(*i).is_none())
        .map(|(_, host)| host)
        .collect();
    if plan.founder.is_some() && !plan.notes.unreached {
        unseen.iter().for_each(|host| {
            plan.notes
                .refuse(host, "no cluster is founded while this controller, which may have one, cannot be reached")
        });
    }
    if ours.is_none()
        && plan.founder.is_none()
        && plan.changed().any(|host| host.action == Action::Install)
        && !plan.notes.unreached
    {
        plan.notes.refusals.add(
            None,
            "there is no cluster for the selected hosts to join; select a controller too",
        );
    }
}

fn duplicates(cluster: &Cluster, survey: &Survey, plan: &Plan) -> Vec<(usize, String)> {
    let mut holders: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for host in plan
        .hosts
        .iter()
        .filter(|host| !cluster.hosts[host.index].reset)
    {
        let Some(facts) = survey.facts(host.index) else {
            continue;
        };
        let etcd_name = host.role.is_controller().then(|| {
            format!(
                "the host name {} with another controller; give each its own",
                facts.hostname
            )
        });
        let node = host
            .node
            .as_ref()
            .map(|node| format!("the node name {node} with another host; set `hostname`"));
        let machine = (!facts.machine_id.is_empty()).then(|| {
            "its machine ID with another host; renew /etc/machine-id, or list the host once"
                .to_owned()
        });
        let keys = [etcd_name, node]
            .into_iter()
            .flatten()
            .chain(machine.map(|text| format!("{text}\n{}", facts.machine_id)));
        keys.for_each(|key| holders.entry(key).or_default().push(host.index));
    }
    let shared = holders.into_iter().filter(|(_, hosts)| hosts.len() > 1);
    shared
        .flat_map(|(key, hosts)| {
            hosts.into_iter().map(move |i| {
                (
                    i,
                    format!("it shares {}", key.lines().next().unwrap_or_default()),
                )
            })
        })
        .collect()
}

/// Refuses to wipe a machine that another entry keeps.
fn aliases(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    for (i, facts) in survey
        .seen()
        .filter(|(i, _)| cluster.hosts[*i].reset && survey.selected[*i])
    {
        for (j, kept) in cluster
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| !host.reset)
        {
            let is_same = match survey.facts(j) {
                Some(other) => facts.is_same_machine(other),
                None => facts.has_address(kept.address()),
            };
            if is_same {
                let problem = format!(
                    "it is the same machine as {}; list each machine once",
                    kept.name
                );
                plan.notes
                    .refusals
                    .add(Some(&cluster.hosts[i].name), problem);
            }
        }
    }
}

fn skewed(survey: &Survey) -> Vec<(usize, String)> {
    let mut offsets: Vec<i64> = survey.seen().map(|(_, facts)| facts.clock_offset).collect();
    offsets.sort_unstable();
    let median = offsets.get(offsets.len() / 2).copied().unwrap_or_default();
    let off = survey
        .seen()
        .map(|(i, facts)| (i, (facts.clock_offset - median).abs()))
        .filter(|(_, off)| *off > MAX_SKEW_SECONDS);
    off.map(|(i, off)| {
        (
            i,
            format!("its clock is {off}s off the other hosts'; turn on time synchronisation"),
        )
    })
    .collect()
}

/// What is in the cluster and not in the file. It is reported, and never touched.
fn strangers(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    let ours: BTreeSet<&str> = plan
        .hosts
        .iter()
        .filter_map(|host| host.node.as_deref())
        .collect();
    let nodes: Vec<&String> = survey
        .api
        .iter()
        .flat_map(|api| api.nodes.keys())
        .filter(|name| !ours.contains(name.as_str()))
        .collect();
    if !nodes.is_empty() && survey.selected.iter().all(|selected| *selected) {
        plan.notes.warn_all(format!(
            "the cluster has {} that the file lacks: {}",
            count(nodes.len(), "node"),
            some_of(nodes, 6)
        ));
    }
    let controllers = cluster
        .hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| host.role.is_controller());
    let known: Vec<String> = controllers
        .filter_map(|(i, host)| removal::find_member(host, i, survey))
        .collect();
    for member in survey
        .control_plane
        .members
        .iter()
        .flatten()
        .filter(|member| !known.contains(&member.id))
    {
        let (name, address) = (&member.name, member.address());
        plan.notes.warn_all(format!(
            "etcd has a member that the file lacks: {name} at {address}. To remove it, list it with `reset: true`"
        ));
    }
}

/// Changes that muster can write, and k0s would not pick up.
fn ineffective(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    if let Some(live) = survey
        .api
        .as_ref()
        .ok()
        .and_then(|api| api.cluster_config.as_ref())
        .map(k0s_config::settings)
    {
        let shared = |path: &str| {
            ![
                "spec.api",
                "spec.storage",
                "spec.installConfig",
                "spec.network.serviceCIDR",
                "spec.network.controlPlaneLoadBalancing",
                "spec.network.clusterDomain",
            ]
            .iter()
            .any(|own| path.starts_with(own))
        };
        let settings = k0s_config::settings(cluster.config());
        let differing = settings.iter().filter(|(path, value)| {
            shared(path)
                && live.get(*path).map_or(
                    !matches!(value.as_str(), "" | "0" | "false" | "[]"),
                    |live| live != *value,
                )
        });
        let differing: Vec<&String> = differing.map(|(path, _)| path).collect();
        if !differing.is_empty() {
            let paths = some_of(differing, 4);
            plan.notes.warn_all(format!("the cluster's dynamic configuration differs from the file in {paths}, and wins; change it with `muster config edit`"));
        }
    }
    let left_out = || {
        plan.hosts
            .iter()
            .filter(|host| host.skipped && !cluster.hosts[host.index].reset)
    };
    let served: Vec<_> = left_out()
        .filter_map(|host| survey.facts(host.index)?.k0s_config())
        .collect();
    let strands_workers = k0s_config::external_url(cluster.config()).is_none()
        && left_out().any(|host| !host.role.is_controller());
    for host in plan.hosts.iter().filter(|host| host.action.is_disruptive()) {
        let entry = &cluster.hosts[host.index];
        let profile = |config| {
            k0s_config::worker_profile(config, entry.flags.text("profile").unwrap_or("default"))
        };
        let is_outdated = cluster.k0s_config.is_some()
            && !cluster.dynamic_config
            && served
                .iter()
                .any(|config| profile(config) != profile(cluster.config()));
        if host.action != Action::Remove && !host.role.is_controller() && is_outdated {
            plan.notes.refuse(
                entry,
                "the controllers still serve its old worker profile; select them too",
            );
        } else if host.action == Action::Remove && host.role.is_controller() && strands_workers {
            plan.notes.refuse(
                entry,
                "workers may reach the API through it alone; select them too, so that they are moved first",
            );
        }
    }
    let gets_profile = |host: &&HostPlan| host.has_cause(Cause::Profile);
    let rolled = plan.in_stage(Stage::RollControllers);
    let early: Vec<usize> = rolled
        .iter()
        .copied()
        .filter(gets_profile)
        .filter(|_| rolled.len() > 1)
        .map(|host| host.index)
        .collect();
    for i in early {
        let way = "run `muster restart --hosts controller+worker` afterwards";
        plan.notes.warn(
            &cluster.hosts[i],
            format!(
                "it may restart before the other controllers serve the new worker profile; {way}"
            ),
        );
    }
}

fn needs_api(survey: &Survey, plan: &mut Plan) {
    let Err(error) = &survey.api else { return };
    let comes_back = plan.changed().any(|host| {
        host.role.is_controller() && (host.action.restarts() || plan.founder == Some(host.index))
    });
    if comes_back && plan.founder.is_none() {
        plan.notes
            .warn_all("the API is down, so apply starts the controllers first, and plans the rest once they answer");
    }
    if !comes_back
        && plan.changed().any(|host| host.action.is_disruptive())
        && !plan.notes.unreached
    {
        plan.notes.refusals.add(None, format!("{error}. Hosts are not added, drained or removed without it; `muster restart --hosts controller` may bring it back"));
    }
}

fn budget(plan: &mut Plan) {
    let is_out = |host: &&HostPlan| {
        !host.role.is_controller()
            && host.down
            && host.node.is_some()
            && !host.action.is_disruptive()
    };
    let out: Vec<&str> = plan
        .hosts
        .iter()
        .filter(is_out)
        .map(|host| host.name.as_str())
        .collect();
    if out.len() >= plan.worker_budget
        && plan
            .in_stage(Stage::RollWorkers)
            .iter()
            .any(|host| !host.down)
    {
        let way = "Mend or remove them, or raise `spec.options.concurrency.workerDisruptionCount`";
        let message = format!(
            "the budget of {} is used up by those that are unavailable already: {}. {way}",
            count(plan.worker_budget, "worker"),
            some_of(out, 6)
        );
        plan.notes.refusals.add(None, message);
    }
}

pub fn fleet(cluster: &Cluster, survey: &Survey, plan: &mut Plan) {
    identity(cluster, survey, plan);
    aliases(cluster, survey, plan);
    for (i, problem) in duplicates(cluster, survey, plan)
        .into_iter()
        .chain(skewed(survey))
    {
        let is_disturbed =
            plan.hosts[i].action.is_disruptive() && plan.hosts[i].action != Action::Remove;
        if is_disturbed {
            plan.notes.refuse(&cluster.hosts[i], problem)
        } else {
            plan.notes.warn(&cluster.hosts[i], problem)
        }
    }
    strangers(cluster, survey, plan);
    ineffective(cluster, survey, plan);
    needs_api(survey, plan);
    budget(plan);
    let controllers = cluster
        .hosts
        .iter()
        .filter(|host| host.role.is_controller() && !host.reset)
        .count();
    let sqlite = k0s_config::text(cluster.config(), "/spec/storage/kine/dataSource")
        .is_none_or(|source| source.starts_with("sqlite:"));
    if controllers > 1
        && sqlite
        && k0s_config::text(cluster.config(), "/spec/storage/type") == Some("kine")
    {
        plan.notes.refusals.add(
            None,
            "kine on SQLite serves one controller; use etcd, or give kine a shared `dataSource`",
        );
    }
}
