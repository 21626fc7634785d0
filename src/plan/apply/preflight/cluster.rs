//! Refusals and warnings that follow from the cluster taken as a whole.

use crate::config::HostName;
use crate::facts::{HostFacts, Observed};
use crate::k0s::Role;
use crate::k0s::config::{self as k0s_config, Database};
use crate::plan::apply::Draft;
use crate::plan::membership::Unlisted;
use crate::plan::{Action, HostPlan, Notes, Wave};
use crate::text::{count, some_of};

/// What is in the cluster and not in the file is reported, and never touched.
fn unlisted(draft: &Draft, notes: &mut Notes) {
    let Unlisted { nodes, members } = Unlisted::find(draft.inputs);
    if !nodes.is_empty() && !draft.inputs.observed.is_narrowed() {
        let number = count(nodes.len(), "node");
        notes.warn_all(format!(
            "the cluster has {number} that the config does not list: {}",
            some_of(nodes, 6)
        ));
    }
    for member in members {
        let named = format!("{} at {}", member.name, member.address());
        notes.warn_all(format!("etcd has a member that the config does not list: {named}. To remove it, list it with `reset: true`"));
    }
}

/// Changes that need a host that this run leaves out.
fn left_out(draft: &Draft, notes: &mut Notes) {
    let cluster = draft.inputs.cluster;
    let left_out: Vec<_> = draft
        .hosts
        .iter()
        .filter(|one| one.plan.skipped && !one.host.reset)
        .collect();
    let strands_workers = k0s_config::external_url(cluster.config()).is_none()
        && left_out.iter().any(|one| !one.host.role.is_controller());
    for one in draft
        .changed()
        .filter(|one| one.plan.action.is_disruptive())
    {
        let is_removed = one.plan.action == Action::Remove;
        if is_removed && one.host.role.is_controller() && strands_workers {
            notes.refuse(one.host, "workers may reach the API through it alone; leave none out, by --hosts or for maintenance, so that they are moved first");
        }
    }
}

fn is_in_cluster(plan: &HostPlan, observed: &Observed) -> bool {
    let Some(node) = &plan.node else { return false };
    observed.node(node).value().is_some() || observed.facts(plan.id).is_some_and(HostFacts::joined)
}

fn budget(draft: &Draft, notes: &mut Notes) {
    let plans = draft.hosts.iter().map(|one| &one.plan);
    let out = plans.filter(|plan| {
        !plan.role.is_controller()
            && plan.down
            && is_in_cluster(plan, draft.inputs.observed)
            && !plan.action.is_disruptive()
    });
    let out: Vec<&HostName> = out.map(|plan| &plan.name).collect();
    if out.len() >= draft.worker_budget
        && draft.in_wave(Wave::RollWorkers).any(|one| !one.plan.down)
    {
        notes.refuse_all(format!(
            "the budget of {} is used up by those that are unavailable already: {}. \
             Repair or remove them, or raise `spec.options.concurrency.workerDisruptionCount`",
            count(draft.worker_budget, "worker"),
            some_of(out, 6)
        ));
    }
}

fn storage(draft: &Draft, notes: &mut Notes) {
    let cluster = draft.inputs.cluster;
    let is_sqlite = Database::of(cluster.config(), Role::Controller) == Some(Database::Sqlite);
    if is_sqlite && cluster.controllers().filter(|host| !host.reset).count() > 1 {
        notes.refuse_all(
            "kine on SQLite serves one controller; use etcd, or give kine a shared `dataSource`",
        );
    }
}

/// Only the controllers may restart, as that is how etcd gets a larger quota.
fn full_etcd(draft: &Draft, notes: &mut Notes) {
    if !draft.inputs.observed.control_plane.is_full() {
        return;
    }
    let problem = "etcd has the alarm NOSPACE, and accepts no writes. Compact and defragment it, or raise its \
                   `quota-backend-bytes`; then run `etcdctl alarm disarm`";
    let writes = draft.changed().any(|one| {
        let only_restarts = one.host.role.is_controller() && one.plan.action == Action::Restart;
        one.plan.action.is_disruptive() && (!only_restarts || one.plan.drain)
    });
    if writes {
        notes.refuse_all(problem);
    } else {
        notes.warn_all(problem);
    }
}

pub(super) fn check(draft: &Draft, notes: &mut Notes) {
    unlisted(draft, notes);
    left_out(draft, notes);
    budget(draft, notes);
    storage(draft, notes);
    full_etcd(draft, notes);
}
