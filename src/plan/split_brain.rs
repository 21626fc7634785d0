//! Two etcd clusters with one CA, as when old controllers come back after a restore. Each takes
//! writes. Unless a restore has raised the revision of one, only the operator knows which to keep.

use std::collections::BTreeMap;

use super::policy::restored_member::restored_at;
use super::{Code, Finding};
use crate::config::{Cluster, HostId};
use crate::facts::authority::{CA, ClusterId};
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

/// Whether a host got its data before the second `time`. A join and a restore both write the CA.
fn has_data_from_before(facts: &HostFacts, time: u64) -> bool {
    let ca = facts.files.get(&facts.paths.pki(CA));
    facts.joined() && facts.has_etcd_data && ca.is_some_and(|ca| ca.modified.unsigned_abs() < time)
}

fn has_ca(facts: &HostFacts, ca: Option<&ClusterId>) -> bool {
    match (ca, facts.cluster_id()) {
        (Some(ca), Some(own)) => ca.is_same(&own),
        (ca, own) => ca.is_none() && own.is_none(),
    }
}

/// The controllers that the last restore could not reach: they are no members of its cluster, which
/// has a quorum, and their data is older than that. One with newer data may be what the operator wants.
fn left_behind(
    controllers: &BTreeMap<HostId, Known<HostFacts>>,
    plane: &ControlPlane,
) -> Option<Vec<HostId>> {
    let restored = plane.health.iter().filter_map(|(id, health)| {
        let speaks_for_cluster = health.in_quorum && health.lists(health);
        Some((restored_at(health.revision)?, speaks_for_cluster, *id))
    });
    let (time, true, founder) = restored.max()? else {
        return None;
    };
    let (current, ca) = (
        &plane.health[&founder],
        controllers[&founder].value()?.cluster_id(),
    );
    let is_member = |id: &HostId, facts: &HostFacts| match plane.health.get(id) {
        Some(own) if own.member.is_some() => current.lists(own),
        _ => current.peers.iter().any(|member| facts.may_be(member)),
    };
    let stale = controllers.iter().filter_map(|(id, facts)| {
        let facts = facts.value()?;
        (has_data_from_before(facts, time) && has_ca(facts, ca.as_ref()) && !is_member(id, facts))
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
    let ours = super::identity::cluster_id(observed);
    sides.retain(|side| {
        observed
            .facts(side[0])
            .is_some_and(|facts| has_ca(facts, ours.as_ref()))
    });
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
