//! What becomes of the hosts' work when the Nodes, the pods or etcd's members could not be read.
//! Only the work that needs them is left out, and the plan says which.

use super::{Draft, HostDraft};
use crate::config::HostId;
use crate::facts::{Cause, Known};
use crate::plan::{Action, Code, Findings, HostPlan, ReasonKind};

fn block(draft: &mut HostDraft, why: String, findings: &mut Findings) {
    findings.add(Code::HostBlocked.about(draft.host, why));
    let old = std::mem::replace(&mut draft.plan, HostPlan::unchanged(draft.host));
    draft.plan.skipped = true;
    draft.plan.blocked = Some(old.action);
    draft.plan.node = old.node;
    draft.plan.zone = old.zone;
    draft.plan.down = old.down;
    draft.target = None;
    draft.wipe = None;
}

/// With the cluster unknown, a host that is dead or wiped has no action, though it may be in it still.
fn is_to_leave(one: &HostDraft) -> bool {
    one.host.reset && !one.plan.skipped
}

fn without_api(draft: &mut Draft) {
    let creates = draft
        .changed()
        .any(|one| draft.bootstrap == Some(one.host.id));
    if draft.recovers_quorum_first() {
        draft.findings.add(Code::ApiDown.about_cluster("the API is down, so apply starts the controllers first, and plans the rest once they answer").into_warning());
    } else if !creates
        && !draft.findings.lacks_host()
        && draft.changed().any(|one| one.plan.action.is_disruptive())
    {
        draft.findings.add(Code::ApiDown.about_cluster(
            "the Kubernetes API does not answer: no controller is ready. Hosts are not added, drained or \
             removed without it",
        ));
    } else if !creates && draft.inputs.observed.nodes.cause().is_some() {
        for one in draft.hosts.iter_mut().filter(|one| is_to_leave(one)) {
            let why = "left as it is, since the Kubernetes API does not answer";
            block(one, why.to_owned(), &mut draft.findings);
        }
    }
}

fn without_nodes(draft: &mut Draft, cause: &Cause) {
    draft.findings.add(Code::NodesUnknown.about_cluster(format!(
        "the Nodes cannot be listed, so their labels and taints are not compared: {cause}"
    )));
    for one in &mut draft.hosts {
        let is_due = one.plan.action.is_disruptive() || is_to_leave(one);
        if is_due && one.host.role.runs_pods() {
            block(
                one,
                format!("left as it is, since the Nodes cannot be listed: {cause}"),
                &mut draft.findings,
            );
        }
    }
}

fn without_workloads(draft: &mut Draft, cause: &Cause) {
    for one in draft
        .hosts
        .iter_mut()
        .filter(|one| one.plan.drain || one.wipe.is_some())
    {
        block(
            one,
            format!("left as it is, since its pods and volumes cannot be listed: {cause}"),
            &mut draft.findings,
        );
    }
}

/// A controller that is wiped while it is a member would count against the quorum for good.
fn without_members(draft: &mut Draft) {
    for one in &mut draft.hosts {
        if one.host.role.is_controller() && is_to_leave(one) {
            block(
                one,
                "left as it is, since etcd's members cannot be listed".to_owned(),
                &mut draft.findings,
            );
        }
    }
}

/// Blocks the work that would do harm without the work that is blocked already.
fn block_dependants(draft: &mut Draft, due_for_profile: &[HostId]) {
    let lacks_new_host = draft
        .hosts
        .iter()
        .any(|one| one.plan.blocked == Some(Action::Install));
    // Once the controllers serve a new profile, a kubelet without a stamp is taken to have it.
    let keeps_old_profile = draft
        .hosts
        .iter()
        .any(|one| one.plan.blocked.is_some() && due_for_profile.contains(&one.host.id));
    if let Some(edit) = &mut draft.dynamic {
        edit.is_stored &= !keeps_old_profile;
    }
    for one in &mut draft.hosts {
        let why = match one.plan.action {
            Action::Remove if lacks_new_host => "the new hosts can join",
            action if action.restarts() && one.host.role.is_controller() && keeps_old_profile => {
                "the workers can take the new profile"
            }
            _ => continue,
        };
        block(
            one,
            format!("left as it is, until {why}"),
            &mut draft.findings,
        );
    }
}

pub(super) fn account_for(draft: &mut Draft) {
    let observed = draft.inputs.observed;
    let due_for_profile: Vec<HostId> = draft
        .changed()
        .filter(|one| one.plan.has_reason(ReasonKind::Profile))
        .map(|one| one.host.id)
        .collect();
    let plane = &observed.control_plane;
    if draft.topology.has_etcd && plane.has_ready_api() && plane.members.is_none() {
        without_members(draft);
    }

    if !plane.has_ready_api() {
        without_api(draft);
    } else if let Known::Unknown(cause) = &observed.nodes {
        without_nodes(draft, cause);
    } else if let Known::Unknown(cause) = &observed.workloads
        && *cause != Cause::NotAsked
    {
        without_workloads(draft, cause);
    }
    block_dependants(draft, &due_for_profile);
}
