//! What the two commands plan alike.

use crate::plan::decisions::Decisions;
use crate::plan::diff::Diff;
use crate::plan::in_place::verdict::Judge;
use crate::plan::round::converge;
use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::{Action, Cleanup, Code, Findings, Impact, Phase, Plan, Round, apply, drain};

/// Every host, with the action that `choose` gives it if it is selected.
pub fn scope<'a>(diff: &'a Diff<'a>, choose: impl Fn(&HostWork) -> Action) -> Scope<'a> {
    let (inputs, judge) = (diff.inputs, Judge::new(diff.inputs));
    let hosts = diff.hosts.iter().map(|host| {
        let idle = HostWork::of(host, diff, &judge).blocked();
        if !inputs.selected.contains(&host.host.id) {
            return HostWork {
                turn: Turn::LeftOut,
                ..idle
            };
        }
        let action = choose(&idle);
        HostWork {
            turn: Turn::Now,
            action,
            needs_drain: action == Action::Drain && idle.may_have_pods(),
            ..idle
        }
    });
    Scope {
        inputs,
        diff,
        hosts: hosts.collect(),
        hops: Vec::new(),
        stores_settings: false,
        applies_manifests: false,
        findings: Findings::default(),
        needs: Vec::new(),
    }
}

/// What stops either command.
fn refusals(scope: &Scope) -> Findings {
    let (observed, mut findings) = (scope.inputs.observed, Findings::default());
    if observed.nodes.value().is_none() {
        let cause = observed
            .nodes
            .cause()
            .map_or("there is no cluster".to_owned(), ToString::to_string);
        findings.add(Code::ApiDown.about_cluster(cause));
    }
    for work in scope.changed() {
        if work
            .facts
            .is_some_and(|facts| facts.open_transaction.is_some())
        {
            let finding =
                Code::CannotHold.about(work.host, "an earlier run has left a change open on it");
            findings.add(finding.with_fix("Finish that with `muster apply` first"));
        }
        if work.needs_drain
            && observed.workloads.was_asked()
            && let Some(cause) = observed.workloads.cause()
        {
            let problem = format!("its pods and volumes cannot be listed: {cause}");
            let finding = Code::CannotHold.about(work.host, problem);
            findings.add(finding.with_fix("Fix the cause, and run the same command again"));
        }
    }
    findings
}

/// `findings` are the command's own.
pub fn decide(scope: Scope<'_>, mut findings: Findings) -> Decisions<'_> {
    findings.extend(refusals(&scope));
    let drains = drain::decide::drains(&scope, findings.refuses());
    findings.extend(drains.findings.iter().cloned());
    Decisions {
        inputs: scope.inputs,
        diff: scope.diff,
        impact: Impact {
            findings,
            needs: drains.needs.clone(),
            outage: None,
            workloads: drains.workloads.clone(),
        },
        scope,
        drains,
        text_diffs: Default::default(),
        rechecks: Default::default(),
    }
}

/// The plan of one round with these phases.
pub fn plan(decided: &Decisions, phases: impl IntoIterator<Item = Option<Phase>>) -> Plan {
    let mut phases = Vec::from_iter(phases.into_iter().flatten());
    if !phases.is_empty() {
        phases.splice(..0, converge::reclaim_pods(decided.inputs));
    }
    let nodes = decided
        .scope
        .changed()
        .filter_map(|work| Some((work.host.id, work.node?.clone())));
    let cleanup = Cleanup {
        release: nodes.collect(),
        ..Cleanup::tidying(decided.inputs.cluster, std::iter::empty())
    };
    let round = Round {
        phases,
        cleanup,
        ..Round::default()
    };
    apply::with_rounds(decided, vec![round])
}
