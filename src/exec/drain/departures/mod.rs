//! One node's drain: in each round it looks at the pods, asks the plan what to do about each, and
//! does that.

mod act;
mod choose;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::eviction::Answer;
use crate::config::{DrainStrategy, HostId};
use crate::exec::context::Context;
use crate::exec::error::StepError;
use crate::facts::baseline::{Baseline, ReadyCount};
use crate::facts::resources::{Eligibility, Pod, WorkloadId};
use crate::kube::ApiError;
use crate::plan::StepName;
use crate::plan::drain::{Decision, DrainPlan, Move, Obstacle};
use crate::retry::{GaveUp, Progress};
use crate::text::{count, some_of};

/// How far one pod has got.
#[derive(Default)]
struct Departure {
    answer: Answer,
    obstacle: Option<Obstacle>,
    /// When it was last detached or handed back. Its owner takes a moment to act on either.
    relabelled_at: Option<Instant>,
}

struct Departures<'a> {
    context: &'a Context,
    host: HostId,
    plan: &'a DrainPlan,
    /// The pods that were on the node when the drain began, by UID. One that tolerates the cordon
    /// may come back, and would be evicted for ever.
    originals: Option<BTreeMap<String, Departure>>,
    /// Their UIDs, with those of the pods that the drain ignores.
    residents: BTreeSet<String>,
    drained: Drained,
    began: Instant,
    /// When it last evicted a pod, or had an older drain to wait for.
    progress_at: Instant,
    /// When the last of the pods that are stopping has had its grace period. The timeout counts from then.
    grace_ends: Instant,
}

fn replicated<'p>(pods: impl Iterator<Item = &'p Pod>) -> BTreeSet<WorkloadId> {
    pods.filter(|pod| pod.is_replica())
        .map(Pod::workload)
        .collect()
}

fn add_to_baseline(baseline: &mut Baseline, pods: usize, ready_counts: &[ReadyCount]) {
    baseline.pods = baseline.pods.max(pods);
    let workloads = &mut baseline.workloads;
    workloads.retain(|old| ready_counts.iter().all(|new| new.workload != old.workload));
    workloads.extend_from_slice(ready_counts);
}

impl Departures<'_> {
    fn departure(&self, pod: &Pod) -> Option<&Departure> {
        self.originals.as_ref()?.get(&pod.metadata.uid)
    }

    fn departure_mut(&mut self, pod: &Pod) -> &mut Departure {
        self.originals
            .get_or_insert_default()
            .entry(pod.metadata.uid.clone())
            .or_default()
    }

    fn is_safe(&self) -> bool {
        self.plan.settings.strategy == DrainStrategy::Safe
    }

    fn decision(&self, pod: &Pod) -> Decision {
        self.plan.decide(
            pod,
            self.departure(pod).and_then(|one| one.obstacle.as_ref()),
        )
    }

    fn is_leaving(&self, pod: &Pod) -> bool {
        pod.is_terminating()
            || self
                .departure(pod)
                .is_some_and(|one| one.answer.is_evicted())
    }

    /// A pod that was broken before the run may be what exhausts its own budget.
    fn stays(&self, pod: &Pod) -> bool {
        let is_broken = self.plan.profiles.of(&pod.workload()).is_broken(pod);
        let is_refused = self
            .departure(pod)
            .is_some_and(|one| one.answer.is_refused_by_budget());
        self.is_safe()
            && pod.is_active()
            && !self.is_leaving(pod)
            && (self.decision(pod).stays || (is_broken && is_refused))
    }

    /// The workloads that have to get their pods back.
    fn ready_counts(&self, pods: &[Pod]) -> Vec<ReadyCount> {
        if !self.is_safe() {
            return Vec::new();
        }
        let mut ready_counts = Vec::new();
        for workload in replicated(pods.iter().filter(|pod| pod.is_ready())) {
            let profile = self.plan.profiles.of(&workload);
            if !profile.is_stalled {
                let ready = profile.ready;
                ready_counts.push(ReadyCount { workload, ready });
            }
        }
        ready_counts
    }

    /// Notes on the Node what it ran, before any pod is touched.
    async fn record(&mut self, pods: &[Pod]) -> Result<(), ApiError> {
        let api = &self.context.api;
        let all = api.pods_on(&self.plan.node, None).await?;
        self.residents = all.iter().map(|pod| pod.metadata.uid.clone()).collect();
        let active = all.iter().filter(|pod| pod.is_active()).count();
        let ready_counts = self.ready_counts(pods);
        let edited = api.edit_node(&self.plan.node, |node| {
            Baseline::edit(node, |baseline| {
                add_to_baseline(baseline, active, &ready_counts)
            })
        });
        edited.await.map(drop)
    }

    /// The original pods that are still there.
    async fn remaining(&mut self) -> Result<Vec<Pod>, ApiError> {
        let settings = &self.plan.settings;
        let mut pods = self
            .context
            .api
            .pods_on(&self.plan.node, settings.pod_selector.as_deref())
            .await?;
        pods.retain(|pod| pod.eligibility(settings) != Eligibility::Ignored);
        if self.originals.is_none() {
            if !pods.is_empty() {
                self.record(&pods).await?;
            }
            self.originals = Some(
                pods.iter()
                    .map(|pod| (pod.metadata.uid.clone(), Departure::default()))
                    .collect(),
            );
        }
        pods.retain(|pod| {
            self.departure(pod)
                .is_some_and(|one| !one.answer.is_given_up(pod, settings))
        });
        let present: BTreeSet<&String> = pods
            .iter()
            .filter(|pod| pod.is_active())
            .map(|pod| &pod.metadata.uid)
            .collect();
        for uid in self
            .originals
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(|uid| !present.contains(uid))
        {
            self.context.drains.ledger().forget_detached(uid);
        }
        Ok(pods)
    }

    fn check_settings(&self, pods: &[Pod]) -> Result<(), StepError> {
        let mut blockers = Vec::new();
        for pod in pods {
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
            .find_map(|pod| match &self.departure(pod)?.answer {
                Answer::Refused { error, .. } => Some(format!(
                    "pod {} may not be evicted: {error}",
                    pod.metadata.full_name()
                )),
                _ => None,
            })
    }

    /// Returns what is waited for.
    async fn move_on(&mut self, going: &[&Pod]) -> Result<Option<String>, StepError> {
        let mut due = going.to_vec();
        due.retain(|pod| !self.is_leaving(pod));
        let may_ask = due
            .iter()
            .all(|pod| self.departure(pod).is_some_and(|one| one.answer.may_ask()));
        if !may_ask {
            return Ok(self.refusal(&due));
        }
        let (paced, free): (Vec<&Pod>, Vec<&Pod>) = due
            .iter()
            .partition(|pod| self.is_safe() && pod.is_active());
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

    /// Where pods go in turn, the timeout is for one of them and not for all.
    async fn round_in_time(&mut self) -> Result<Progress, StepError> {
        // Not `patiently`: the API answers 500 for good to the eviction of a pod with two budgets.
        let progress = match self.round().await {
            Err(StepError::Api(error)) if error.is_transient() => Progress::waiting(error),
            progress => progress?,
        };
        let since = if self.is_safe() {
            self.progress_at
        } else {
            self.began
        };
        let since = since.max(self.grace_ends);
        let after = self.plan.settings.timeout;
        match progress {
            Progress::Waiting(what) if since.elapsed() >= after => Err(GaveUp {
                after,
                last: Some(what),
            }
            .into()),
            progress => Ok(progress),
        }
    }

    async fn round(&mut self) -> Result<Progress, StepError> {
        let pods = self.remaining().await?;
        self.check_settings(&pods)?;
        self.publish_due(&pods);
        for pod in pods.iter().filter(|pod| pod.is_terminating()) {
            let Some(departure) = self.departure(pod) else {
                continue;
            };
            let since = departure.answer.evicted_at().unwrap_or(self.began);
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

/// How a drain has left its node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    Empty,
    PodsStay,
}

pub async fn empty(
    context: &Context,
    host: HostId,
    plan: &DrainPlan,
) -> Result<Drained, StepError> {
    context.step(host, StepName::Drain, "");
    context.drains.ledger().enter(host, &plan.node);
    let mut departures = Departures {
        began: Instant::now(),
        context,
        host,
        plan,
        originals: None,
        residents: BTreeSet::new(),
        drained: Drained::Empty,
        progress_at: Instant::now(),
        grace_ends: Instant::now(),
    };
    // A round is never cut short, as the ledger would then hold moves that were not made.
    context
        .wait(host, StepName::Drain, Duration::MAX, async || {
            departures.round_in_time().await
        })
        .await?;
    Ok(departures.drained)
}
