//! The steps that protect the cluster's clients from a bad change: the proof that a node runs pods,
//! the wait for its workloads, and the operator's own checks.

use std::time::Duration;

use crate::config::Options;
use crate::facts::{HostFacts, InstallPaths};
use crate::k8s::baseline::Baseline;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::decisions::Decisions;
use crate::plan::scope::HostWork;
use crate::plan::{Checks, HealthCheck, Inputs, PodCheck, Shortfall, Step, WorkloadWait};

/// Whether the pod check asks for the pods that were on the node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldPods {
    MustReturn,
    MayBeGone,
}

/// What follows when one of the operator's checks fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnFailure {
    Retry,
    Stop,
}

/// The host's node, if it gets the pod check. One that is not Ready runs no pods, as in a cluster
/// with no network plugin yet.
pub fn checked_node<'a>(inputs: Inputs, work: &HostWork<'a>) -> Option<&'a NodeName> {
    let is_checked = inputs.options().pod_check
        && work.action.restarts()
        && !work.down
        && work.live_node.is_some_and(Node::is_ready);
    if is_checked { work.node } else { None }
}

pub fn await_pods(inputs: Inputs, work: &HostWork, node: &NodeName, old_pods: OldPods) -> Step {
    Step::AwaitPods(PodCheck {
        node: node.clone(),
        needs_old_pods: old_pods == OldPods::MustReturn,
        compares_containers: work.is_in_place(),
        resets_readiness: work.resets_readiness,
        timeout: inputs.options().health_timeout,
    })
}

/// Waits for the workloads in the Node's baseline, where the task leaves one there or finds one.
pub fn await_workloads(decided: &Decisions, work: &HostWork, shortfall: Shortfall) -> Option<Step> {
    let has_baseline = decided.drains.drains(work)
        || checked_node(decided.inputs, work).is_some()
        || work.live_node.and_then(Baseline::of).is_some();
    if !has_baseline {
        return None;
    }
    Some(Step::AwaitWorkloads(WorkloadWait {
        node: work.node?.clone(),
        timeout: decided.inputs.options().drain.timeout,
        shortfall,
        limits: decided.drains.limits.clone(),
    }))
}

/// Waits for the workloads that an earlier run disturbed. They must not block this run, which may
/// bring the fix.
pub fn await_leftovers(decided: &Decisions, work: &HostWork) -> Option<Step> {
    await_workloads(decided, work, Shortfall::Warns)
}

fn operator_checks(inputs: Inputs, work: &HostWork, on_failure: OnFailure) -> Option<Step> {
    let cluster = inputs.cluster;
    if cluster.options.checks.is_empty() {
        return None;
    }
    let hostname = work.facts.map(|facts| facts.hostname.clone());
    let controllers = cluster
        .controllers()
        .filter(|host| cluster.serves_runs(host));
    Some(Step::Checks(Checks {
        commands: cluster.options.checks.clone(),
        node: work
            .node
            .map(NodeName::to_string)
            .or(hostname)
            .unwrap_or_default(),
        controllers: controllers
            .map(|host| (host.id, InstallPaths::of(host)))
            .collect(),
        timeout: cluster.options.health_timeout,
        are_retried: on_failure == OnFailure::Retry,
    }))
}

/// The operator's checks. A host that is down may be why one fails, so none is asked about it.
pub fn checks(inputs: Inputs, work: &HostWork) -> Option<Step> {
    if work.down {
        None
    } else {
        operator_checks(inputs, work, OnFailure::Retry)
    }
}

pub fn soak_time(options: &Options, work: &HostWork) -> Option<Duration> {
    if work.canary && !work.down {
        options.soak
    } else {
        None
    }
}

fn soak(inputs: Inputs, work: &HostWork, duration: Duration, health: &HealthCheck) -> Step {
    let health = HealthCheck {
        old_boot: None,
        old_instance: None,
        deadline: None,
        ..health.clone()
    };
    let mut steps = vec![Step::AwaitHealth(Box::new(health))];
    steps.extend(operator_checks(inputs, work, OnFailure::Stop));
    Step::Soak { duration, steps }
}

/// What a host has to pass once it is back in service, before its old files are dropped.
pub fn trial(inputs: Inputs, work: &HostWork, health: &HealthCheck) -> Vec<Step> {
    let soak =
        soak_time(inputs.options(), work).map(|duration| soak(inputs, work, duration, health));
    checks(inputs, work).into_iter().chain(soak).collect()
}

/// The trial of an earlier run's change. Whether that was a canary is not known, so it is soaked.
pub fn resumed_trial(inputs: Inputs, work: &HostWork, facts: &HostFacts) -> Vec<Step> {
    let options = inputs.options();
    let health = HealthCheck::of_observed(facts, options);
    let soak = options
        .soak
        .map(|duration| soak(inputs, work, duration, &health));
    let checks = operator_checks(inputs, work, OnFailure::Retry);
    checks.into_iter().chain(soak).collect()
}
