//! Puts the hosts in rollout order, and picks the canaries.

use std::collections::BTreeSet;

use super::{Plan, Stage};
use crate::observe::Survey;

pub(super) fn arrange(survey: &Survey, plan: &mut Plan) {
    // etcd's leader goes last, so that there is one election and not several.
    let leads = |host: usize| {
        survey
            .control_plane
            .health
            .get(&host)
            .is_some_and(|health| health.leader)
    };
    plan.hosts.sort_by_cached_key(|host| match Stage::of(host) {
        stage @ Stage::JoinControllers => {
            (stage, plan.founder != Some(host.index), None, host.index)
        }
        stage @ Stage::RollControllers => (stage, leads(host.index), None, host.index),
        stage @ Stage::RollWorkers => (stage, !host.down, host.zone.clone(), host.index),
        stage @ Stage::Remove => (stage, host.role.is_controller(), None, host.index),
        stage => (stage, false, None, host.index),
    });
    let mut seen: BTreeSet<String> = BTreeSet::new();
    for host in plan
        .hosts
        .iter_mut()
        .filter(|host| Stage::of(host) == Stage::RollWorkers)
    {
        let known = seen.len();
        seen.extend(host.risks().map(str::to_owned));
        host.canary = seen.len() > known;
    }
}
