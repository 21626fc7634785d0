//! Two etcd clusters with one CA, as when old controllers come back after a restore. Each takes
//! writes. Unless a restore has raised the revision of one, only the operator knows which to keep.

use std::collections::BTreeMap;

use super::policy::restored_member::generation;
use super::{Code, Finding};
use crate::config::{Cluster, HostId};
use crate::facts::{ControlPlane, HostFacts, Known, Observed};
use crate::text::some_of;

/// The controllers of the other sides, if the file removes all but one side.
fn removed_sides(cluster: &Cluster, plane: &ControlPlane) -> Vec<HostId> {
    let sides = plane.sides().into_iter();
    let (leaving, staying): (Vec<_>, Vec<_>) =
        sides.partition(|side| side.iter().all(|id| cluster[*id].reset));
    if staying.len() == 1 {
        leaving.concat()
    } else {
        Vec::new()
    }
}

/// The controllers whose members are not in the cluster that was restored last, while that has a quorum.
fn left_behind(
    controllers: &BTreeMap<HostId, Known<HostFacts>>,
    plane: &ControlPlane,
) -> Option<Vec<HostId>> {
    let restored = plane
        .health
        .iter()
        .filter_map(|(id, health)| Some((generation(health.revision)?, health.in_quorum, *id)));
    let (newest, true, founder) = restored.max()? else {
        return None;
    };
    let (current, ca) = (
        &plane.health[&founder],
        controllers[&founder].value()?.cluster_id(),
    );
    let is_stale = |id: &HostId, facts: &HostFacts| match plane.health.get(id) {
        Some(own) if own.member.is_some() => {
            !current.lists(own) && generation(own.revision) < Some(newest)
        }
        _ => !current.peers.iter().any(|member| facts.may_be(member)),
    };
    let stale = controllers.iter().filter_map(|(id, facts)| {
        let facts = facts.value()?;
        (facts.joined() && facts.has_etcd_data && facts.cluster_id() == ca && is_stale(id, facts))
            .then_some(*id)
    });
    Some(stale.collect())
}

/// The controllers that no request may go to, as their data is not the cluster's.
pub fn stale_side(
    cluster: &Cluster,
    controllers: &BTreeMap<HostId, Known<HostFacts>>,
    plane: &ControlPlane,
) -> Vec<HostId> {
    let removed = removed_sides(cluster, plane);
    if removed.is_empty() {
        left_behind(controllers, plane).unwrap_or_default()
    } else {
        removed
    }
}

/// The refusal of whatever relies on one cluster.
pub fn check(cluster: &Cluster, observed: &Observed) -> Option<Finding> {
    let mut sides = observed.control_plane.sides();
    // A controller with another CA has a finding of its own.
    let ca = |side: &Vec<HostId>| observed.facts(side[0])?.cluster_id();
    let ours = super::identity::cluster_id(observed);
    sides.retain(|side| ca(side) == ours);
    if sides.len() < 2 {
        return None;
    }
    let names = |side: &Vec<HostId>| some_of(side.iter().map(|id| &cluster[*id].name), 6);
    Some(Code::SplitBrain.about_cluster(format!(
        "the controllers are split into {} etcd clusters, each with a leader and data of its own: {}",
        sides.len(),
        Vec::from_iter(sides.iter().map(names)).join(" | ")
    )))
}
