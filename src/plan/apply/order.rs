//! Puts the hosts in rollout order.

use super::Draft;
use crate::facts::marks;
use crate::plan::Wave;

pub(super) fn arrange(draft: &mut Draft) {
    let observed = draft.inputs.observed;
    let plane = &observed.control_plane;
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
        // A node that an earlier run left cordoned is out already, and pods may be waiting for it.
        let node = plan
            .node
            .as_deref()
            .and_then(|name| observed.node(name).value().copied());
        let is_begun = wave == Wave::RollWorkers && node.is_some_and(marks::has_own_cordon);
        let owes_lead = wave == Wave::RollControllers && one.owes_lead();
        (wave, !owes_lead, goes_later, !is_begun, zone, plan.id)
    });
}
