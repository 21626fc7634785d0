//! Detaching, handing back and evicting pods.

use futures::future::join_all;
use tokio::time::Instant;

use super::state::Evictions;
use crate::api::ApiError;
use crate::exec::context::StepError;
use crate::exec::steps::drain::{detachment, eviction};
use crate::k8s::marks;
use crate::k8s::resources::Pod;
use crate::plan::Code;
use crate::plan::policy::drain::{Fate, Move, Obstacle};

impl Evictions<'_> {
    async fn fall_back(&mut self, pod: &Pod, obstacle: Obstacle) -> Result<(), ApiError> {
        if detachment::hand_back(self.context, pod).await? {
            self.eviction_mut(pod).relabelled_at = Some(Instant::now());
        }
        self.context.drains.ledger().hand_back(pod);
        let outcome = match self.plan.decide(pod, Some(&obstacle)).fate {
            Fate::Stay => "stays",
            Fate::Interrupt if !self.plan.may_interrupt(pod, Some(&obstacle)) => "is handed back",
            Fate::Interrupt => "is interrupted",
            Fate::Evict | Fate::ReplaceFirst => "is evicted",
        };
        self.context.warn(
            Some(self.host),
            Code::PodFallback,
            format!("{}: {obstacle}; so its pod here {outcome}", pod.workload()),
        );
        if self.plan.decide(pod, Some(&obstacle)) != self.decision(pod) {
            self.progress_at = Instant::now();
        }
        self.eviction_mut(pod).obstacle = Some(obstacle);
        Ok(())
    }

    /// Detaches the pod. After a failure that may pass, it returns that as what the drain waits for.
    async fn detach(&mut self, pod: &Pod) -> Result<Option<String>, ApiError> {
        let result = detachment::detach(self.context, &self.plan.controllers, pod).await;
        self.eviction_mut(pod).relabelled_at = Some(Instant::now());
        let Err(error) = result else {
            return Ok(None);
        };
        self.context.drains.ledger().hand_back(pod);
        if error.may_pass() {
            return Ok(Some(format!("{}: {error}", pod.workload())));
        }
        self.fall_back(pod, Obstacle::CopyRefused(error.to_string()))
            .await?;
        Ok(None)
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
            self.eviction_mut(pod).answer = answer;
        }
        Ok(())
    }

    /// Makes the moves, and returns what the drain waits for, if anything.
    pub async fn make(&mut self, moves: Vec<(&Pod, Move)>) -> Result<Option<String>, StepError> {
        let mut evictions = Vec::new();
        for (pod, next) in &moves {
            match next {
                Move::Evict => evictions.push(*pod),
                Move::Refuse(consent, why) => {
                    return Err(StepError::UnplannedHarm {
                        workload: Box::new(pod.workload()),
                        consent: *consent,
                        why: why.clone(),
                    });
                }
                _ => {}
            }
        }
        // First, as they rest on signs of life that are soon out of date.
        self.evict(&evictions).await?;
        let mut awaited = Vec::new();
        for (pod, next) in moves {
            match next {
                Move::Leave | Move::Evict | Move::Refuse(..) => {}
                Move::Detach => awaited.extend(self.detach(pod).await?.map(|why| (false, why))),
                Move::FallBack(obstacle) => match self.fall_back(pod, obstacle).await {
                    // The other moves are in the ledger, and have to be made. This one is chosen again.
                    Err(error) if error.is_transient() => {}
                    result => result?,
                },
                Move::Wait(what) => awaited.push((
                    self.decision(pod).goes_last(),
                    format!("{}: waiting for {what}", pod.workload()),
                )),
                Move::Prefer(node) => {
                    match self.context.api.edit_node(&node, marks::lift_pending).await {
                        Err(error) if error.is_transient() => {}
                        result => drop(result?),
                    }
                }
                Move::AwaitEnd => {
                    self.progress_at = Instant::now();
                    let name = pod.metadata.full_name();
                    awaited.push((false, format!("waiting for pod {name} to finish")));
                }
                Move::AwaitRoom => {
                    self.eviction_mut(pod)
                        .blocked_at
                        .get_or_insert_with(Instant::now);
                    let what = format!("{}: waiting for room on another node", pod.workload());
                    awaited.push((self.decision(pod).goes_last(), what));
                }
            }
        }
        Ok(awaited.into_iter().min().map(|(_, what)| what))
    }
}
