//! The round that ends the transactions which an earlier run left open.

use crate::facts::{Cause, HostFacts};
use crate::plan::decisions::Decisions;
use crate::plan::policy::quorum::Disruption;
use crate::plan::scope::HostWork;
use crate::plan::task::{gate, hooks, leadership, safeguards};
use crate::plan::{
    Cleanup, Code, Finding, HealthCheck, HostTask, Impact, Inputs, Phase, PhaseName, Recovery,
    Replan, RollbackSteps, Round, Step, drain, network_pods,
};

/// The rest of the proof that the earlier run was going through, and the way back if that fails.
fn resumed_proof(
    decided: &Decisions,
    work: &HostWork,
    facts: &HostFacts,
    is_in_service: bool,
) -> (Vec<Step>, RollbackSteps) {
    let (inputs, scope) = (decided.inputs, &decided.scope);
    if !inputs.observed.control_plane.has_ready_api() {
        return Default::default();
    }
    let node = work.live_node.and(work.node);
    let mut proof = Vec::new();
    if facts.owes_lead {
        proof.extend(leadership::as_it_runs(scope, work).map(Step::Lead));
    }
    if inputs.options().pod_check && !is_in_service {
        proof.extend(node.map(|node| {
            safeguards::await_pods(
                inputs,
                &work.drained_in_full(),
                node,
                safeguards::OldPods::MustReturn,
            )
        }));
    }
    let trial = safeguards::resumed_trial(inputs, work, facts);
    if trial.is_empty() && !is_in_service {
        return (proof, RollbackSteps::default());
    }
    proof.push(Step::Disarm);
    if !network_pods::task::is_unproven(work) {
        proof.extend(node.map(|node| Step::Uncordon { node: node.clone() }));
    }
    proof.extend(hooks::owed_steps(work.host, facts, &[]));
    proof.extend(trial);

    // The next round lifts the cordon, and runs the hook that is owed.
    let mut before = Vec::new();
    if inputs.observed.workloads.value().is_some()
        && let Some(node) = node
    {
        before.extend(drain::task::cordon_and_drain(
            inputs,
            &decided.drains,
            &work.drained_in_full(),
            node,
        ));
    }
    before.extend(hooks::before_restart(work.host));
    if work.host.role.is_controller() {
        before = gate::around(decided.diff, before, Disruption::Restart);
    }
    let before_if_down = gate::if_down(decided.diff, work.host);
    (
        proof,
        RollbackSteps {
            before,
            before_if_down,
            ..RollbackSteps::default()
        },
    )
}

fn task(decided: &Decisions, work: &HostWork) -> Option<HostTask> {
    let (facts, options) = (work.facts?, decided.inputs.options());
    let open = facts.open_transaction.clone()?;
    // Without the API a worker can be neither judged nor drained, and no timer is waiting.
    let has_api = decided.inputs.observed.control_plane.has_ready_api();
    if open.disarmed && !work.host.role.is_controller() && !has_api {
        return None;
    }
    let mut health = HealthCheck::of_observed(facts, options);
    let mut task = HostTask::new(work.host.id, Vec::new());
    let recovery = if !open.restarted {
        Recovery::RollBack
    } else if !facts.timer_armed && !open.disarmed {
        Recovery::Keep(health)
    } else {
        if let Some(node) = &mut health.node {
            node.ready = options.wait;
        }
        let (proof, rollback_steps) = resumed_proof(decided, work, facts, open.disarmed);
        task.rollback_steps = rollback_steps;
        Recovery::KeepIfHealthy { health, proof }
    };
    task.steps.push(Step::Recover {
        transaction: open,
        recovery,
    });
    Some(task)
}

fn returns_to_service(step: &Step) -> bool {
    match step {
        Step::Recover {
            recovery: Recovery::KeepIfHealthy { proof, .. },
            ..
        } => proof.iter().any(|step| matches!(step, Step::Disarm)),
        _ => false,
    }
}

/// A change that is back in service is not left open for want of a drain, but the plan says so.
fn missing_drain(inputs: Inputs, task: &HostTask) -> Option<Finding> {
    let (host, observed) = (&inputs.cluster[task.host], inputs.observed);
    let cause = observed.nodes.cause().or(observed.workloads.cause())?;
    let would_drain = task.steps.iter().any(returns_to_service)
        && host.role.runs_pods()
        && inputs.options().drain.enabled;
    let message = format!(
        "if its open change fails, it is rolled back with no drain, since its pods cannot be listed: {cause}"
    );
    (would_drain && *cause != Cause::NotAsked).then(|| Code::RollbackUndrained.about(host, message))
}

/// Releases the nodes that a rollback may cordon.
fn cleanup(tasks: &[HostTask]) -> Cleanup {
    let mut release = Vec::new();
    for task in tasks {
        for step in &task.rollback_steps.before {
            if let Step::Cordon { node } = step {
                release.push((task.host, node.clone()));
            }
        }
    }
    Cleanup {
        tidy: Vec::new(),
        release,
        limit: 1,
    }
}

/// It takes every host that is not in maintenance, selected or not, as a timer could restart one at
/// any moment.
pub fn round(decided: &Decisions) -> Option<Round> {
    let inputs = decided.inputs;
    // The fence ends the controllers', and a worker's cannot be judged until there is an API.
    if inputs.done.has(Replan::TransactionsEnded) || decided.scope.restores() {
        return None;
    }
    let hosts = decided.scope.hosts_where(|work| !work.host.maintenance);
    let mut tasks: Vec<HostTask> = hosts.filter_map(|work| task(decided, work)).collect();
    tasks.sort_by_key(|task| task.host);
    let findings = tasks
        .iter()
        .filter_map(|task| missing_drain(inputs, task))
        .collect();
    Some(Round {
        cleanup: cleanup(&tasks),
        phases: vec![Phase::in_parallel(
            PhaseName::Recover,
            inputs.cluster,
            tasks,
        )?],
        then: Some(Replan::TransactionsEnded),
        impact: Impact {
            findings,
            ..Impact::default()
        },
    })
}
