//! Picks the canaries, and under `--canary` holds the other hosts back.

use std::collections::BTreeSet;

use super::{HostWork, Scope};
use crate::plan::{Action, Code, ReasonKind, Wave};

/// Makes a canary of each host that is the first of its wave to get some change. A controller
/// proves nothing about a worker.
pub fn pick(in_rollout_order: Vec<HostWork>) -> Vec<HostWork> {
    let mut tried: BTreeSet<(Wave, String)> = BTreeSet::new();
    let mut hosts = Vec::new();
    for work in in_rollout_order {
        let (wave, before) = (work.wave(), tried.len());
        if matches!(wave, Wave::RollControllers | Wave::RollWorkers) {
            tried.extend(work.risks().map(|risk| (wave, risk)));
        }
        hosts.push(HostWork {
            canary: tried.len() > before,
            ..work
        });
    }
    hosts
}

/// Whether the worker gets something that every controller has to have first.
fn follows_controllers(work: &HostWork) -> bool {
    let kinds = [ReasonKind::Version, ReasonKind::Profile, ReasonKind::Config];
    kinds.into_iter().any(|kind| work.has_reason(kind))
}

fn goes_with_canaries(work: &HostWork, needs_controllers: bool) -> bool {
    match work.wave() {
        Wave::RecoverControllers => true,
        Wave::RollControllers => work.canary || needs_controllers,
        Wave::Write => work
            .reasons
            .iter()
            .all(|reason| reason.kind == ReasonKind::Leftover),
        _ => work.canary || work.action == Action::None,
    }
}

/// The scope of this run: the whole change, or under `--canary` what its canaries need. With no
/// canary there is nothing to stop after.
pub fn cut<'a>(whole: &Scope<'a>) -> Scope<'a> {
    if !whole.diff.request.intent.canary || !whole.hosts.iter().any(|work| work.canary) {
        return whole.clone();
    }
    let why = "left for the next apply, as this one stops after the canaries";
    let needs_controllers = whole
        .in_wave(Wave::RollWorkers)
        .any(|work| work.canary && follows_controllers(work));
    let mut findings = whole.findings.clone();
    let mut hosts = Vec::new();
    for work in &whole.hosts {
        if goes_with_canaries(work, needs_controllers) {
            hosts.push(*work);
        } else {
            hosts.push(work.held());
            findings.add(Code::HeldForCanaries.about(work.host, why));
        }
    }
    if whole
        .diff
        .objects
        .plans
        .iter()
        .any(|object| object.is_change())
    {
        findings.add(Code::HeldForCanaries.about_cluster(format!("the manifests are {why}")));
    }
    let needs_settings = hosts
        .iter()
        .any(|work| work.has_reason(ReasonKind::Profile));
    let holds_settings = whole.stored_edit().is_some_and(|edit| !edit.is_new) && !needs_settings;
    if holds_settings {
        findings.add(
            Code::HeldForCanaries.about_cluster(format!("the dynamic configuration is {why}")),
        );
    }
    Scope {
        hosts,
        stores_settings: whole.stores_settings && !holds_settings,
        applies_manifests: false,
        findings,
        ..whole.clone()
    }
}
