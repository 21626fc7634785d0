//! One node's drain: in each round it looks at the pods, asks the plan what to do about each, and
//! does that.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tokio::time::Instant;

use super::eviction::{self, Answer};
use super::ledger::Ledger;
use super::mirror::Mirror;
use super::patiently;
use super::standing::{SETTLE, Survey};
use crate::config::{DrainStrategy, HostId};
use crate::exec::context::Context;
use crate::exec::error::StepError;
use crate::facts::baseline::{Baseline, Strength};
use crate::facts::detached::{self, Origin};
use crate::facts::resources::{Eligibility, Pod, WorkloadId};
use crate::kube::ApiError;
use crate::plan::StepName;
use crate::plan::drain::{Decision, DrainPlan, Fate, Move, Obstacle, Situation, Standing};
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
    keeps_pods: bool,
    /// When it last evicted a pod, or had an older drain to wait for.
    progress_at: Instant,
}

fn replicated<'p>(pods: impl Iterator<Item = &'p Pod>) -> BTreeSet<WorkloadId> {
    pods.filter(|pod| pod.is_replica())
        .map(Pod::workload)
        .collect()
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
            && (self.decision(pod).fate == Fate::Stay || (is_broken && is_refused))
    }

    /// Notes on the Node what it ran, before any pod is touched.
    async fn record(&mut self, pods: &[Pod]) -> Result<(), ApiError> {
        let api = &self.context.api;
        let all = api.pods_on(&self.plan.node, None).await?;
        self.residents = all.iter().map(|pod| pod.metadata.uid.clone()).collect();
        let mut workloads = replicated(pods.iter().filter(|pod| pod.is_ready()));
        workloads.retain(|id| self.is_safe() && !self.plan.profiles.of(id).is_stalled);
        let note = |baseline: &mut Baseline| {
            baseline.pods = baseline
                .pods
                .max(all.iter().filter(|pod| pod.is_active()).count());
            baseline
                .workloads
                .retain(|one| !workloads.contains(&one.workload));
            for workload in &workloads {
                let ready = self.plan.profiles.of(workload).ready;
                baseline.workloads.push(Strength {
                    workload: workload.clone(),
                    ready,
                });
            }
        };
        api.edit_node(&self.plan.node, |node| Baseline::edit(node, note))
            .await
            .map(drop)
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
        let survey = Survey {
            id,
            group: mirror.group(id),
            profile: self.plan.profiles.of(id),
            ledger,
            host: self.host,
            node: &self.plan.node,
            is_original: &|pod| self.residents.contains(&pod.metadata.uid),
        };
        survey.standing(is_in_question)
    }

    fn next_move(
        &self,
        mirror: &mut Mirror,
        ledger: &Ledger,
        pod: &Pod,
        others_are_moving: bool,
    ) -> Move {
        let id = pod.workload();
        if self
            .departure(pod)
            .and_then(|one| one.relabelled_at)
            .is_some_and(|at| at.elapsed() < SETTLE)
        {
            return Move::Wait("its owner".to_owned());
        }
        let next = self.plan.next_move(&Situation {
            pod,
            decision: self.decision(pod),
            is_detached: ledger.is_detached(pod),
            standing: self.standing(mirror, ledger, &id, |other| {
                other.metadata.uid == pod.metadata.uid
            }),
            others_are_moving,
        });
        let has_clients = pod.is_ready() && !self.plan.profiles.of(&id).services.is_empty();
        if next == Move::Evict && has_clients && ledger.may_proxies_lag() {
            return Move::Wait("the nodes' proxies to find the restarted API".to_owned());
        }
        next
    }

    /// Each move is in the ledger before the next is chosen, and before another drain chooses any.
    async fn choose<'p>(&self, due: &[&'p Pod]) -> Result<Vec<(&'p Pod, Move)>, ApiError> {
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

    async fn fall_back(&mut self, pod: &Pod, obstacle: Obstacle) -> Result<(), ApiError> {
        if let Some(origin) = detached::origin(pod) {
            self.context
                .api
                .patch_pod(pod, &origin.hand_back(pod))
                .await?;
            self.departure_mut(pod).relabelled_at = Some(Instant::now());
        }
        self.context
            .drains
            .ledger()
            .forget_detached(&pod.metadata.uid);
        let outcome = match self.plan.decide(pod, Some(&obstacle)).fate {
            Fate::Stay => "stays",
            Fate::Interrupt => "is interrupted",
            Fate::Evict | Fate::ReplaceFirst => "is evicted",
        };
        self.context.warn(
            Some(self.host),
            format!("{}: {obstacle}; so its pod here {outcome}", pod.workload()),
        );
        self.departure_mut(pod).obstacle = Some(obstacle);
        Ok(())
    }

    /// A pod that is detached already, by a request whose answer was lost, is only noted.
    async fn detach(&mut self, pod: &Pod) -> Result<(), ApiError> {
        self.departure_mut(pod).relabelled_at = Some(Instant::now());
        let Some(origin) = Origin::of(pod) else {
            return Ok(());
        };
        match self.context.api.patch_pod(pod, &origin.detach(pod)).await {
            Err(error) if error.is_transient() => {
                self.context
                    .drains
                    .ledger()
                    .forget_detached(&pod.metadata.uid);
                Ok(())
            }
            Err(error) => {
                self.fall_back(pod, Obstacle::NoCopy(error.to_string()))
                    .await
            }
            Ok(()) => Ok(()),
        }
    }

    async fn evict(&mut self, pods: &[&Pod]) -> Result<(), ApiError> {
        let (context, settings) = (self.context, &self.plan.settings);
        let answers = join_all(
            pods.iter()
                .map(|pod| eviction::ask(&context.api, pod, settings)),
        )
        .await;
        for (pod, answer) in pods.iter().zip(answers) {
            let answer = answer?;
            if answer.is_evicted() {
                context.drains.ledger().evicted(self.host, pod);
                self.progress_at = Instant::now();
            } else if answer.is_refused_by_budget() {
                context.drains.ledger().set_going(pod, false);
            }
            self.departure_mut(pod).answer = answer;
        }
        Ok(())
    }

    /// Returns what is waited for.
    async fn make(&mut self, moves: Vec<(&Pod, Move)>) -> Result<Option<String>, StepError> {
        let mut awaited = Vec::new();
        let mut evictions = Vec::new();
        for (pod, next) in moves {
            match next {
                Move::Leave => {}
                Move::Detach => self.detach(pod).await?,
                Move::Evict => evictions.push(pod),
                Move::FallBack(obstacle) => {
                    self.fall_back(pod, obstacle).await.or_else(|error| {
                        if error.is_transient() {
                            Ok(())
                        } else {
                            Err(error)
                        }
                    })?
                }
                Move::Wait(what) => awaited.push((
                    self.decision(pod).goes_last(),
                    format!("{}: waiting for {what}", pod.workload()),
                )),
                Move::Refuse => {
                    let obstacle = self.departure(pod).and_then(|one| one.obstacle.as_ref());
                    let why =
                        obstacle.map_or(self.decision(pod).why.to_owned(), Obstacle::to_string);
                    return Err(StepError::UnplannedInterruption {
                        workload: Box::new(pod.workload()),
                        why,
                    });
                }
            }
        }
        self.evict(&evictions).await?;
        Ok(awaited.into_iter().min().map(|(_, what)| what))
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

    /// The pods that stay are not Ready for a moment when the kubelet restarts, so their workloads
    /// have to be able to spare them.
    async fn clear_for_restart(&self, staying: &[&Pod]) -> Result<Progress, ApiError> {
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

    fn publish_due(&self, pods: &[Pod]) {
        let mut ledger = self.context.drains.ledger();
        let due = pods
            .iter()
            .filter(|pod| pod.is_active() && !self.is_leaving(pod) && !ledger.is_detached(pod));
        let workloads: Vec<WorkloadId> = due.map(Pod::workload).collect();
        ledger.set_due(self.host, workloads.into_iter());
    }

    async fn round(&mut self) -> Result<Progress, StepError> {
        let pods = self.remaining().await?;
        self.check_settings(&pods)?;
        self.publish_due(&pods);
        if self.context.drains.ledger().is_behind_another(self.host) {
            self.progress_at = Instant::now();
        }
        let (staying, going): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| self.stays(pod));
        self.keeps_pods = !staying.is_empty();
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

/// Returns whether pods stay on the node.
pub async fn empty(context: &Context, host: HostId, plan: &DrainPlan) -> Result<bool, StepError> {
    context.step(host, StepName::Drain, "");
    context.drains.ledger().enter(host, &plan.node);
    let mut departures = Departures {
        context,
        host,
        plan,
        originals: None,
        residents: BTreeSet::new(),
        keeps_pods: false,
        progress_at: Instant::now(),
    };
    let timeout = plan.settings.timeout;
    let mut limit = timeout;
    loop {
        let round = async || patiently(departures.round().await);
        let late = match context.wait(host, StepName::Drain, limit, round).await {
            Err(StepError::GaveUp(late)) => late,
            other => return other.map(|()| departures.keeps_pods),
        };
        // Pods go in turn here, so the timeout is for one of them and not for all.
        limit = timeout.saturating_sub(departures.progress_at.elapsed());
        if !departures.is_safe() || limit < SETTLE {
            return Err(GaveUp {
                after: timeout,
                ..late
            }
            .into());
        }
    }
}
