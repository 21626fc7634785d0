//! Asking the plan what to do about each pod, given how its workload is doing.

use super::state::Evictions;
use crate::api::ApiError;
use crate::exec::context::drains::View;
use crate::exec::context::drains::ledger::DrainLedger;
use crate::exec::context::drains::pod_cache::PodCache;
use crate::k8s::resources::{Pod, WorkloadId};
use crate::plan::policy::drain::{
    Move, PodState, SETTLE, Situation, WorkloadHealth, WorkloadView, next_move,
};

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
        cache: &mut PodCache,
        ledger: &DrainLedger,
        id: &WorkloadId,
        has_to_settle: bool,
        is_in_question: impl Fn(&Pod) -> bool,
    ) -> WorkloadHealth {
        let group = cache.group(id);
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

    fn next_move(
        &self,
        cache: &mut PodCache,
        ledger: &DrainLedger,
        pod: &Pod,
        others_are_moving: bool,
    ) -> Move {
        let id = pod.workload();
        let relabelled_at = self
            .eviction(pod)
            .and_then(|eviction| eviction.relabelled_at);
        next_move(
            &self.plan,
            &Situation {
                pod,
                decision: self.decision(pod),
                is_detached: ledger.is_detached(pod),
                is_just_relabelled: relabelled_at.is_some_and(|at| at.elapsed() < SETTLE),
                health: self.health(cache, ledger, &id, true, |other| {
                    other.metadata.uid == pod.metadata.uid
                }),
                others_are_moving,
                may_proxies_lag: ledger.may_proxies_lag(),
            },
        )
    }

    /// Each move is in the ledger before the next is chosen, and before another drain chooses any.
    pub async fn choose<'p>(&self, due: &[&'p Pod]) -> Result<Vec<(&'p Pod, Move)>, ApiError> {
        let mut cache = self.view(due).await?;
        let mut ledger = self.context.drains.ledger();
        let others_are_moving = due.iter().any(|pod| !self.decision(pod).goes_last());
        let mut moves = Vec::new();
        for pod in due {
            let next = self.next_move(&mut cache, &ledger, pod, others_are_moving);
            match next {
                Move::Detach => ledger.detach(self.host, pod),
                Move::Evict => ledger.set_going(pod, true),
                _ => {}
            }
            moves.push((*pod, next));
        }
        Ok(moves)
    }
}
