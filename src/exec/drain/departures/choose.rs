//! Asking the plan what to do about each pod, given how its workload is doing.

use super::{Departures, replicated};
use crate::exec::drain::ledger::Ledger;
use crate::exec::drain::mirror::Mirror;
use crate::exec::drain::standing::{SETTLE, WorkloadView};
use crate::facts::resources::{Pod, WorkloadId};
use crate::kube::ApiError;
use crate::plan::drain::{Move, Situation, Standing};
use crate::retry::Progress;

impl Departures<'_> {
    async fn view(&self, pods: &[&Pod]) -> Result<tokio::sync::MutexGuard<'_, Mirror>, ApiError> {
        let api = &self.context.api;
        let mut mirror = self.context.drains.view(api).await?;
        for id in &replicated(pods.iter().copied()) {
            let group = mirror.group(id);
            group.read_owner(api, id).await?;
            group.read_endpoints(api, self.plan.profiles.of(id)).await?;
        }
        Ok(mirror)
    }

    fn standing(
        &self,
        mirror: &mut Mirror,
        ledger: &Ledger,
        id: &WorkloadId,
        is_in_question: impl Fn(&Pod) -> bool,
    ) -> Standing {
        let workload = WorkloadView {
            id,
            group: mirror.group(id),
            profile: self.plan.profiles.of(id),
            ledger,
            host: self.host,
            node: &self.plan.node,
            is_original: &|pod| self.residents.contains(&pod.metadata.uid),
        };
        workload.standing(is_in_question)
    }

    fn next_move(
        &self,
        mirror: &mut Mirror,
        ledger: &Ledger,
        pod: &Pod,
        others_are_moving: bool,
    ) -> Move {
        let id = pod.workload();
        let relabelled_at = self.departure(pod).and_then(|one| one.relabelled_at);
        self.plan.next_move(&Situation {
            pod,
            decision: self.decision(pod),
            is_detached: ledger.is_detached(pod),
            is_just_relabelled: relabelled_at.is_some_and(|at| at.elapsed() < SETTLE),
            standing: self.standing(mirror, ledger, &id, |other| {
                other.metadata.uid == pod.metadata.uid
            }),
            others_are_moving,
            may_proxies_lag: ledger.may_proxies_lag(),
        })
    }

    /// Each move is in the ledger before the next is chosen, and before another drain chooses any.
    pub(super) async fn choose<'p>(
        &self,
        due: &[&'p Pod],
    ) -> Result<Vec<(&'p Pod, Move)>, ApiError> {
        let mut mirror = self.view(due).await?;
        let mut ledger = self.context.drains.ledger();
        let others_are_moving = due.iter().any(|pod| !self.decision(pod).goes_last());
        let mut moves = Vec::new();
        for pod in due {
            let next = self.next_move(&mut mirror, &ledger, pod, others_are_moving);
            match next {
                Move::Detach => ledger.detach(self.host, pod),
                Move::Evict => ledger.set_going(pod, true),
                _ => {}
            }
            moves.push((*pod, next));
        }
        Ok(moves)
    }

    /// The pods that stay are not Ready for a moment when the kubelet restarts, so their workloads
    /// have to be able to spare them.
    pub(super) async fn clear_for_restart(&self, staying: &[&Pod]) -> Result<Progress, ApiError> {
        if !staying.is_empty() {
            let mut mirror = self.view(staying).await?;
            let ledger = self.context.drains.ledger();
            for id in &replicated(staying.iter().copied()) {
                let is_here = |pod: &Pod| pod.spec.node_name == self.plan.node;
                let here = staying
                    .iter()
                    .filter(|pod| pod.is_ready() && pod.workload() == *id)
                    .count();
                let standing = self.standing(&mut mirror, &ledger, id, is_here);
                if let Some(what) = standing.before_restart(self.plan.profiles.of(id), here) {
                    return Ok(Progress::Waiting(format!("{id}: waiting for {what}")));
                }
            }
        }
        self.context.drains.ledger().begin_restart(self.host);
        Ok(Progress::Done)
    }
}
