//! What this run is doing to nodes and pods, which the API does not show, or not yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::lag::ProxyLag;
use super::liveness::Liveness;
use super::moves::Moves;
use crate::config::HostId;
use crate::k8s::resources::{NodeName, Pod, WorkloadId};

/// The scheduler tries a pod again within ten seconds of a change to a node.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq, Eq)]
enum DrainStage {
    Draining,
    /// Its kubelet may stop at any moment, so its pods' status counts for nothing.
    Restarting,
    Back,
}

/// A node that is out for this run.
struct NodeDrain {
    host: HostId,
    node: NodeName,
    stage: DrainStage,
    /// How many pods of each workload its drain has yet to deal with; absent until it has looked.
    due: Option<BTreeMap<WorkloadId, usize>>,
    /// How many it has evicted with no replacement waiting.
    taken: BTreeMap<WorkloadId, usize>,
}

#[derive(Default)]
pub struct DrainLedger {
    /// The oldest first.
    drains: Vec<NodeDrain>,
    /// The UIDs of the pods whose eviction has been asked for.
    going: BTreeSet<String>,
    /// The node and workload of each pod that is detached and not going, by UID.
    detached: BTreeMap<String, (HostId, WorkloadId)>,
    pub moves: Moves,
    released_at: Option<Instant>,
    pub lag: ProxyLag,
    pub liveness: Liveness,
    /// The hosts whose restart in place has lost containers.
    pub lost_containers: BTreeSet<HostId>,
}

impl DrainLedger {
    fn drain(&mut self, host: HostId) -> Option<&mut NodeDrain> {
        self.drains.iter_mut().find(|drain| drain.host == host)
    }

    fn older(&self, host: HostId) -> impl Iterator<Item = &NodeDrain> {
        self.drains
            .iter()
            .take_while(move |drain| drain.host != host)
    }

    pub fn enter(&mut self, host: HostId, node: &NodeName) {
        self.drains.retain(|drain| drain.host != host);
        self.drains.push(NodeDrain {
            host,
            node: node.clone(),
            stage: DrainStage::Draining,
            due: None,
            taken: BTreeMap::new(),
        });
    }

    pub fn set_due(&mut self, host: HostId, workloads: impl Iterator<Item = WorkloadId>) {
        if let Some(drain) = self.drain(host) {
            let due = drain.due.insert(BTreeMap::new());
            for id in workloads {
                *due.entry(id).or_default() += 1;
            }
        }
    }

    pub fn begin_restart(&mut self, host: HostId) {
        if let Some(drain) = self.drain(host) {
            drain.stage = DrainStage::Restarting;
            drain.due = Some(BTreeMap::new());
        }
    }

    pub fn release(&mut self, host: HostId) {
        if let Some(drain) = self.drain(host) {
            drain.stage = DrainStage::Back;
            self.released_at = Some(Instant::now());
        }
    }

    pub fn leave(&mut self, host: HostId) {
        self.drains.retain(|drain| drain.host != host);
        self.detached.retain(|_, (on, _)| *on != host);
    }

    pub fn detach(&mut self, host: HostId, pod: &Pod) {
        self.moves.add(pod);
        self.detached
            .insert(pod.metadata.uid.clone(), (host, pod.workload()));
    }

    /// For a pod that gets no copy after all.
    pub fn hand_back(&mut self, pod: &Pod) {
        self.moves.withdraw(pod);
        self.forget_detached(&pod.metadata.uid);
    }

    /// For a pod that is not detached, or has gone.
    pub fn forget_detached(&mut self, uid: &str) {
        self.detached.remove(uid);
    }

    pub fn set_going(&mut self, pod: &Pod, is_going: bool) {
        let uid = &pod.metadata.uid;
        if !is_going {
            self.going.remove(uid);
            self.moves.withdraw(pod);
        } else if self.going.insert(uid.clone()) && !self.is_detached(pod) {
            self.moves.add(pod);
        }
    }

    pub fn evicted(&mut self, host: HostId, pod: &Pod) {
        if self.detached.remove(&pod.metadata.uid).is_none()
            && let Some(drain) = self.drain(host)
        {
            *drain.taken.entry(pod.workload()).or_default() += 1;
        }
    }

    pub fn is_going(&self, pod: &Pod) -> bool {
        self.going.contains(&pod.metadata.uid)
    }

    pub fn is_detached(&self, pod: &Pod) -> bool {
        self.detached.contains_key(&pod.metadata.uid)
    }

    pub fn is_restarting(&self, node: &NodeName) -> bool {
        self.drains
            .iter()
            .any(|drain| drain.node == *node && drain.stage == DrainStage::Restarting)
    }

    pub fn detached_of(&self, id: &WorkloadId) -> usize {
        self.detached.values().filter(|(_, of)| of == id).count()
    }

    /// A drain that has yet to look may have a pod of any workload.
    pub fn due_before(&self, host: HostId, id: &WorkloadId) -> usize {
        let counts = self.older(host).map(|drain| match &drain.due {
            Some(due) => due.get(id).copied().unwrap_or(0),
            None => 1,
        });
        counts.sum()
    }

    pub fn is_behind_another(&self, host: HostId) -> bool {
        self.older(host)
            .any(|drain| drain.stage == DrainStage::Draining)
    }

    pub fn taken_by_others(&self, host: HostId, id: &WorkloadId) -> usize {
        let others = self.drains.iter().filter(|drain| drain.host != host);
        others.filter_map(|drain| drain.taken.get(id)).sum()
    }

    /// Whether a pod that finds no node now may find one soon, with no help from `host`'s drain.
    /// An older drain with pods of the same workload may itself be waiting for this one.
    pub fn may_get_room(&self, host: HostId, id: &WorkloadId) -> bool {
        let mut others = self.drains.iter().filter(|drain| drain.host != host);
        others.any(|drain| drain.stage == DrainStage::Restarting)
            || (self.is_behind_another(host) && self.due_before(host, id) == 0)
            || self
                .released_at
                .is_some_and(|at| at.elapsed() < SCHEDULER_BACKOFF)
    }
}
