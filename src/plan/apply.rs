//! `apply` and `restart`: bringing the cluster in line with the file.

use super::decisions::Decisions;
use super::diff::{Diff, Purpose};
use super::scope::{HostWork, Turn};
use super::{Apply, HostPlan, Inputs, Plan, Round, Then, dynamic_config, forecast, restore, round};

fn host_plan<'a>(decided: &Decisions<'a>, work: &HostWork<'a>) -> HostPlan {
    let evictions = decided.drains.on(work);
    let stale_files = work
        .planned_target()
        .map(|target| target.files.stale.clone());
    HostPlan {
        node: work.node.cloned(),
        action: work.action,
        wave: work.wave(),
        reasons: work.reasons.to_vec(),
        diffs: decided.text_diffs.on(work),
        version: work.version().cloned(),
        drain: decided.drains.drains(work) && !work.is_in_place(),
        reach: work.verdict.map(|verdict| verdict.describe()),
        canary: work.canary,
        down: work.down,
        skipped: work.is_skipped(),
        blocked: (work.turn == Turn::Blocked).then_some(work.diff.action),
        zone: work.zone.cloned(),
        pods: evictions.map_or(0, |evictions| evictions.pods),
        losses: evictions
            .map(|evictions| evictions.losses.clone())
            .unwrap_or_default(),
        stale_files: stale_files.unwrap_or_default(),
        ..HostPlan::unchanged(work.host)
    }
}

/// The plan that runs the first of `rounds`, and has the others as its forecast.
pub fn with_rounds(decided: &Decisions, rounds: Vec<Round>) -> Plan {
    let scope = &decided.scope;
    let impacts = rounds.iter().map(|round| &round.impact);
    let impact = impacts.fold(decided.impact.clone(), |all, more| all.and(more));
    let forecast = forecast::of(decided, &rounds);
    let mut rounds = rounds.into_iter();
    let first = rounds.next().unwrap_or_default();
    let expected = rounds.flat_map(|round| round.phases).collect();
    let manifests = scope
        .objects()
        .into_iter()
        .flat_map(|objects| objects.plans.clone());
    let hops = scope
        .hops
        .iter()
        .map(|hop| hop.describe(scope.inputs.cluster));
    Plan {
        hosts: scope
            .hosts
            .iter()
            .map(|work| host_plan(decided, work))
            .collect(),
        hops: hops.collect(),
        key_rounds: decided.diff.keys.rounds().collect(),
        objects: dynamic_config::round::object_plan(scope)
            .into_iter()
            .chain(manifests)
            .collect(),
        workloads: impact.workloads,
        worker_budget: decided.drains.worker_budget,
        outage: impact.outage,
        forecast,
        findings: impact.findings,
        needs: impact.needs,
        phases: first.phases,
        cleanup: first.cleanup,
        then: first
            .then
            .map_or(Then::Done, |after| Then::Replan { after, expected }),
        ..Plan::empty(scope.inputs.cluster)
    }
}

pub fn plan(request: &Apply, purpose: Purpose, inputs: Inputs) -> Plan {
    let expected = restore::fence::expected(request, inputs);
    let observed = expected.as_ref().unwrap_or(inputs.observed);
    let diff = Diff::of(request, purpose, Inputs { observed, ..inputs });
    let decided = Decisions::of(&diff);
    with_rounds(&decided, round::all(&decided))
}
