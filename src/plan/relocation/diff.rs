//! Where the cluster's record of a host differs from the host, or from what it is going to be.

use std::net::IpAddr;

use super::Relocation;
use crate::config::Host;
use crate::facts::{HostFacts, Member, Observed};
use crate::k0s::Flags;
use crate::k0s::config::{self as k0s_config, PEER_ADDRESS};
use crate::k8s::relocation::Moving;
use crate::k8s::resources::Node;
use crate::plan::policy::restored_member;
use crate::plan::{MemberMove, Reason, ReasonKind, membership};
use crate::render::Desired;

/// The addresses that the kubelet gives its Node. A cloud provider's need not be on the host.
fn node_addresses<'a>(flags: &'a Flags, node: Option<&'a Node>) -> Vec<&'a str> {
    match flags.kubelet_arg("--node-ip") {
        _ if flags.is_on("enable-cloud-provider")
            || flags.kubelet_arg("--cloud-provider").is_some() =>
        {
            Vec::new()
        }
        Some(pair) => pair.split(',').collect(),
        None => node.into_iter().flat_map(Node::internal_ips).collect(),
    }
}

fn live_node<'a>(host: &Host, observed: &'a Observed) -> Option<&'a Node> {
    let name = membership::node_of(host, observed)?;
    observed.node(&name).value().copied()
}

/// The host's etcd member, if its URL is the one that k0s makes from an address.
fn member<'a>(host: &Host, facts: &HostFacts, observed: &'a Observed) -> Option<&'a Member> {
    let member = membership::member_of(host, observed)?;
    let is_usual = member.address().parse::<IpAddr>().is_ok() && facts.peer_address().is_some();
    is_usual.then_some(member)
}

/// An address by which the cluster knows the host, and that the host no longer has.
pub fn lost_address(host: &Host, facts: &HostFacts, observed: &Observed) -> Option<String> {
    let peer = facts.peer_address();
    let mut known_as = node_addresses(facts.flags()?, live_node(host, observed));
    known_as.extend(peer.as_deref());
    known_as.extend(member(host, facts, observed).map(Member::address));
    let lost = known_as.into_iter().find(|address| facts.has_lost(address));
    lost.map(str::to_owned)
}

/// Where its etcd member is going to listen.
pub fn peer_address(facts: &HostFacts, desired: &Desired) -> Option<String> {
    let config = desired.config();
    let stated = k0s_config::text(config.unwrap_or_default(), PEER_ADDRESS);
    let in_use = facts.peer_address()?;
    Some(stated.map_or(in_use, str::to_owned))
}

impl Relocation {
    pub fn of(host: &Host, facts: &HostFacts, desired: &Desired, observed: &Observed) -> Self {
        let (Some(flags), true) = (facts.flags(), facts.joined()) else {
            return Self::default();
        };
        let node = live_node(host, observed);
        let mark = node.and_then(Moving::of);
        let (old, new) = (
            node_addresses(flags, node),
            node_addresses(&desired.flags, None),
        );
        let moves = old
            .iter()
            .any(|address| facts.has_lost(address) && !new.contains(address))
            || old
                .first()
                .zip(new.first())
                .is_some_and(|(old, new)| old != new);
        let mut relocation = Self {
            node: node.map(Node::name),
            new_name: desired
                .node
                .clone()
                .filter(|name| Some(name) != facts.joined_as().as_ref()),
            has_new_node_address: moves || mark.as_ref().is_some_and(|mark| mark.twin.is_none()),
            member: membership::member_of(host, observed)
                .and_then(|member| restored_member::claim(member, facts)),
            old_twin: mark.and_then(|mark| mark.twin),
            ..Self::default()
        };
        if let (Some(member), Some(address)) =
            (member(host, facts, observed), peer_address(facts, desired))
            && member.address().parse::<IpAddr>().ok() != address.parse().ok()
        {
            let to = |address: &str| MemberMove {
                member: member.id.clone(),
                url: k0s_config::url(address, member.port()),
            };
            relocation.member = Some(to(&address));
            let in_use = facts
                .peer_address()
                .filter(|in_use| facts.has_address(in_use));
            relocation.member_back = in_use.as_deref().map(to);
        }
        relocation
    }

    /// Those that take a restart.
    pub fn restart_reasons(
        &self,
        host: &Host,
        facts: &HostFacts,
        desired: &Desired,
        observed: &Observed,
    ) -> Vec<Reason> {
        let mut statements = Vec::new();
        if let (Some(old), Some(new)) = (facts.joined_as(), &self.new_name) {
            statements.push(format!("its Node {old} is replaced by a copy called {new}"));
        } else if desired.rejoins && !desired.leaves_ca() {
            statements
                .push("its kubelet's certificate has expired, and it gets a new one".to_owned());
        }
        // A kubelet with no `--node-ip` looks for its address itself.
        if desired.flags.kubelet_arg("--node-ip").is_none()
            && let Some(lost) = node_addresses(&desired.flags, live_node(host, observed))
                .into_iter()
                .find(|address| facts.has_lost(address))
        {
            statements.push(format!(
                "its Node has the address {lost}, which the host has lost"
            ));
        }
        let reason = |statement| Reason::new(ReasonKind::Request, statement);
        statements.into_iter().map(reason).collect()
    }

    /// Those that concern only the rest of the cluster.
    pub fn other_reasons(&self, restarts: bool) -> Vec<Reason> {
        let member = self.member.as_ref();
        let mut statements =
            Vec::from_iter(member.map(|step| format!("its etcd member moves to {}", step.url)));
        if let Some(twin) = &self.old_twin {
            statements.push(format!(
                "the Node {twin}, from an earlier run's rename, is deleted"
            ));
        } else if self.has_new_node_address && !restarts {
            statements.push(
                "the pods on its host network that have its old address are replaced".to_owned(),
            );
        }
        let reason = |statement| Reason::new(ReasonKind::Leftover, statement);
        statements.into_iter().map(reason).collect()
    }
}
