//! Two etcd clusters with one CA, as when old controllers come back after a restore. Each takes
//! writes, and only the operator knows which of them to keep.

use super::{Code, Finding};
use crate::config::{Cluster, HostId};
use crate::facts::{ControlPlane, Observed};
use crate::text::some_of;

/// The controllers of the other sides, if the file removes all but one side.
pub fn stale_side(cluster: &Cluster, plane: &ControlPlane) -> Vec<HostId> {
    let sides = plane.sides().into_iter();
    let (leaving, staying): (Vec<_>, Vec<_>) =
        sides.partition(|side| side.iter().all(|id| cluster[*id].reset));
    if staying.len() == 1 {
        leaving.concat()
    } else {
        Vec::new()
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
