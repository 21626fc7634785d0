//! Puts the hosts in rollout order, and picks the canaries.

use std::collections::BTreeSet;

use super::Draft;
use crate::plan::Wave;

pub(super) fn arrange(draft: &mut Draft) {
    let plane = &draft.inputs.observed.control_plane;
    draft.hosts.sort_by_cached_key(|one| {
        let plan = &one.plan;
        let wave = plan.wave();
        let goes_later = match wave {
            Wave::JoinControllers => draft.bootstrap != Some(plan.id),
            // So that there is one election and not several.
            Wave::RollControllers => plane.is_leader(plan.id),
            Wave::RollWorkers => !plan.down,
            Wave::Remove => plan.role.is_controller(),
            _ => false,
        };
        let zone = if wave == Wave::RollWorkers {
            plan.zone.clone()
        } else {
            None
        };
        (wave, goes_later, zone, plan.id)
    });
    let mut seen: BTreeSet<String> = BTreeSet::new();
    for one in draft
        .hosts
        .iter_mut()
        .filter(|one| one.plan.wave() == Wave::RollWorkers)
    {
        let is_first = one.plan.risks().any(|risk| !seen.contains(risk));
        one.plan.canary = is_first;
        seen.extend(one.plan.risks().map(str::to_owned));
    }
}
