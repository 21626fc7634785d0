//! A restart in place: which of a node's pods it would hurt, and what it has to wait for. All other
//! pods stay.

use std::collections::BTreeMap;

use super::fate::{DrainPlan, Fate, Hurt};
use super::minimums::Minimum;
use crate::k8s::resources::{Pod, WorkloadId};

/// A pod that runs once is waited for until it is this old. One that ends while containerd is away
/// loses its exit status, and an older one is unlikely to end in just those seconds.
const YOUNG_JOB_SECONDS: i64 = 120;

/// Even a kubelet that keeps pods Ready does not trust the status of a younger container.
const YOUNG_CONTAINER_SECONDS: i64 = 10;

/// An active pod, on any node.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub pod: &'a Pod,
    /// Whether its kubelet may stop at any moment, so that its status counts for nothing.
    pub is_away: bool,
}

/// The active pods of each workload.
pub type Peers<'a> = dyn Fn(&WorkloadId) -> Vec<Peer<'a>> + 'a;

/// The pods that count towards a minimum, or will once their hosts are back.
fn members<'a>(minimum: &Minimum, peers: &Peers<'a>) -> Vec<Peer<'a>> {
    let pods = minimum.workloads.iter().flat_map(peers);
    pods.filter(|peer| minimum.covers(peer.pod) && (peer.is_away || peer.pod.is_ready()))
        .collect()
}

impl DrainPlan {
    /// Whether moving the pod keeps a minimum that has this many `members`. An eviction that would
    /// break a budget is asked for all the same, as the budget has to stop the rollout.
    fn moving_helps(&self, pod: &Pod, minimum: &Minimum, members: usize) -> bool {
        match self.decide_in_full(pod, None).fate {
            Fate::ReplaceFirst => true,
            Fate::Evict => minimum.is_budget() || members > minimum.least(),
            Fate::Stay | Fate::Interrupt => false,
        }
    }

    /// Adds as many pods as have to move for the minimum to hold while the node's probed pods are not Ready.
    fn keep_minimum(
        &self,
        minimum: &Minimum,
        movable: &[&Pod],
        peers: &Peers,
        hurt: &mut BTreeMap<String, Hurt>,
    ) {
        let members = members(minimum, peers);
        let is_moving = |pod: &Pod| matches!(hurt.get(&pod.metadata.uid), Some(Hurt::Moves(_)));
        let mut unready = Vec::from_iter(members.iter().map(|peer| peer.pod));
        unready.retain(|pod| pod.spec.node_name == self.node && pod.is_probed() && !is_moving(pod));
        let mut short = minimum
            .least()
            .saturating_sub(members.len() - unready.len());
        let why = if minimum.is_budget() {
            "its disruption budget cannot spare it"
        } else {
            "it is the last endpoint of a Service"
        };
        for pod in &unready {
            let is_movable = movable
                .iter()
                .any(|other| other.metadata.uid == pod.metadata.uid);
            if short > 0 && is_movable && self.moving_helps(pod, minimum, members.len()) {
                hurt.insert(pod.metadata.uid.clone(), Hurt::Moves(why));
                short -= 1;
            }
        }
        let why = match short {
            // Moving the pod would take those clients' endpoint away for good.
            0 if minimum.is_local() => "a Service sends this node's clients only to its own pods",
            0 => return,
            _ => why,
        };
        for pod in unready {
            hurt.entry(pod.metadata.uid.clone())
                .or_insert(Hurt::TurnsUnready(why));
        }
    }

    /// Notes the pods that a restart in place would hurt. `movable` are those that the drain concerns.
    pub fn finding_hurt_pods(mut self, movable: &[&Pod], peers: &Peers) -> Self {
        let Some(in_place) = &self.in_place else {
            return self;
        };
        let mut hurt = BTreeMap::new();
        // A kubelet that starts admits its pods again, by the labels that its Node has then.
        for pod in movable.iter().filter(|pod| pod.is_active()) {
            if !in_place.labelled.iter().all(|node| pod.accepts(node)) {
                let why = "it selects a label that this node no longer has";
                hurt.insert(pod.metadata.uid.clone(), Hurt::Moves(why));
            }
        }
        if in_place.resets_readiness {
            for minimum in self.minimums.counting(movable) {
                self.keep_minimum(minimum, movable, peers, &mut hurt);
            }
        }
        if let Some(in_place) = &mut self.in_place {
            in_place.hurt = hurt;
        }
        self
    }

    /// Whether the restart would take a Service or a budget under its minimum, which other hosts in
    /// flight will make up. `here` are the node's pods.
    pub fn awaited_minimum(&self, here: &[&Pod], peers: &Peers) -> Option<String> {
        let minimums = self.minimums.counting(here);
        let short = minimums.into_iter().find(|minimum| {
            let mut elsewhere = members(minimum, peers);
            elsewhere.retain(|peer| peer.pod.spec.node_name != self.node);
            let serving = elsewhere.iter().filter(|peer| !peer.is_away).count();
            serving < minimum.least() && serving < elsewhere.len()
        })?;
        Some(format!(
            "{short}: waiting for its pods on other hosts to be back"
        ))
    }

    /// A pod of `here` that is too young for the restart. `now` is by the operator's clock.
    pub fn awaited_young_pod(&self, here: &[&Pod], now: i64) -> Option<String> {
        if !self.keeps_containers {
            return None;
        }
        let is_younger = |since: Option<i64>, seconds: i64| {
            since.is_some_and(|since| (now + self.clock_offset - since).abs() < seconds)
        };
        let keeps_readiness = self
            .in_place
            .as_ref()
            .is_some_and(|in_place| !in_place.resets_readiness);
        here.iter().filter(|pod| pod.is_active()).find_map(|pod| {
            let name = pod.metadata.full_name();
            if pod.runs_once() && !pod.is_bare() && is_younger(pod.started_at(), YOUNG_JOB_SECONDS)
            {
                return Some(format!("waiting for pod {name} to finish"));
            }
            let would_turn_unready = keeps_readiness
                && pod.is_probed()
                && is_younger(pod.last_container_start(), YOUNG_CONTAINER_SECONDS)
                && !self.minimums.counting(&[pod]).is_empty();
            would_turn_unready.then(|| {
                format!("waiting for pod {name} to have run for {YOUNG_CONTAINER_SECONDS} s")
            })
        })
    }
}
