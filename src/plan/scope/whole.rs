//! The scope of the whole change: all that the facts allow, in rollout order.

use std::collections::BTreeMap;

use super::{HostWork, Scope, canary, unknowns};
use crate::facts::{Destination, Observed};
use crate::k8s::marks;
use crate::k8s::resources::NodeName;
use crate::plan::diff::Diff;
use crate::plan::hops::route;
use crate::plan::in_place::stakes::{self, Stake};
use crate::plan::in_place::verdict::Judge;
use crate::plan::{Findings, Need, Wave};

/// What a worker that restarts in place has to lose. A drained host has nothing.
fn stake(stakes: &BTreeMap<&NodeName, Stake>, work: &HostWork) -> Option<Stake> {
    if work.wave() != Wave::RollWorkers || !work.is_in_place() {
        return None;
    }
    Some(stakes.get(work.node?).copied().unwrap_or_default())
}

/// Where a host comes in the rollout. `first_zone` is that of the worker with the least to lose.
fn rank<'a>(
    diff: &Diff,
    work: &HostWork<'a>,
    stake: Option<Stake>,
    first_zone: Option<&String>,
) -> impl Ord + use<'a> {
    let (id, wave) = (work.host.id, work.wave());
    let goes_later = match wave {
        Wave::JoinControllers => diff.bootstrap != Some(id),
        // So that there is one election and not several.
        Wave::RollControllers => diff.inputs.observed.control_plane.is_leader(id),
        Wave::RollWorkers => !work.down,
        Wave::Remove => work.host.role.is_controller(),
        _ => false,
    };
    let zone = if wave == Wave::RollWorkers {
        work.zone
    } else {
        None
    };
    // A node that an earlier run left cordoned is out already, and pods may be waiting for it.
    let is_begun = wave == Wave::RollWorkers && work.live_node.is_some_and(marks::has_own_cordon);
    let owes_lead = wave == Wave::RollControllers && work.owes_lead();
    (
        wave,
        !owes_lead,
        goes_later,
        !is_begun,
        zone.is_some() && zone != first_zone,
        zone,
        stake,
        id,
    )
}

fn in_rollout_order(scope: Scope) -> Scope {
    let joins_late = route::controllers_join_late(&scope);
    let mut hosts = Vec::from_iter(scope.hosts.iter().map(|work| HostWork {
        joins_late,
        ..*work
    }));
    let workloads = scope.inputs.observed.workloads.value();
    let stakes = workloads.map(stakes::by_node).unwrap_or_default();
    let in_place = hosts
        .iter()
        .filter_map(|work| Some((stake(&stakes, work)?, work.zone)));
    let first_zone = in_place.min().and_then(|(_, zone)| zone);
    hosts.sort_by_cached_key(|work| rank(scope.diff, work, stake(&stakes, work), first_zone));
    Scope {
        hosts: canary::pick(hosts),
        ..scope
    }
}

/// Asks the workers that are to get another API server whether they still reach theirs.
fn api_servers(hosts: &[HostWork], observed: &Observed) -> Option<Need> {
    let unasked = hosts
        .iter()
        .filter(|work| work.needs_drain && !observed.reaches_api.contains_key(&work.host.id));
    let servers = BTreeMap::from_iter(unasked.filter_map(|work| {
        let target = work.target?;
        target.desired.new_server.as_ref()?;
        Some((
            work.host.id,
            Destination::of_url(target.facts.api_server()?)?,
        ))
    }));
    (!servers.is_empty()).then_some(Need::ApiServers(servers))
}

pub fn of<'a>(diff: &'a Diff<'a>) -> Scope<'a> {
    let judge = Judge::new(diff.inputs);
    let hosts = Vec::from_iter(
        diff.hosts
            .iter()
            .map(|host| HostWork::of(host, diff, &judge)),
    );
    let due = Scope {
        inputs: diff.inputs,
        diff,
        needs: Vec::from_iter(api_servers(&hosts, diff.inputs.observed)),
        hosts,
        hops: Vec::new(),
        stores_settings: diff.dynamic.as_ref().is_some_and(|edit| edit.is_stored),
        applies_manifests: true,
        findings: Findings::default(),
    };
    let possible = unknowns::without_blocked_work(due);
    in_rollout_order(route::with_hops(possible))
}
