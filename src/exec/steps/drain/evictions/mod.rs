//! One node's drain: in each round it looks at the pods, asks the plan what to do about each, and
//! does that.

mod act;
mod choose;
mod siblings;
mod state;
mod staying;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

pub use state::Drained;
use state::{Eviction, Evictions};

use super::detachment;
use super::eviction::EvictionReply;
use crate::api::ApiError;
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::k8s::baseline::{Baseline, ReadyCount};
use crate::k8s::detached;
use crate::k8s::resources::{Eligibility, Pod, WorkloadId};
use crate::plan::StepName;
use crate::plan::policy::drain::{DrainPlan, Move};
use crate::retry::Progress;
use crate::text::{count, some_of};

fn add_to_baseline(baseline: &mut Baseline, pods: usize, ready_counts: &[ReadyCount]) {
    baseline.pods = baseline.pods.max(pods);
    let workloads = &mut baseline.workloads;
    workloads.retain(|old| ready_counts.iter().all(|new| new.workload != old.workload));
    workloads.extend_from_slice(ready_counts);
}

impl Evictions<'_> {
    /// Notes on the Node what it ran, before any pod is touched.
    async fn record(&self, pods: &[Pod]) -> Result<(), ApiError> {
        let all = pods.iter().chain(&self.ignored);
        let active = all.filter(|pod| pod.is_active()).count();
        let ready_counts = self.plan.awaited_workloads(pods);
        let edited = self.context.api.edit_node(&self.plan.node, |node| {
            Baseline::edit(node, |baseline| {
                add_to_baseline(baseline, active, &ready_counts)
            })
        });
        edited.await.map(drop)
    }

    /// Takes the first look at the node. The drain concerns `pods`, of those that were `listed`.
    async fn begin(&mut self, pods: &[Pod], listed: Vec<Pod>) -> Result<(), ApiError> {
        self.ignored = match self.plan.settings.pod_selector {
            Some(_) => self.context.api.pods_on(&self.plan.node, None).await?,
            None => listed,
        };
        let uid = |pod: &Pod| pod.metadata.uid.clone();
        self.pods_on_node = self.ignored.iter().map(uid).collect();
        self.ignored
            .retain(|pod| pods.iter().all(|own| own.metadata.uid != pod.metadata.uid));
        if self.plan.in_place.is_some() {
            self.plan = staying::finding_hurt_pods(self.context, &self.plan, pods).await?;
        }
        if !pods.iter().all(|pod| self.plan.spares(pod)) {
            self.record(pods).await?;
        }
        self.originals = Some(
            pods.iter()
                .map(|pod| (uid(pod), Eviction::default()))
                .collect(),
        );
        Ok(())
    }

    /// The original pods that are still there.
    async fn remaining(&mut self) -> Result<Vec<Pod>, ApiError> {
        let settings = self.plan.settings.clone();
        let api = &self.context.api;
        let listed = api
            .pods_on(&self.plan.node, settings.pod_selector.as_deref())
            .await?;
        let mut pods = listed.clone();
        pods.retain(|pod| pod.eligibility(&settings) != Eligibility::Ignored);
        if self.originals.is_none() {
            self.begin(&pods, listed).await?;
        }
        pods.retain(|pod| {
            self.eviction(pod)
                .is_some_and(|eviction| !eviction.answer.is_given_up(pod, &settings))
        });
        pods.retain(|pod| pod.is_active() || !self.plan.spares(pod));
        // A controller's timer hands a pod back if this run has been without its lock.
        let still_detached: BTreeSet<&String> = pods
            .iter()
            .filter(|pod| pod.is_active() && detached::origin(pod).is_some())
            .map(|pod| &pod.metadata.uid)
            .collect();
        for uid in self
            .originals
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(|uid| !still_detached.contains(uid))
        {
            self.context.drains.ledger().forget_detached(uid);
        }
        Ok(pods)
    }

    fn check_settings(&self, pods: &[Pod]) -> Result<(), StepError> {
        let mut blockers = Vec::new();
        for pod in pods.iter().filter(|pod| !self.plan.spares(pod)) {
            if let Eligibility::Blocks(why) = pod.eligibility(&self.plan.settings) {
                blockers.push(format!("pod {} {why}", pod.metadata.full_name()));
            }
        }
        if blockers.is_empty() {
            Ok(())
        } else {
            Err(StepError::NotAllowed(blockers))
        }
    }

    fn refusal(&self, pods: &[&Pod]) -> Option<String> {
        pods.iter()
            .find_map(|pod| match &self.eviction(pod)?.answer {
                EvictionReply::Refused { error, .. } => Some(format!(
                    "pod {} may not be evicted: {error}",
                    pod.metadata.full_name()
                )),
                _ => None,
            })
    }

    /// Chooses and makes the next move for each pod that has to go, and returns what the drain waits for.
    async fn move_on(&mut self, going: &[&Pod]) -> Result<Option<String>, StepError> {
        let mut due = going.to_vec();
        due.retain(|pod| !self.is_leaving(pod));
        let may_ask = due.iter().all(|pod| {
            self.eviction(pod)
                .is_some_and(|eviction| eviction.answer.may_ask())
        });
        if !may_ask {
            return Ok(self.refusal(&due));
        }
        let (paced, free): (Vec<&Pod>, Vec<&Pod>) = due
            .iter()
            .partition(|pod| self.plan.is_safe() && pod.is_active());
        let mut moves: Vec<(&Pod, Move)> = free.into_iter().map(|pod| (pod, Move::Evict)).collect();
        if !paced.is_empty() {
            moves.extend(self.choose(&paced).await?);
        }
        let awaited = self.make(moves).await?;
        Ok(self.refusal(&due).or(awaited))
    }

    fn publish_due(&self, pods: &[Pod]) {
        let mut ledger = self.context.drains.ledger();
        let due = pods
            .iter()
            .filter(|pod| pod.is_active() && !self.is_leaving(pod) && !ledger.is_detached(pod));
        let workloads: Vec<WorkloadId> = due.map(Pod::workload).collect();
        ledger.set_due(self.host, workloads.into_iter());
    }

    async fn round_in_time(&mut self) -> Result<Progress, StepError> {
        // A round that began in time may not have asked for the last resort.
        let was_overdue = self.is_overdue();
        // Not `wait_out_server_errors`: the API answers 500 for good to the eviction of a pod with two budgets.
        let progress = match self.round().await {
            Err(StepError::Api(error)) if error.is_transient() => Progress::waiting(error),
            progress => progress?,
        };
        match progress {
            Progress::Waiting(what) if was_overdue && self.is_overdue() => {
                Err(StepError::gave_up(self.plan.settings.timeout, what))
            }
            progress => Ok(progress),
        }
    }

    async fn round(&mut self) -> Result<Progress, StepError> {
        let pods = self.remaining().await?;
        self.check_settings(&pods)?;
        self.publish_due(&pods);
        for pod in pods.iter().filter(|pod| pod.is_terminating()) {
            let Some(eviction) = self.eviction(pod) else {
                continue;
            };
            let since = eviction.answer.evicted_at().unwrap_or(self.began);
            self.grace_ends = self
                .grace_ends
                .max(since + pod.grace_period(&self.plan.settings));
        }
        if self.context.drains.ledger().is_behind_another(self.host) {
            self.progress_at = Instant::now();
        }
        let (staying, going): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| self.stays(pod));
        self.drained = if staying.is_empty() {
            Drained::Empty
        } else {
            Drained::PodsStay
        };
        if going.is_empty() {
            return Ok(self.clear_for_restart(&staying).await?);
        }
        let awaited = self.move_on(&going).await?;
        let names = some_of(going.iter().map(|pod| pod.metadata.full_name()), 2);
        Ok(Progress::Waiting(awaited.unwrap_or_else(|| {
            format!("{} to stop: {names}", count(going.len(), "pod"))
        })))
    }
}

pub async fn empty(
    context: &Context,
    host: HostId,
    plan: &DrainPlan,
) -> Result<Drained, StepError> {
    if plan.in_place.is_none() {
        context.step(host, StepName::Drain, "");
    }
    context.drains.ledger().enter(host, &plan.node);
    let mut evictions = Evictions {
        began: Instant::now(),
        began_at: (context.clock)(),
        context,
        host,
        plan: plan.clone(),
        ignored: Vec::new(),
        originals: None,
        pods_on_node: BTreeSet::new(),
        drained: Drained::Empty,
        has_waited: false,
        progress_at: Instant::now(),
        grace_ends: Instant::now(),
    };
    // A round is never cut short, as the ledger would then hold moves that were not made.
    context
        .wait(host, StepName::Drain, Duration::MAX, async || {
            evictions.round_in_time().await
        })
        .await?;
    let mut originals = evictions.originals.iter().flat_map(BTreeMap::values);
    if originals.any(|eviction| eviction.relabelled_at.is_some()) {
        detachment::stop_timers(context, &plan.node).await;
    }
    Ok(evictions.drained)
}
