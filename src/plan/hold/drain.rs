//! `drain`: the drain of a reboot, behind the same gates, after which the node is held.

use super::common;
use crate::config::HostName;
use crate::k8s::hold::{Hold, Holder};
use crate::plan::decisions::Decisions;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::policy::quorum::{Disruption, Verdict};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::{gate, safeguards};
use crate::plan::{
    Action, Apply, Code, Findings, HostTask, Inputs, Phase, PhaseName, Plan, Rollback, Schedule,
    Shortfall, Step, drain,
};
use crate::text::{count, some_of};

/// Whether it is out of service already, or may be switched off at any moment.
fn is_out(work: &HostWork) -> bool {
    work.live_node
        .is_some_and(|node| work.down || Hold::of(node).is_some())
}

fn is_taken_out(work: &HostWork) -> bool {
    work.action == Action::Drain && !is_out(work)
}

/// Held workers stay away, so all of them count against the budget at once.
fn check_budget(scope: &Scope, findings: &mut Findings) {
    let workers = scope.hosts_where(|work| !work.host.role.is_controller());
    let away = Vec::from_iter(workers.filter(|work| is_out(work) || is_taken_out(work)));
    let budget = scope.worker_budget();
    if away.len() > budget && away.iter().any(|work| is_taken_out(work)) {
        let names: Vec<&HostName> = away.iter().map(|work| &work.host.name).collect();
        let problem = format!(
            "{} would be out of service at once, and the budget is {}",
            some_of(names, 6),
            count(budget, "worker")
        );
        let fix = "Drain fewer, uncordon or repair the others, or give --max-unavailable";
        findings.add(Code::WorkerBudgetSpent.about_cluster(problem).with_fix(fix));
    }
}

/// A held controller is taken to be switched off. Returns the outage, if that stops the API.
fn check_quorum(scope: &Scope, findings: &mut Findings) -> Option<String> {
    let mut quorum = scope.quorum();
    let controllers = || scope.hosts_where(|work| work.host.role.is_controller());
    for work in controllers().filter(|work| work.live_node.and_then(Hold::of).is_some()) {
        quorum.assume_gone(work.host.id);
    }
    let mut outage = None;
    for work in controllers().filter(|work| is_taken_out(work)) {
        match quorum.verdict(work.host.id, Disruption::Restart) {
            Verdict::Safe => {}
            Verdict::Outage(why) => outage = Some(why),
            Verdict::Unsafe(why) => {
                findings.add(
                    Code::QuorumAtRisk.about(work.host, format!("it cannot be spared now: {why}")),
                );
            }
        }
        quorum.assume_gone(work.host.id);
    }
    outage
}

fn check_hosts(scope: &Scope, findings: &mut Findings) {
    if scope.inputs.observed.nodes.value().is_none() {
        return;
    }
    for work in scope.hosts_where(|work| !work.is_skipped()) {
        if work.action == Action::None {
            findings.add(Code::CannotHold.about(work.host, "it has no Node to drain"));
        } else if !work.needs_drain {
            let note = "it is down, and cannot stop its pods, so it is only cordoned";
            findings.add(Code::NotDrained.about(work.host, note));
        }
    }
}

fn task(decided: &Decisions, work: &HostWork, holder: &Holder) -> Option<HostTask> {
    let (inputs, drains, node) = (decided.inputs, &decided.drains, work.node?);
    let mut steps = Vec::from_iter(safeguards::checks(inputs, work));
    steps.extend(drain::task::steps(inputs, drains, work));
    // A pod that only this node can take waits for the uncordon.
    steps.extend(safeguards::await_workloads(
        decided,
        work,
        Shortfall::FailsIfScheduled,
    ));
    steps.extend(drain::task::await_detach(inputs, drains, work));
    if work.host.role.is_controller() && is_taken_out(work) {
        steps = gate::around(decided.diff, steps, Disruption::Restart);
    }
    if work.needs_drain {
        steps.push(Step::TakeBaseline {
            node: node.clone(),
            reboots: false,
        });
    }
    steps.push(Step::Hold {
        node: node.clone(),
        holder: holder.clone(),
        boot: work.facts.map(|facts| facts.boot.clone()),
    });
    Some(HostTask::of_action(
        work.host.id,
        work.action,
        steps,
        Rollback::Nothing,
    ))
}

pub fn plan(holder: &Holder, inputs: Inputs) -> Plan {
    let request = Apply::default();
    let diff = Diff::of(&request, Purpose::Apply, inputs);
    let scope = common::scope(&diff, |work| match work.live_node {
        Some(_) => Action::Drain,
        None => Action::None,
    });
    let mut findings = Findings::default();
    check_hosts(&scope, &mut findings);
    check_budget(&scope, &mut findings);
    let outage = check_quorum(&scope, &mut findings);
    let decided = common::decide(scope, findings);
    let tasks = decided
        .scope
        .changed()
        .filter_map(|work| task(&decided, work, holder));
    let phases = [
        drain::task::taint_pending(&decided.scope, &decided.drains),
        Phase::on_hosts(PhaseName::Drain, Schedule::OneAtATime, tasks.collect()),
    ];
    Plan {
        outage,
        ..common::plan(&decided, phases)
    }
}
