//! `uncordon`: the end of a hold, once the host is healthy and passes the pod check.

use super::common;
use crate::k8s::hold::Hold;
use crate::k8s::marks;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::safeguards::{self, OldPods};
use crate::plan::{
    Action, Apply, Code, Finding, Findings, HealthCheck, HostTask, Inputs, Phase, PhaseName, Plan,
    Rollback, Step,
};

/// Why a node that is not held stays cordoned, if it does.
fn other_cordon(work: &HostWork) -> Option<Finding> {
    let node = work.live_node.filter(|node| node.spec.unschedulable)?;
    let (problem, fix) = if marks::has_own_cordon(node) {
        (
            "an unfinished run has cordoned it",
            "Run that command again, or `muster apply`",
        )
    } else {
        (
            "its cordon is someone else's",
            "Lift it with `kubectl uncordon`, or leave the host out",
        )
    };
    Some(Code::CannotHold.about(work.host, problem).with_fix(fix))
}

fn check(scope: &Scope) -> Findings {
    let (inputs, mut findings) = (scope.inputs, Findings::default());
    for work in scope.hosts_where(|work| !work.is_skipped()) {
        if work.action == Action::None {
            if inputs.is_narrowed() {
                findings.extend(other_cordon(work));
            }
        } else if work.host.maintenance {
            let finding = Code::CannotHold.about(work.host, "it has `maintenance: true`");
            findings.add(finding.with_fix("Take that key out of the file first"));
        } else if let Some(cause) = inputs.observed.hosts[&work.host.id].cause() {
            findings.add(Code::HostUnreachable.about(work.host, cause.to_string()));
        }
    }
    findings
}

fn task(inputs: Inputs, work: &HostWork) -> Option<HostTask> {
    let (node, facts) = (work.node?, work.facts?);
    let mut health = HealthCheck::of_observed(facts, inputs.options());
    if let Some(node) = &mut health.node {
        node.ready = true;
    }
    let mut steps = vec![Step::AwaitRecovery(health)];
    if inputs.options().pod_check {
        steps.push(Step::RestoreBaseline {
            node: node.clone(),
            boot: facts.boot.clone(),
        });
        steps.push(safeguards::await_pods(
            inputs,
            work,
            node,
            OldPods::MustReturn,
        ));
    }
    steps.push(Step::LiftHold { node: node.clone() });
    Some(HostTask::of_action(
        work.host.id,
        work.action,
        steps,
        Rollback::Nothing,
    ))
}

pub fn plan(inputs: Inputs) -> Plan {
    let request = Apply::default();
    let diff = Diff::of(&request, Purpose::Apply, inputs);
    let scope = common::scope(&diff, |work| match work.live_node.and_then(Hold::of) {
        Some(_) => Action::Uncordon,
        None => Action::None,
    });
    let findings = check(&scope);
    let decided = common::decide(scope, findings);
    let tasks = decided
        .scope
        .changed()
        .filter_map(|work| task(inputs, work));
    let phase = Phase::in_parallel(PhaseName::Uncordon, inputs.cluster, tasks.collect());
    common::plan(&decided, [phase])
}
