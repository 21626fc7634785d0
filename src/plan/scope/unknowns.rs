//! What becomes of the hosts' work when the Nodes, the pods or etcd's members could not be read.
//! Only the work that needs them is left out, and the plan says which.

use super::{HostWork, Scope, Turn};
use crate::facts::{Cause, Known};
use crate::plan::{Action, Code, Finding, ReasonKind};

/// Blocks the hosts for which `is_blocked` holds. `why` follows "left as it is".
fn block<'a>(scope: Scope<'a>, why: &str, is_blocked: impl Fn(&HostWork) -> bool) -> Scope<'a> {
    let mut findings = scope.findings;
    let mut hosts = Vec::new();
    for work in scope.hosts {
        if is_blocked(&work) {
            findings.add(Code::HostBlocked.about(work.host, format!("left as it is, {why}")));
            hosts.push(work.blocked());
        } else {
            hosts.push(work);
        }
    }
    Scope {
        hosts,
        findings,
        ..scope
    }
}

fn with_finding(scope: Scope, finding: Finding) -> Scope {
    let findings = scope.findings.into_iter().chain([finding]).collect();
    Scope { findings, ..scope }
}

/// Whether the file removes the host. With the cluster unknown, one that is dead or wiped has no
/// action, though it may be in the cluster still.
fn is_to_leave(work: &HostWork) -> bool {
    work.host.reset && !work.is_skipped()
}

/// A controller that is wiped while it is a member would count against the quorum for good.
fn without_members(scope: Scope) -> Scope {
    let plane = &scope.inputs.observed.control_plane;
    if !scope.diff.topology.has_etcd || plane.members.is_some() {
        return scope;
    }
    block(scope, "since etcd's members cannot be listed", |work| {
        work.host.role.is_controller() && is_to_leave(work)
    })
}

fn without_api(scope: Scope) -> Scope {
    let creates = scope
        .changed()
        .any(|work| scope.diff.bootstrap == Some(work.host.id));
    let disrupts = scope.changed().any(|work| work.action.is_disruptive());
    if scope.recovers_quorum_first() {
        let message = "the API is down, so apply starts the controllers first, and plans the rest once they answer";
        with_finding(scope, Code::ApiDown.about_cluster(message).into_warning())
    } else if !creates && disrupts && !scope.diff.findings.lacks_host() {
        let message = "the Kubernetes API does not answer: no controller is ready. Hosts are not added, \
                       drained or removed without it";
        with_finding(scope, Code::ApiDown.about_cluster(message))
    } else if !creates && scope.inputs.observed.nodes.cause().is_some() {
        block(
            scope,
            "since the Kubernetes API does not answer",
            is_to_leave,
        )
    } else {
        scope
    }
}

fn without_nodes_or_pods(scope: Scope) -> Scope {
    let observed = scope.inputs.observed;
    match (&observed.nodes, &observed.workloads) {
        (Known::Unknown(cause), _) => {
            let message = format!(
                "the Nodes cannot be listed, so their labels and taints are not compared: {cause}"
            );
            let scope = with_finding(scope, Code::NodesUnknown.about_cluster(message));
            block(
                scope,
                &format!("since the Nodes cannot be listed: {cause}"),
                |work| {
                    work.host.role.runs_pods() && (work.action.is_disruptive() || is_to_leave(work))
                },
            )
        }
        (_, Known::Unknown(cause)) if *cause != Cause::NotAsked => {
            let why = format!("since its pods and volumes cannot be listed: {cause}");
            block(scope, &why, |work| {
                work.needs_drain || work.wipe.is_some() || work.new_name().is_some()
            })
        }
        _ => scope,
    }
}

/// Blocks the work that would do harm without the work that is blocked already.
fn without_dependants(scope: Scope) -> Scope {
    let mut blocked = scope.hosts.iter().filter(|work| work.turn == Turn::Blocked);
    let lacks_new_host = blocked
        .clone()
        .any(|work| work.diff.action == Action::Install);
    // Once the controllers serve a new profile, a kubelet without a stamp is taken to have it.
    let keeps_old_profile = blocked.any(|work| work.diff.has_reason(ReasonKind::Profile));
    let scope = block(scope, "until the new hosts can join", |work| {
        lacks_new_host && work.action == Action::Remove
    });
    let scope = block(
        scope,
        "until the workers can take the new profile",
        |work| keeps_old_profile && work.action.restarts() && work.host.role.is_controller(),
    );
    Scope {
        stores_settings: scope.stores_settings && !keeps_old_profile,
        ..scope
    }
}

pub fn without_blocked_work(due: Scope) -> Scope {
    without_dependants(if due.inputs.observed.control_plane.has_ready_api() {
        without_nodes_or_pods(without_members(due))
    } else {
        without_api(due)
    })
}
