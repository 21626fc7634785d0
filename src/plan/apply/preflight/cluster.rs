//! Refusals and warnings that follow from the cluster taken as a whole.

use crate::config::HostName;
use crate::facts::{HostFacts, Observed};
use crate::k0s::config as k0s_config;
use crate::plan::apply::Draft;
use crate::plan::membership::Unlisted;
use crate::plan::{Action, Code, Findings, HostPlan, Wave};
use crate::text::{count, some_of};

/// What is in the cluster and not in the file is reported, and never touched.
fn unlisted(draft: &Draft, findings: &mut Findings) {
    let Unlisted { nodes, members } = Unlisted::find(draft.inputs);
    if !nodes.is_empty() && !draft.inputs.observed.is_narrowed() {
        let number = count(nodes.len(), "node");
        findings.add(Code::UnlistedNodes.about_cluster(format!(
            "the cluster has {number} that the config does not list: {}",
            some_of(nodes, 6)
        )));
    }
    for member in members {
        let named = format!("{} at {}", member.name, member.address());
        findings.add(
            Code::UnlistedMember
                .about_cluster(format!(
                    "etcd has a member that the config does not list: {named}"
                ))
                .into_warning(),
        );
    }
}

/// Changes that need a host that this run leaves out.
fn left_out(draft: &Draft, findings: &mut Findings) {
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
            findings.add(
                Code::WorkersLeftOut.about(one.host, "workers may reach the API through it alone"),
            );
        }
    }
}

fn is_in_cluster(plan: &HostPlan, observed: &Observed) -> bool {
    let Some(node) = &plan.node else { return false };
    observed.node(node).value().is_some() || observed.facts(plan.id).is_some_and(HostFacts::joined)
}

fn budget(draft: &Draft, findings: &mut Findings) {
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
        findings.add(Code::WorkerBudgetSpent.about_cluster(format!(
            "the budget of {} is used up by those that are unavailable already: {}",
            count(draft.worker_budget, "worker"),
            some_of(out, 6)
        )));
    }
}

/// Only the controllers may restart, as that is how etcd gets a larger quota.
fn full_etcd(draft: &Draft, findings: &mut Findings) {
    if !draft.inputs.observed.control_plane.is_full() {
        return;
    }
    let finding = Code::EtcdFull.about_cluster("etcd has the alarm NOSPACE, and accepts no writes");
    let writes = draft.changed().any(|one| {
        let only_restarts = one.host.role.is_controller() && one.plan.action == Action::Restart;
        one.plan.action.is_disruptive() && (!only_restarts || one.plan.drain)
    });
    findings.add(finding.warning_unless(writes));
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) {
    unlisted(draft, findings);
    left_out(draft, findings);
    budget(draft, findings);

    full_etcd(draft, findings);
}
