//! Hosts that get another address, Nodes that get another name, and kubelets that get another
//! certificate. Each is part of the host's one restart.

pub mod check;
pub mod diff;
pub mod task;

use super::MemberMove;
use crate::k8s::resources::NodeName;

/// What the rest of the cluster has to be told of a host.
#[derive(Clone, Default)]
pub struct Relocation {
    /// The Node that it has now, if that exists.
    pub node: Option<NodeName>,
    /// The name that the Node gets.
    pub new_name: Option<NodeName>,
    pub has_new_node_address: bool,
    /// The other Node of a rename that an earlier run has begun.
    pub old_twin: Option<NodeName>,
    pub member: Option<MemberMove>,
    /// Takes that back, where the host still has its old address.
    pub member_back: Option<MemberMove>,
}
