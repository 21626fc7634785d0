//! The pods that stay: which they are in a restart in place, and when the restart may begin under them.

use tokio::time::Instant;

use super::state::Evictions;
use crate::api::ApiError;
use crate::exec::context::Context;
use crate::exec::context::drains::View;
use crate::exec::context::drains::ledger::DrainLedger;
use crate::exec::context::drains::pod_cache::PodCache;
use crate::k8s::resources::{Pod, WorkloadId};
use crate::plan::policy::drain::{DrainPlan, Peer};
use crate::retry::Progress;

fn peers<'a>(cache: &'a PodCache, ledger: &DrainLedger, id: &WorkloadId) -> Vec<Peer<'a>> {
    let pods = cache.pods_of(id).filter(|pod| !ledger.is_going(pod));
    pods.map(|pod| Peer {
        pod,
        is_away: ledger.is_restarting(&pod.spec.node_name)
            || ledger.liveness.is_silent(&pod.spec.node_name),
    })
    .collect()
}

/// The plan of a restart in place, for the `movable` pods that the node has now. None is moved on
/// the word of a copy that may not show the last host's pods as Ready again.
pub async fn finding_hurt_pods(
    context: &Context,
    plan: &DrainPlan,
    movable: &[Pod],
) -> Result<DrainPlan, ApiError> {
    let (api, drains, movable) = (&context.api, &context.drains, Vec::from_iter(movable));
    let judge = |cache: View| {
        let ledger = drains.ledger();
        plan.clone()
            .finding_hurt_pods(&movable, &|id| peers(&cache, &ledger, id))
    };
    let recent = judge(drains.recent_view(api).await?);
    if movable.iter().all(|pod| recent.spares(pod)) {
        return Ok(recent);
    }
    Ok(judge(drains.view(api).await?))
}

impl Evictions<'_> {
    /// A workload that cannot spare its pods here yet. In a restart in place they serve on, so a
    /// proxy that is late to learn of their siblings does no harm.
    fn awaited_workload(
        &self,
        cache: &PodCache,
        ledger: &DrainLedger,
        staying: &[&Pod],
    ) -> Option<String> {
        let has_to_settle = self.plan.in_place.is_none();
        let is_here = |pod: &Pod| pod.spec.node_name == self.plan.node;
        Pod::replicated(staying.iter().copied())
            .iter()
            .find_map(|id| {
                let here = staying
                    .iter()
                    .filter(|pod| pod.is_ready() && pod.workload() == *id);
                let health = self.health(cache, ledger, id, has_to_settle, is_here);
                let what = health.before_restart(self.plan.limits.of(id), here.count())?;
                Some(format!("{id}: waiting for {what}"))
            })
    }

    fn awaited_group(&self, cache: &PodCache, staying: &[&Pod]) -> Option<String> {
        let ledger = self.context.drains.ledger();
        let here = Vec::from_iter(staying.iter().copied().chain(&self.ignored));
        self.awaited_workload(cache, &ledger, staying).or_else(|| {
            self.plan
                .awaited_minimum(&here, &|id| peers(cache, &ledger, id))
        })
    }

    /// A budget that does not let a pod stop where it is. An operator may have made it during the run.
    async fn awaited_budget(&self, staying: &[&Pod]) -> Option<String> {
        for pod in staying.iter().filter(|pod| self.plan.stops_in_place(pod)) {
            if let Err(error) = self.context.api.preview_eviction(pod).await {
                let name = pod.metadata.full_name();
                return Some(format!(
                    "pod {name} may not be stopped without `--allow break-budgets`: {error}"
                ));
            }
        }
        None
    }

    /// The node's pods count as away during the restart, so their workloads, Services and budgets
    /// have to be able to spare them. `staying` are those that the drain concerns.
    pub async fn clear_for_restart(&mut self, staying: &[&Pod]) -> Result<Progress, ApiError> {
        let now = self.began_at + self.began.elapsed().as_secs() as i64;
        if let Some(what) = self.plan.awaited_young_pod(staying, now) {
            self.progress_at = Instant::now();
            return Ok(Progress::Waiting(what));
        }
        if let Some(what) = self.awaited_budget(staying).await {
            return Ok(Progress::Waiting(what));
        }
        if !staying.is_empty() {
            let mut relying = staying.to_vec();
            relying.retain(|pod| self.plan.stops_serving(pod));
            self.ask_siblings(staying, &relying).await?;
        }
        let (api, drains) = (&self.context.api, &self.context.drains);
        let cache = match self.plan.in_place {
            // A workload's size has to be read only once it seems short of pods.
            Some(_) if !self.has_waited => Some(drains.recent_view(api).await?),
            None if staying.is_empty() => None,
            _ => Some(self.view(staying).await?),
        };
        let awaited = cache.and_then(|cache| self.awaited_group(&cache, staying));
        if let Some(what) = awaited {
            self.has_waited = true;
            return Ok(Progress::Waiting(what));
        }
        self.context.drains.ledger().begin_restart(self.host);
        Ok(Progress::Done)
    }
}
