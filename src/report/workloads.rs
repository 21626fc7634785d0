//! What a plan does to workloads. Every one that may stop serving is named, however many there are.

use std::collections::BTreeSet;

use crate::plan::WorkloadPlan;
use crate::plan::policy::drain::Fate;
use crate::text::some_of;

const NAMES_SHOWN: usize = 4;

fn gap(workload: &WorkloadPlan) -> Option<String> {
    let WorkloadPlan { id, why, .. } = workload;
    let hosts = some_of(&workload.hosts, NAMES_SHOWN);
    match workload.fate {
        Fate::Interrupt => Some(format!("! {id} is interrupted on {hosts}: {why}")),
        Fate::Evict if workload.stranded => Some(format!(
            "* {id} is short of a pod while {hosts} is away: {why}"
        )),
        Fate::Stay if workload.turns_unready && !workload.one_off => Some(format!(
            "* {id} stays on {hosts}, and may be not Ready for a moment: {why}"
        )),
        _ => None,
    }
}

fn group<'a>(
    what: &str,
    workloads: impl Iterator<Item = &'a WorkloadPlan>,
    most: usize,
) -> Option<String> {
    let names: BTreeSet<String> = workloads.map(|workload| workload.id.to_string()).collect();
    (!names.is_empty()).then(|| format!("* {what}: {}", some_of(&names, most)))
}

pub(super) fn lines(workloads: &[WorkloadPlan]) -> Vec<String> {
    let mut lines = Vec::new();
    for (fate, what) in [
        (Fate::ReplaceFirst, "replaced first"),
        (Fate::Evict, "evicted while other replicas serve"),
        (Fate::Stay, "left running"),
    ] {
        let smooth = workloads
            .iter()
            .filter(|workload| workload.fate == fate && gap(workload).is_none());
        lines.extend(group(what, smooth, NAMES_SHOWN));
    }
    let fallbacks = [
        (Fate::Stay, "left running", NAMES_SHOWN),
        (Fate::Evict, "evicted", NAMES_SHOWN),
        (Fate::Interrupt, "interrupted", usize::MAX),
    ];
    for (fate, what, most) in fallbacks {
        let affected = workloads
            .iter()
            .filter(|workload| workload.fallbacks.contains(&fate));
        lines.extend(group(
            &format!("if no replacement can start, may be {what}"),
            affected,
            most,
        ));
    }
    lines.extend(workloads.iter().filter_map(gap));
    lines
}
