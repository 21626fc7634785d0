//! What a plan does to workloads: a line for each, with what will happen and the worst that may.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::k8s::resources::WorkloadId;
use crate::plan::policy::drain::{Fate, Patience};
use crate::plan::{Wait, WorkloadPlan};
use crate::text::{duration, some_of};

const NAMES_SHOWN: usize = 4;

/// In words that follow the workload's name.
fn outcome(plan: &WorkloadPlan) -> String {
    let (hosts, why) = (some_of(&plan.hosts, NAMES_SHOWN), plan.why);
    let fate = match plan.fate {
        Fate::Interrupt => format!("is interrupted on {hosts}: {why}"),
        Fate::Evict if plan.stranded => format!("is short of a pod while {hosts} is away: {why}"),
        Fate::Evict => format!("is evicted while other replicas serve: {why}"),
        Fate::ReplaceFirst => "is replaced first".to_owned(),
        Fate::Stay if plan.turns_unready && !plan.one_off => {
            format!("stays on {hosts}, and may be not Ready for a moment: {why}")
        }
        Fate::Stay => format!("stays on {hosts}: {why}"),
    };
    let Some(Wait { seconds, then }) = plan.waits else {
        return fate;
    };
    let limit = duration(Duration::from_secs(seconds));
    match then {
        Patience::ThenEvict => format!("gets up to {limit} to finish, and then {fate}"),
        Patience::ThenStop => format!(
            "gets up to {limit} to finish on {hosts}, as it asks; at worst, the run then stops"
        ),
    }
}

/// What may happen if a replacement cannot start, where that is worse than the outcome.
fn worst(plans: &[&WorkloadPlan]) -> Option<&'static str> {
    let planned = plans.iter().map(|plan| plan.fate).max()?;
    let fallbacks =
        BTreeSet::from_iter(plans.iter().flat_map(|plan| plan.fallbacks.iter().copied()));
    match (planned, fallbacks.last()) {
        (Fate::Stay | Fate::Interrupt, _) => None,
        (_, Some(Fate::Interrupt)) => Some("it is interrupted"),
        (Fate::ReplaceFirst, Some(Fate::Evict)) => Some("it is evicted while other replicas serve"),
        (_, Some(Fate::Stay)) => Some("its pod stays on the host"),
        _ => Some("the run stops and leaves its pod running"),
    }
}

fn line(id: &WorkloadId, plans: &[&WorkloadPlan]) -> String {
    let mut touched = plans.to_vec();
    touched.retain(|plan| !plan.is_untouched);
    touched.sort_by_key(|plan| std::cmp::Reverse(plan.fate));
    let mut outcomes = Vec::from_iter(touched.iter().map(|plan| outcome(plan)));
    outcomes.dedup();
    let mut text = format!("{id} {}", outcomes.join("; elsewhere it "));
    if let Some(worst) = worst(plans) {
        text += &format!("; at worst, {worst}");
    }
    let local = BTreeSet::from_iter(plans.iter().flat_map(|plan| &plan.local_services));
    if !local.is_empty() {
        let names = some_of(&local, NAMES_SHOWN);
        text += &format!(
            "; requests to Service {names} fail at a node that it leaves, as the traffic policy is Local"
        );
    }
    let has_gap = !local.is_empty() || plans.iter().any(|plan| plan.fate == Fate::Interrupt);
    format!("{} {text}", if has_gap { '!' } else { '*' })
}

/// The workloads that a restart in place does not touch share a line.
pub(super) fn lines(plans: &[WorkloadPlan]) -> Vec<String> {
    let mut by_workload: BTreeMap<&WorkloadId, Vec<&WorkloadPlan>> = BTreeMap::new();
    for plan in plans {
        by_workload.entry(&plan.id).or_default().push(plan);
    }
    let (untouched, touched): (Vec<_>, Vec<_>) = by_workload
        .into_iter()
        .partition(|(_, plans)| plans.iter().all(|plan| plan.is_untouched));
    let mut lines = Vec::from_iter(touched.iter().map(|(id, plans)| line(id, plans)));
    lines.sort_by_key(|line| line.starts_with('!'));
    if !untouched.is_empty() {
        let names = some_of(untouched.iter().map(|(id, _)| id), NAMES_SHOWN);
        lines.insert(0, format!("* left running: {names}"));
    }
    lines
}
