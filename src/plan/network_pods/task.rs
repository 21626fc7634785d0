//! The step that gives one node the network's new pods.

use super::scope::renews;
use crate::k8s::network::NetworkBaseline;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{NetworkRenewal, Step, Wave};

/// How many hosts try a connection to a renewed node.
/// One that connects is enough, and the others stand in for one that reboots.
const MOST_PEERS: usize = 3;

/// Whether its kubelet can replace a pod, and had a network to lose.
pub fn is_working(work: &HostWork) -> bool {
    !work.down && !work.host.reset && work.live_node.is_some_and(Node::is_ready)
}

/// Whether the host gets the pods in its own restart. While a controller restarts, one on the old
/// version may lead, and the DaemonSets may have their old templates.
pub fn renews_in_restart(work: &HostWork) -> bool {
    work.wave() == Wave::RollWorkers && !work.is_in_place()
}

pub fn renewal(scope: &Scope, work: &HostWork, node: &NodeName) -> NetworkRenewal {
    let reached = scope.hosts_where(|other| other.facts.is_some() && is_working(other));
    let peers = reached
        .map(|other| other.host.id)
        .filter(|id| *id != work.host.id);
    NetworkRenewal {
        node: node.clone(),
        peers: peers.take(MOST_PEERS).collect(),
        timeout: scope.inputs.options().health_timeout,
    }
}

pub fn step(scope: &Scope, work: &HostWork) -> Option<Step> {
    if !renews(scope) || !is_working(work) {
        return None;
    }
    Some(Step::RenewNetwork(renewal(
        scope,
        work,
        work.renamed().node?,
    )))
}

/// Whether an earlier run has begun to replace its pods, and has not proved the new ones.
pub fn is_unproven(work: &HostWork) -> bool {
    work.live_node.and_then(NetworkBaseline::of).is_some()
}

/// The step for a host that only has an earlier run's cordon lifted.
pub fn before_uncordon(scope: &Scope, work: &HostWork) -> Option<Step> {
    is_unproven(work).then(|| step(scope, work))?
}
