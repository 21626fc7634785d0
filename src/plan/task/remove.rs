//! The steps that take a host out of the cluster. Each can be repeated, and what is left to do shows
//! the next time the host is observed.

use std::collections::BTreeSet;

use super::{gate, hooks, safeguards};
use crate::config::HookPoint;
use crate::facts::Member;
use crate::k8s::resources::NodeName;
use crate::plan::decisions::Decisions;
use crate::plan::policy::quorum::Disruption;
use crate::plan::scope::HostWork;
use crate::plan::{
    Code, HostTask, Inputs, MoveBackups, Rollback, Shortfall, Step, drain, membership,
};

/// Hands the host's backups to a controller that stays. Each gets the name of the host that it
/// comes from, so that it replaces none.
fn move_backups(inputs: Inputs, work: &HostWork) -> Option<MoveBackups> {
    let from = work.facts?.hostname.replace('/', "-");
    let backups = inputs.observed.backups_on(work.host.id);
    let archives = Vec::from_iter(backups.map(|path| {
        (
            path.clone(),
            path.replace(".tar.gz", &format!(".from-{from}.tar.gz")),
        )
    }));
    let (to, facts) = inputs.cluster.serving_controllers().find_map(|host| {
        let facts = inputs.observed.facts(host.id)?;
        (facts.joined() || inputs.works_on(host.id)).then_some((host.id, facts))
    })?;
    (!archives.is_empty()).then(|| MoveBackups {
        to,
        paths: facts.paths.clone(),
        archives,
    })
}

fn move_pods(decided: &Decisions, work: &HostWork) -> Vec<Step> {
    if !decided.drains.drains(work) {
        return Vec::new();
    }
    let losses = [Code::DeleteVolumes, Code::StrandData, Code::StrandPods];
    let may_strand = losses
        .iter()
        .any(|code| decided.inputs.consents.contains(code));
    let shortfall = if may_strand {
        Shortfall::FailsIfScheduled
    } else {
        Shortfall::Fails
    };
    let mut steps = drain::task::steps(decided.inputs, &decided.drains, work);
    steps.extend(safeguards::await_workloads(decided, work, shortfall));
    steps.extend(drain::task::await_detach(
        decided.inputs,
        &decided.drains,
        work,
    ));
    steps
}

/// Deletes autopilot's record of a controller. That is named after the Node, or else the host, as
/// etcd's member is.
fn delete_control_node(inputs: Inputs, work: &HostWork, member: Option<&Member>) -> Vec<Step> {
    let hostname = work
        .facts
        .map(|facts| &facts.hostname)
        .or(member.map(|member| &member.name));
    let names: BTreeSet<NodeName> = work
        .node
        .cloned()
        .into_iter()
        .chain(hostname.map(|name| NodeName::new(name)))
        .collect();
    let is_taken_over = |name: &NodeName| {
        let mut controllers = inputs.observed.joined_controllers();
        controllers
            .any(|(id, facts)| !inputs.cluster[id].reset && NodeName::new(&facts.hostname) == *name)
    };
    // A member that never started has no name.
    let names = names
        .into_iter()
        .filter(|name| !name.is_empty() && !is_taken_over(name));
    names.map(Step::DeleteControlNode).collect()
}

pub fn task(decided: &Decisions, work: &HostWork) -> HostTask {
    let (inputs, host) = (decided.inputs, work.host);
    let member = membership::member_of(host, inputs.observed);
    let mut steps = Vec::from_iter(safeguards::checks(inputs, work));
    steps.extend(move_pods(decided, work));
    let mut wipe = work.wipe.cloned();
    if let Some(wipe) = &mut wipe {
        if let Some(backups) = move_backups(inputs, work) {
            wipe.files
                .extend(backups.archives.iter().map(|(here, _)| here.clone()));
            steps.push(Step::MoveBackups(backups));
        }
        steps.extend(hooks::step(host, HookPoint::BeforeReset));
    }
    if host.role.is_controller() {
        let votes = member.is_some() || !decided.diff.topology.has_etcd;
        let disruption = if votes {
            Disruption::RemoveVoter
        } else {
            Disruption::RemoveNonVoter
        };
        steps = gate::around(decided.diff, steps, disruption);
    }
    steps.extend(member.map(|member| Step::LeaveEtcd {
        member: member.id.clone(),
    }));
    steps.extend(wipe.map(Step::Reset));
    // After the kubelet has stopped, or it would register again.
    steps.extend(work.node.cloned().map(Step::DeleteNode));
    if host.role.is_controller() {
        steps.extend(delete_control_node(inputs, work, member));
    }
    let owes_hook = work
        .facts
        .is_some_and(|facts| facts.owed_hooks.contains(&HookPoint::AfterReset));
    if owes_hook || work.wipe.is_some_and(|wipe| wipe.owes_hook) {
        steps.push(hooks::owed_step(host, HookPoint::AfterReset));
    }
    HostTask::of_action(host.id, work.action, steps, Rollback::Nothing)
}
