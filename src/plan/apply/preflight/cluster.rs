//! Refusals and warnings that follow from the cluster taken as a whole.

use serde_json::Value;

use crate::facts::{HostFacts, Known, Observed};
use crate::k0s::config as k0s_config;
use crate::plan::apply::Draft;
use crate::plan::apply::strangers::Strangers;
use crate::plan::{Action, HostPlan, Notes, ReasonKind, Wave};
use crate::text::{count, some_of};

/// The parts of k0s.yaml that each controller keeps for itself under a dynamic configuration.
const NOT_DYNAMIC: [&str; 6] = [
    "spec.api",
    "spec.storage",
    "spec.installConfig",
    "spec.network.serviceCIDR",
    "spec.network.controlPlaneLoadBalancing",
    "spec.network.clusterDomain",
];

/// What is in the cluster and not in the file is reported, and never touched.
fn strangers(draft: &Draft, notes: &mut Notes) {
    let Strangers { nodes, members } = Strangers::find(draft.inputs);
    if !nodes.is_empty() && !draft.inputs.observed.is_narrowed() {
        let number = count(nodes.len(), "node");
        notes.warn_all(format!(
            "the cluster has {number} that the file lacks: {}",
            some_of(nodes, 6)
        ));
    }
    for member in members {
        let stranger = format!("{} at {}", member.name, member.address());
        notes.warn_all(format!("etcd has a member that the file lacks: {stranger}. To remove it, list it with `reset: true`"));
    }
}

/// The file's settings that the configuration in the API overrules.
fn overruled(file: &Value, live: &Value) -> Vec<String> {
    let live = k0s_config::settings(live);
    let mut settings = k0s_config::settings(file);
    settings.retain(|path, _| !NOT_DYNAMIC.iter().any(|own| path.starts_with(own)));
    settings.retain(|path, value| match live.get(path) {
        Some(live) => live != value,
        // The API leaves out what is empty.
        None => !matches!(value.as_str(), "" | "0" | "false" | "[]"),
    });
    settings.into_keys().collect()
}

fn dynamic_config(draft: &Draft, notes: &mut Notes) {
    let observed = draft.inputs.observed;
    match &observed.cluster_config {
        Known::Is(live) => {
            let paths = overruled(draft.inputs.cluster.config(), live);
            if !paths.is_empty() {
                notes.warn_all(format!(
                    "the cluster's dynamic configuration differs from the file in {}, and wins; \
                     change it with `muster config edit`",
                    some_of(paths, 4)
                ));
            }
        }
        Known::Unknown(cause) if observed.control_plane.has_ready_api() => {
            notes.warn_all(format!(
                "the dynamic configuration is not compared with the file: {cause}"
            ));
        }
        Known::Unknown(_) | Known::Absent => {}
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
    let mut served: Vec<Value> = Vec::new();
    if cluster.k0s_config.is_some() && !cluster.dynamic_config {
        served.extend(
            left_out
                .iter()
                .filter_map(|one| draft.inputs.observed.facts(one.host.id)?.k0s_config()),
        );
    }
    let strands_workers = k0s_config::external_url(cluster.config()).is_none()
        && left_out.iter().any(|one| !one.host.role.is_controller());
    for one in draft
        .changed()
        .filter(|one| one.plan.action.is_disruptive())
    {
        let name = one.host.flags.text("profile").unwrap_or("default");
        let profile = k0s_config::worker_profile(cluster.config(), name);
        let is_outdated = served
            .iter()
            .any(|config| k0s_config::worker_profile(config, name) != profile);
        let is_removed = one.plan.action == Action::Remove;
        if !is_removed && !one.host.role.is_controller() && is_outdated {
            notes.refuse(
                one.host,
                "the controllers still serve its old worker profile; select them too",
            );
        } else if is_removed && one.host.role.is_controller() && strands_workers {
            notes.refuse(one.host, "workers may reach the API through it alone; select them too, so that they are moved first");
        }
    }
}

fn early_profile(draft: &Draft, notes: &mut Notes) {
    if draft.in_wave(Wave::RollControllers).count() < 2 {
        return;
    }
    for one in draft
        .in_wave(Wave::RollControllers)
        .filter(|one| one.plan.has_reason(ReasonKind::Profile))
    {
        notes.warn(
            one.host,
            "it may restart before the other controllers serve the new worker profile; \
             run `muster restart --hosts controller+worker` afterwards",
        );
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
    let out: Vec<&str> = out.map(|plan| plan.name.as_str()).collect();
    if out.len() >= draft.worker_budget
        && draft.in_wave(Wave::RollWorkers).any(|one| !one.plan.down)
    {
        notes.refuse_all(format!(
            "the budget of {} is used up by those that are unavailable already: {}. \
             Mend or remove them, or raise `spec.options.concurrency.workerDisruptionCount`",
            count(draft.worker_budget, "worker"),
            some_of(out, 6)
        ));
    }
}

fn storage(draft: &Draft, notes: &mut Notes) {
    let cluster = draft.inputs.cluster;
    let is_kine = k0s_config::text(cluster.config(), "/spec/storage/type") == Some("kine");
    let source = k0s_config::text(cluster.config(), "/spec/storage/kine/dataSource");
    let is_sqlite = is_kine && source.is_none_or(|source| source.starts_with("sqlite:"));
    if is_sqlite && cluster.controllers().filter(|host| !host.reset).count() > 1 {
        notes.refuse_all(
            "kine on SQLite serves one controller; use etcd, or give kine a shared `dataSource`",
        );
    }
}

fn backups(draft: &Draft, notes: &mut Notes) {
    if draft.request.restore.is_some() && draft.bootstrap.is_none() && !notes.unreached {
        notes.refuse_all("--restore-from fills a new cluster, and this one exists; `muster rebuild --restore-from` replaces it");
    }
    if draft.wants_backup() && draft.backup_before_upgrade().is_none() {
        notes.warn_all(
            "no backup is taken before the upgrade: k0s needs a ready controller for that, \
             and cannot back up an external etcd",
        );
    }
}

pub(super) fn check(draft: &Draft, notes: &mut Notes) {
    strangers(draft, notes);
    dynamic_config(draft, notes);
    left_out(draft, notes);
    early_profile(draft, notes);
    budget(draft, notes);
    storage(draft, notes);
    backups(draft, notes);
}
