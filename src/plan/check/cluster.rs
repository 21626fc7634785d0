//! Refusals and warnings that follow from the cluster taken as a whole.

use crate::config::HostName;
use crate::facts::{ControlPlane, Member};
use crate::k0s::config as k0s_config;
use crate::plan::membership::Unlisted;
use crate::plan::scope::Scope;
use crate::plan::{Action, Code, Finding, Findings, Wave};
use crate::text::{count, some_of};

/// What is in the cluster and not in the file is reported, and never touched.
fn unlisted(scope: &Scope, findings: &mut Findings) {
    let Unlisted { nodes, members } = Unlisted::find(scope.inputs);
    if !nodes.is_empty() && !scope.inputs.is_narrowed() {
        let number = count(nodes.len(), "node");
        findings.add(Code::UnlistedNodes.about_cluster(format!(
            "the cluster has {number} that the config does not list: {}",
            some_of(nodes, 6)
        )));
    }
    findings.extend(members.into_iter().map(unlisted_member));
}

pub fn unlisted_member(member: &Member) -> Finding {
    let named = format!("{} at {}", member.name, member.address());
    let problem = format!("etcd has a member that the config does not list: {named}");
    Code::UnlistedMember.about_cluster(problem).into_warning()
}

/// Changes that need a host that this run leaves out.
fn left_out(scope: &Scope, findings: &mut Findings) {
    let cluster = scope.inputs.cluster;
    let left_out: Vec<_> = scope
        .hosts_where(|work| work.is_skipped() && !work.host.reset)
        .collect();
    let strands_workers = k0s_config::external_url(cluster.config()).is_none()
        && left_out.iter().any(|work| !work.host.role.is_controller());
    for work in scope.changed().filter(|work| work.action.is_disruptive()) {
        let is_removed = work.action == Action::Remove;
        if is_removed && work.host.role.is_controller() && strands_workers {
            findings.add(
                Code::WorkersLeftOut.about(work.host, "workers may reach the API through it alone"),
            );
        }
    }
}

fn budget(scope: &Scope, findings: &mut Findings) {
    let workers = scope.hosts_where(|work| !work.host.role.is_controller() && work.node.is_some());
    let in_cluster = workers.filter(|work| work.live_node.is_some() || work.is_joined());
    let out = in_cluster.filter(|work| work.down && !work.action.is_disruptive());
    let out: Vec<&HostName> = out.map(|work| &work.host.name).collect();
    if out.len() >= scope.worker_budget() && scope.in_wave(Wave::RollWorkers).any(|work| !work.down)
    {
        findings.add(Code::WorkerBudgetSpent.about_cluster(format!(
            "the budget of {} is used up by those that are unavailable already: {}",
            count(scope.worker_budget(), "worker"),
            some_of(out, 6)
        )));
    }
}

pub fn no_space(plane: &ControlPlane) -> Option<Finding> {
    let problem = "etcd has the alarm NOSPACE, and accepts no writes";
    plane
        .is_full()
        .then(|| Code::EtcdFull.about_cluster(problem))
}

/// Only the controllers may restart, as that is how etcd gets a larger quota.
fn full_etcd(scope: &Scope, findings: &mut Findings) {
    let Some(finding) = no_space(&scope.inputs.observed.control_plane) else {
        return;
    };
    let writes = scope.changed().any(|work| {
        let only_restarts = work.host.role.is_controller() && work.action == Action::Restart;
        work.action.is_disruptive() && (!only_restarts || work.needs_drain)
    });
    findings.add(finding.warning_unless(writes));
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    unlisted(scope, &mut findings);
    left_out(scope, &mut findings);
    budget(scope, &mut findings);

    full_etcd(scope, &mut findings);
    findings
}
