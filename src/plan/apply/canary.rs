//! Picks the canaries, and under `--canary` holds the other hosts back.

use std::collections::BTreeSet;

use super::objects::ObjectWork;
use super::{Draft, HostDraft};
use crate::plan::{Action, Code, HostPlan, ReasonKind, Wave};

/// The changes that the host tries out. One that is down is asked less, so it proves nothing to
/// the others.
pub(super) fn risks(plan: &HostPlan) -> impl Iterator<Item = String> {
    let state = if plan.down { "down" } else { "up" };
    plan.risks().map(move |risk| format!("{state} {risk}"))
}

/// Call with the hosts in rollout order. A controller proves nothing about a worker.
pub(super) fn pick(draft: &mut Draft) {
    for wave in [Wave::RollControllers, Wave::RollWorkers] {
        let mut seen: BTreeSet<String> = BTreeSet::new();
        for one in draft.hosts.iter_mut().filter(|one| one.plan.wave() == wave) {
            let is_first = risks(&one.plan).any(|risk| !seen.contains(&risk));
            one.plan.canary = is_first;
            seen.extend(risks(&one.plan));
        }
    }
}

/// Whether the worker gets something that every controller has to have first.
fn follows_controllers(plan: &HostPlan) -> bool {
    let kinds = [ReasonKind::Version, ReasonKind::Profile, ReasonKind::Config];
    kinds.into_iter().any(|kind| plan.has_reason(kind))
}

fn hold(one: &mut HostDraft) {
    let due = std::mem::replace(&mut one.plan, HostPlan::unchanged(one.host));
    one.plan.skipped = true;
    one.plan.node.clone_from(&due.node);
    one.plan.zone.clone_from(&due.zone);
    one.plan.down = due.down;
    one.held = Some(due);
}

/// With no canary there is nothing to stop after, and all is done.
pub(super) fn hold_the_rest(draft: &mut Draft) {
    if !draft.request.intent.canary || !draft.hosts.iter().any(|one| one.plan.canary) {
        return;
    }
    let needs_controllers = draft
        .in_wave(Wave::RollWorkers)
        .any(|one| one.plan.canary && follows_controllers(&one.plan));
    for one in &mut draft.hosts {
        let goes = match one.plan.wave() {
            Wave::RecoverControllers => true,
            Wave::RollControllers => one.plan.canary || needs_controllers,
            Wave::Write => one
                .plan
                .reasons
                .iter()
                .all(|reason| reason.kind == ReasonKind::Leftover),
            _ => one.plan.canary || one.plan.action == Action::None,
        };
        if !goes {
            hold(one);
            draft.findings.add(Code::HeldForCanaries.about(
                one.host,
                "left for the next apply, as this one stops after the canaries",
            ));
        }
    }
    if draft.objects.plans.iter().any(|object| object.is_change()) {
        draft.findings.add(Code::HeldForCanaries.about_cluster(
            "the manifests are left for the next apply, as this one stops after the canaries",
        ));
    }
    draft.objects = ObjectWork::default();
    super::dynamic::hold(draft);
}
