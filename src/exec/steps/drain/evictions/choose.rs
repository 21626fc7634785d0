//! Asking the plan what to do about each pod, given how its workload is doing.

use std::cmp::Reverse;
use std::time::Duration;

use super::state::Evictions;
use crate::api::ApiError;
use crate::exec::context::drains::View;
use crate::exec::context::drains::ledger::DrainLedger;
use crate::exec::context::drains::pod_cache::PodCache;
use crate::k8s::resources::{Pod, WorkloadId};
use crate::plan::policy::drain::{
    Fate, Move, PodState, Room, SETTLE, Scheduler, Situation, WorkloadHealth, WorkloadView,
    next_move,
};

const MANAGER_LEASE: &str = "kube-controller-manager";

impl Evictions<'_> {
    pub async fn view(&self, pods: &[&Pod]) -> Result<View<'_>, ApiError> {
        let api = &self.context.api;
        let mut cache = self.context.drains.view(api).await?;
        for id in &Pod::replicated(pods.iter().copied()) {
            let group = cache.group(id);
            group.read_scale(api, id).await?;
            group
                .read_endpoints(api, &self.plan.limits.of(id).services)
                .await?;
        }
        Ok(cache)
    }

    /// A pod that has newly turned Ready counts only once the proxies know it, if it `has_to_settle`.
    pub fn health(
        &self,
        cache: &PodCache,
        ledger: &DrainLedger,
        id: &WorkloadId,
        has_to_settle: bool,
        is_in_question: impl Fn(&Pod) -> bool,
    ) -> WorkloadHealth {
        let group = cache.get(id);
        let pods = group.active().map(|entry| PodState {
            pod: &entry.pod,
            ready_for: match entry.ready_at {
                Some(at) if has_to_settle => Some(at.elapsed()),
                _ => None,
            },
            in_endpoints: entry.in_endpoints || !has_to_settle,
            unschedulable_for: entry.unschedulable_at.map(|at| at.elapsed()),
            is_going: ledger.is_going(&entry.pod),
            is_detached: ledger.is_detached(&entry.pod),
            is_on_restarting_node: ledger.is_restarting(&entry.pod.spec.node_name),
            is_on_silent_node: ledger.liveness.is_silent(&entry.pod.spec.node_name),
            has_returned: entry.pod.spec.node_name == self.plan.node
                && !self.pods_on_node.contains(&entry.pod.metadata.uid),
        });
        let workload = WorkloadView {
            limits: self.plan.limits.of(id),
            pods: pods.collect(),
            scale: &group.scale,
            detached: ledger.detached_of(id),
            ahead: ledger.due_before(self.host, id),
            may_get_room: ledger.may_get_room(self.host, id),
        };
        workload.health(is_in_question)
    }

    fn situation<'s>(
        &'s self,
        cache: &PodCache,
        ledger: &DrainLedger,
        pod: &'s Pod,
        others_are_moving: bool,
    ) -> Situation<'s> {
        let relabelled_at = self
            .eviction(pod)
            .and_then(|eviction| eviction.relabelled_at);
        Situation {
            pod,
            decision: self.decision(pod),
            obstacle: self.obstacle(pod),
            is_detached: ledger.is_detached(pod),
            is_just_relabelled: relabelled_at.is_some_and(|at| at.elapsed() < SETTLE),
            health: self.health(cache, ledger, &pod.workload(), true, |other| {
                other.metadata.uid == pod.metadata.uid
            }),
            others_are_moving,
            may_proxies_lag: ledger.lag.is_possible(&self.context.api.outages()),
            elapsed: self.began.elapsed(),
            is_overdue: self.is_overdue(),
        }
    }

    fn room<'r>(
        &self,
        scheduler: &'r Scheduler,
        cache: &'r PodCache,
        ledger: &'r DrainLedger,
        pod: &Pod,
    ) -> Room<'r> {
        let others = cache
            .pods()
            .filter(|other| other.metadata.uid != pod.metadata.uid);
        let siblings = cache
            .pods_of(&pod.workload())
            .filter(|other| other.spec.node_name != self.plan.node);
        let blocked_at = self.eviction(pod).and_then(|eviction| eviction.blocked_at);
        let mut rivals = Vec::from_iter(ledger.moves.pods());
        rivals.retain(|other| other.metadata.uid != pod.metadata.uid);
        rivals.extend(cache.pods().filter(|other| other.awaits_scheduler()));
        Room {
            scheduler,
            rivals,
            detached: Vec::from_iter(others.filter(|other| ledger.is_detached(other))),
            sibling_nodes: siblings.map(|other| &*other.spec.node_name).collect(),
            may_grow: ledger.may_get_room(self.host, &pod.workload()),
            blocked_for: blocked_at.map_or(Duration::ZERO, |at| at.elapsed()),
        }
    }

    /// Looks closer before these pods are detached or evicted. Each move is in the ledger before the
    /// next is chosen, and before another drain chooses any.
    async fn confirm<'p>(
        &self,
        pods: &[&'p Pod],
        others_are_moving: bool,
    ) -> Result<Vec<(&'p Pod, Move)>, ApiError> {
        let (api, drains) = (&self.context.api, &self.context.drains);
        let nodes = api.nodes().await?;
        let cache = drains.recent_view(api).await?;
        let scheduler = Scheduler::live(&nodes, cache.pods());
        let mut ledger = drains.ledger();
        let mut moves = Vec::new();
        for pod in pods {
            let now = self.situation(&cache, &ledger, pod, others_are_moving);
            let mut next = next_move(&self.plan, &now);
            if now.needs_room(&next) {
                next = self
                    .room(&scheduler, &cache, &ledger, pod)
                    .vet(&self.plan, &now, next);
            }
            match next {
                Move::Detach => ledger.detach(self.host, pod),
                Move::Evict => ledger.set_going(pod, true),
                _ => {}
            }
            moves.push((*pod, next));
        }
        Ok(moves)
    }

    pub async fn choose<'p>(&self, due: &[&'p Pod]) -> Result<Vec<(&'p Pod, Move)>, ApiError> {
        let (api, drains) = (&self.context.api, &self.context.drains);
        let others_are_moving = due
            .iter()
            .any(|pod| !self.decision(pod).goes_last() || self.is_finishing(pod));
        if due
            .iter()
            .any(|pod| !self.plan.limits.of(&pod.workload()).services.is_empty())
        {
            let lease = api
                .tenure(&("kube-system".to_owned(), MANAGER_LEASE.to_owned()))
                .await?;
            drains.ledger().lag.see(&lease);
        }
        let (mut moves, mut ready_to_go) = (Vec::new(), Vec::new());
        {
            let cache = self.view(due).await?;
            let ledger = drains.ledger();
            for pod in due {
                match next_move(
                    &self.plan,
                    &self.situation(&cache, &ledger, pod, others_are_moving),
                ) {
                    Move::Detach | Move::Evict => ready_to_go.push(*pod),
                    next => moves.push((*pod, next)),
                }
            }
        }
        // The last free room goes to the pod that would otherwise preempt for it.
        ready_to_go.sort_by_key(|pod| Reverse(pod.spec.priority));
        // A copy that has just turned Ready vouches for its own host.
        let mut relying = ready_to_go.clone();
        relying.retain(|pod| self.decision(pod).fate != Fate::ReplaceFirst);
        self.ask_siblings(due, &relying).await?;
        if !ready_to_go.is_empty() {
            moves.extend(self.confirm(&ready_to_go, others_are_moving).await?);
        }
        Ok(moves)
    }
}
