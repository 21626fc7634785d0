//! All that is decided about an apply, before it is turned into rounds and steps.

use std::collections::BTreeMap;

use super::diff::Diff;
use super::drain::{self, Drains};
use super::policy::requirement::Requirement;
use super::scope::{Scope, canary, whole};
use super::text_diffs::TextDiffs;
use super::{
    Code, Finding, Findings, Impact, Inputs, Need, Severity, check, diagnosis, maintenance,
};
use crate::config::HostId;

/// The results of the stages up to the checks.
pub struct Decisions<'a> {
    pub inputs: Inputs<'a>,
    pub diff: &'a Diff<'a>,
    pub scope: Scope<'a>,
    pub drains: Drains,
    pub text_diffs: TextDiffs<'a>,
    /// What each host has to meet once its hooks have run.
    pub rechecks: BTreeMap<HostId, Vec<Requirement>>,
    pub impact: Impact,
}

/// Work that lacks a fact is not left out while the API is down: the next round asks again.
fn until_the_api_answers(finding: Finding) -> Finding {
    match finding.severity {
        Severity::Blocked => finding.into_warning(),
        _ => finding,
    }
}

impl<'a> Decisions<'a> {
    pub fn of(diff: &'a Diff<'a>) -> Self {
        // `--canary` is held to the whole change, as no canary should try what the rest cannot follow.
        let whole = whole::of(diff);
        let scope = canary::cut(&whole);
        let checked = check::all(&whole, &scope);
        let found = [&diff.findings, &scope.findings, &checked.findings];
        let is_refused = found
            .iter()
            .any(|findings| !findings.of(Severity::Refused).is_empty());
        let drains = drain::decide::drains(&scope, is_refused);
        let undrained = maintenance::check::undrained(&scope, &drains);

        let text_diffs = TextDiffs::of(&scope);

        let faults = diagnosis::for_plan(&scope, &found);
        let all = found
            .into_iter()
            .chain([&drains.findings, &undrained, &faults])
            .flat_map(Findings::iter)
            .cloned();
        let restarts = !is_refused && scope.changed().any(|work| work.action.restarts());
        let lacks_past = restarts && !diff.inputs.observed.past_rollouts.was_asked();
        let past = Vec::from_iter(lacks_past.then_some(Need::PastRollouts));
        let impact = Impact {
            findings: if scope.recovers_quorum_first() {
                all.map(until_the_api_answers).collect()
            } else {
                all.collect()
            },
            needs: [
                &diff.needs[..],
                &scope.needs,
                &checked.needs,
                &drains.needs,
                &text_diffs.needs,
                &past,
            ]
            .concat(),
            outage: checked.outage,
            workloads: drains.workloads.clone(),
        };
        Self {
            inputs: diff.inputs,
            diff,
            scope,
            drains,
            text_diffs,
            rechecks: checked.rechecks,
            impact,
        }
    }

    /// Whether a host or an object is left as it is, for want of a fact.
    pub fn leaves_work_out(&self) -> bool {
        let blocked = self.impact.findings.blocked();
        blocked.has(Code::HostBlocked) || blocked.has(Code::ObjectsUnknown)
    }
}
