//! The sliding window over the workers: the next starts when one finishes, within the budget, in
//! one zone, and never with a change that a canary is still proving.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::config::HostId;
use crate::k8s::resources::{Node, NodeName};

/// What decides when a worker's task may start.
#[derive(Clone, Debug)]
pub struct RollingHost {
    pub node: Option<NodeName>,
    pub zone: Option<String>,
    /// Whether it is out of service already.
    pub down: bool,
    /// Its changes. Only one host at a time has a change that none has come back from.
    pub risks: BTreeSet<String>,
    /// Whether nothing else may be in flight with it, as that would spoil its soak.
    pub alone: bool,
}

/// A sliding window over the workers.
#[derive(Clone, Debug)]
pub struct Rolling {
    /// How many workers may be unavailable at once.
    pub budget: usize,
    pub hosts: BTreeMap<HostId, RollingHost>,
    /// The nodes that count against the budget while they are not Ready.
    pub counted: BTreeSet<NodeName>,
    /// The nodes that count throughout. A stopped kubelet's Node reads Ready for most of a minute.
    pub stopped: BTreeSet<NodeName>,
    /// How long to wait for room in the budget.
    pub patience: Duration,
}

/// How far a rollout has got.
pub struct Window<'a> {
    rules: &'a Rolling,
    waiting: VecDeque<HostId>,
    in_flight: Vec<HostId>,
    /// The changes that some host has come back from.
    proven: BTreeSet<&'a String>,
    unavailable: BTreeSet<&'a NodeName>,
}

impl<'a> Window<'a> {
    pub fn new(rules: &'a Rolling, in_order: impl Iterator<Item = HostId>) -> Self {
        Self {
            rules,
            waiting: in_order.collect(),
            in_flight: Vec::new(),
            proven: BTreeSet::new(),
            unavailable: BTreeSet::new(),
        }
    }

    fn host(&self, id: HostId) -> &'a RollingHost {
        &self.rules.hosts[&id]
    }

    pub fn is_full(&self) -> bool {
        self.in_flight.len() >= self.rules.budget
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn first_waiting(&self) -> Option<HostId> {
        self.waiting.front().copied()
    }

    /// The hosts that will start next, while others are in flight. None disturbs a soak.
    pub fn next_up(&self) -> impl Iterator<Item = HostId> {
        let is_soaking = self.in_flight.iter().any(|id| self.host(*id).alone);
        let number = if self.is_idle() || is_soaking {
            0
        } else {
            self.rules.budget
        };
        self.waiting.iter().copied().take(number)
    }

    /// Takes from a new list of the Nodes which are unavailable.
    pub fn see(&mut self, nodes: &BTreeMap<NodeName, Node>) {
        let counted = self.rules.counted.iter();
        let not_ready =
            counted.filter(|name| nodes.get(*name).is_some_and(|node| !node.is_ready()));
        self.unavailable = not_ready.chain(&self.rules.stopped).collect();
    }

    /// The unavailable nodes whose tasks are not under way.
    pub fn others_out(&self) -> Vec<&'a NodeName> {
        let ours: Vec<&NodeName> = self
            .in_flight
            .iter()
            .filter_map(|id| self.host(*id).node.as_ref())
            .collect();
        self.unavailable
            .iter()
            .copied()
            .filter(|node| !ours.contains(node))
            .collect()
    }

    fn awaits_canary(&self, risk: &String) -> bool {
        !self.proven.contains(risk)
            && self
                .in_flight
                .iter()
                .any(|id| self.host(*id).risks.contains(risk))
    }

    fn may_start(&self, host: &RollingHost, lead: &RollingHost, room: usize) -> bool {
        let in_step = host.down == lead.down && (host.down || host.zone == lead.zone);
        // Restarting a host that is out already takes nothing more away.
        let is_out = host.down
            || host
                .node
                .as_ref()
                .is_some_and(|node| self.unavailable.contains(node));
        in_step && (room > 0 || is_out) && !host.risks.iter().any(|risk| self.awaits_canary(risk))
    }

    /// The waiting hosts in order. None overtakes or joins one that goes alone.
    fn candidates(&self) -> impl Iterator<Item = &'a RollingHost> {
        let first_alone = self.waiting.iter().position(|id| self.host(*id).alone);
        let number = match first_alone {
            _ if self.in_flight.iter().any(|id| self.host(*id).alone) => 0,
            Some(0) => usize::from(self.in_flight.is_empty()),
            Some(position) => position,
            None => self.waiting.len(),
        };
        self.waiting.iter().take(number).map(|id| self.host(*id))
    }

    /// Takes the first host whose task may start now.
    pub fn admit(&mut self) -> Option<HostId> {
        if self.is_full() {
            return None;
        }
        let lead = self.host(self.in_flight.first().copied().or(self.first_waiting())?);
        let room = self
            .rules
            .budget
            .saturating_sub(self.in_flight.len() + self.others_out().len());
        let position = self
            .candidates()
            .position(|host| self.may_start(host, lead, room))?;
        let id = self.waiting.remove(position)?;
        self.in_flight.push(id);
        Some(id)
    }

    pub fn succeed(&mut self, id: HostId) {
        let host = self.host(id);
        self.in_flight.retain(|other| *other != id);
        self.proven.extend(&host.risks);
        if let Some(node) = &host.node {
            self.unavailable.remove(node);
        }
    }
}
