//! Which Node and which etcd member each host is, and which belong to no host in the file.

use std::collections::BTreeSet;

use super::Inputs;
use crate::config::Host;
use crate::facts::{HostFacts, Member, Observed};
use crate::k0s::config::{self as k0s_config, PEER_ADDRESS};
use crate::k8s::resources::NodeName;

/// The name that a host's kubelet has registered, or would.
fn registered_name(host: &Host, facts: &HostFacts) -> NodeName {
    match (facts.joined_as(), &host.hostname) {
        (Some(name), _) => name,
        (None, Some(name)) => NodeName::new(name),
        (None, None) => facts.node_name(&host.flags),
    }
}

/// The name of a host's Node. One that could not be asked is looked up by name or by address.
pub fn node_of(host: &Host, observed: &Observed) -> Option<NodeName> {
    if !host.role.runs_pods() {
        return None;
    }
    if let Some(facts) = observed.facts(host.id) {
        return Some(registered_name(host, facts));
    }
    let nodes = observed.nodes.value()?;
    if let Some(name) = host.stated_node_name() {
        let name = NodeName::new(&name);
        return nodes.contains_key(&name).then_some(name);
    }
    let found = nodes.iter().find(|(name, node)| {
        ***name == *host.address() || node.internal_ips().any(|ip| host.is_at(ip))
    });
    found.map(|(name, _)| name.clone())
}

fn has_peer_address(facts: &HostFacts, address: &str) -> bool {
    let stated = k0s_config::text(facts.k0s_config().unwrap_or_default(), PEER_ADDRESS);
    facts.has_address(address)
        || stated == Some(address)
        || facts.peer_address().as_deref() == Some(address)
}

/// The etcd member that a controller is, or was before it was wiped.
pub fn member_of<'a>(host: &Host, observed: &'a Observed) -> Option<&'a Member> {
    if !host.role.is_controller() {
        return None;
    }
    let plane = &observed.control_plane;
    if plane
        .health
        .get(&host.id)
        .is_some_and(|health| health.member.is_some())
    {
        return plane.member_of(host.id);
    }
    let facts = observed.facts(host.id);
    let is_joined = facts.is_some_and(HostFacts::joined);
    plane.members.iter().flatten().find(|member| {
        let address = member.address();
        let answers_elsewhere = plane
            .health
            .values()
            .any(|health| health.member.as_ref() == Some(&member.id));
        // A member that is down still belongs to the machine that has its data.
        let lives_elsewhere = observed.joined_controllers().any(|(id, other)| {
            if is_joined {
                id != host.id && other.peer_address().as_deref() == Some(address)
            } else {
                has_peer_address(other, address)
            }
        });
        // k0s names a member after its host, which tells it at a new address.
        let is_own = host.is_at(address)
            || facts.is_some_and(|facts| {
                has_peer_address(facts, address) || (is_joined && facts.hostname == member.name)
            });
        is_own && !answers_elsewhere && !lives_elsewhere
    })
}

/// What is certainly in the cluster and not in the file. While a host can be neither reached nor
/// recognised, any Node or member may be that host's, so none is listed.
pub struct Unlisted<'a> {
    pub nodes: Vec<&'a NodeName>,
    pub members: Vec<&'a Member>,
}

impl<'a> Unlisted<'a> {
    pub fn find(inputs: Inputs<'a>) -> Self {
        let (cluster, observed) = (inputs.cluster, inputs.observed);
        let all_nodes = observed
            .nodes
            .value()
            .into_iter()
            .flat_map(|nodes| nodes.keys());
        let mut nodes: BTreeSet<&NodeName> = all_nodes.collect();
        let mut members: Vec<&Member> = observed.control_plane.members.iter().flatten().collect();
        for host in &cluster.hosts {
            let is_unknown = observed.facts(host.id).is_none();
            match node_of(host, observed) {
                Some(name) => {
                    nodes.remove(&name);
                }
                None if is_unknown && host.role.runs_pods() => nodes.clear(),
                None => {}
            }
            if !host.role.is_controller() {
                continue;
            }
            match member_of(host, observed) {
                Some(own) => members.retain(|member| member.id != own.id),
                None if is_unknown => members.clear(),
                None => {}
            }
        }
        Self {
            nodes: Vec::from_iter(nodes),
            members,
        }
    }
}
