//! Runs one host's task: admits it to the window, drains where a restart in place has proved wrong,
//! and reports how it has ended.

mod attempt;
pub mod cluster;
mod recovery;
mod rollback;
mod runner;

use std::cell::Cell;
use std::time::Duration;

use attempt::Failed;
use runner::TaskRunner;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::context::{Context, StepError};
use crate::event::{Event, Failure, HostResult, HostState, Outcome};
use crate::facts::Measured;
use crate::plan::{Code, Fallback, HostTask, Step, StepName};

/// One host's turn in a phase.
pub struct Turn<'a> {
    context: &'a Context,
    task: &'a HostTask,
    prepared: OnceCell<()>,
}

impl<'a> Turn<'a> {
    pub fn new(context: &'a Context, task: &'a HostTask) -> Self {
        Self {
            context,
            task,
            prepared: OnceCell::new(),
        }
    }

    /// Runs the task's preparation, unless that has passed. One that is under way is waited for.
    async fn prepare(&self) -> Result<(), Failed<'a>> {
        let mut runner = TaskRunner::new(self.context, self.task);
        let preparing = self
            .prepared
            .get_or_try_init(|| attempt::run(&mut runner, &self.task.preparation));
        preparing.await.map(drop)
    }

    /// Prepares the host before its turn. If that fails, the turn itself tries again.
    pub async fn prepare_early(&self) {
        if !self.task.preparation.is_empty() && self.prepare().await.is_ok() {
            self.context
                .step(self.task.host, StepName::Gate, "waiting for its turn");
        }
    }

    /// Returns the time that the host is expected to take, if that fits into the window.
    fn admit(&self, is_drained: bool) -> Result<Duration, StepError> {
        let progress = self.context.progress();
        let expected = progress
            .expected(self.task.host)
            .map_or(Duration::ZERO, |turn| {
                if is_drained {
                    turn.takes_if_drained
                } else {
                    turn.takes
                }
            });
        if self.task.is_disruptive() {
            progress.admit(expected)?;
        }
        Ok(expected)
    }

    /// `first` are steps that come before those of `task`.
    async fn attempt(
        &self,
        task: &'a HostTask,
        first: &'a [Step],
        on_failure: &impl Fn(&StepError),
    ) -> Result<Measured, Failure> {
        let mut runner = TaskRunner::new(self.context, task);
        let steps = async {
            self.prepare().await?;
            attempt::run(&mut runner, first).await?;
            attempt::run(&mut runner, &task.steps).await
        };
        let result = tokio::select! {
            biased;
            result = Box::pin(steps) => result,
            never = self.context.drains.follow(&self.context.api), if task.is_in_place() => match never {},
        };
        let Err(failed) = result else {
            return Ok(runner.measured);
        };
        on_failure(&failed.1);
        Err(attempt::fail(&mut runner, failed).await)
    }

    /// Tries the host in place. If it was only slow, or the change has proved not to be safe before
    /// its restart, it is tried again after a full drain.
    async fn attempt_in_place(
        &self,
        fallback: &'a Fallback,
        on_failure: &impl Fn(),
    ) -> Result<Measured, Failure> {
        let needs_drain = Cell::new(false);
        let judge = |error: &StepError| match error {
            StepError::TooSlow(_) | StepError::NotSafeInPlace => needs_drain.set(true),
            _ => on_failure(),
        };
        let failure = match self.attempt(self.task, &[], &judge).await {
            Err(failure) if needs_drain.get() => failure,
            result => return result,
        };
        let was_slow = failure.step == StepName::Health;
        let is_as_before = !was_slow || failure.state == HostState::RolledBack;
        let obstacle = if self.context.stop.is_requested() {
            Some(StepError::Stopped)
        } else {
            self.admit(true).err()
        };
        if !is_as_before || obstacle.is_some() {
            on_failure();
            return Err(match obstacle {
                // Nothing has gone wrong on this host.
                Some(error) if !was_slow => {
                    error.into_failure(failure.host.as_ref(), StepName::Gate, failure.state)
                }
                _ => failure,
            });
        }
        if was_slow {
            let warning = format!(
                "{}; so it was rolled back, and is drained and tried again",
                failure.message
            );
            self.context
                .warn(Some(self.task.host), Code::SlowRestart, warning);
        }
        let staging = if was_slow { &fallback.staging[..] } else { &[] };
        self.attempt(&fallback.task, staging, &|_| on_failure())
            .await
    }

    async fn carry_out(&self, on_failure: &impl Fn()) -> Result<Measured, Failure> {
        let (context, host, began) = (self.context, self.task.host, Instant::now());
        let falls_back = self.task.fallback.is_some() && context.has_lost_containers();
        let expected = self.admit(falls_back).map_err(|error| {
            on_failure();
            error.into_failure(
                Some(&context.name(host)),
                StepName::Gate,
                context.state(Some(host)),
            )
        })?;
        if self.task.is_disruptive() {
            let event = context.progress().begin_turn(host, context.name(host));
            if let Some(event) = event {
                context.emit(event);
            }
        }
        let result = match &self.task.fallback {
            Some(fallback) if falls_back => {
                self.attempt(&fallback.task, &[], &|_| on_failure()).await
            }
            Some(fallback) => self.attempt_in_place(fallback, on_failure).await,
            None => self.attempt(self.task, &[], &|_| on_failure()).await,
        };
        if self.task.is_disruptive() {
            context.progress().end_turn(expected, began.elapsed());
        }
        result
    }

    /// Calls `on_failure` as soon as a step has failed. The rollback that follows may take minutes.
    pub async fn run(&self, on_failure: impl Fn()) -> Result<(), Failure> {
        let (context, id, began) = (self.context, self.task.host, Instant::now());
        let result = Box::pin(self.carry_out(&on_failure)).await;
        context.drains.ledger().leave(id);
        let (outcome, mut measured) = match &result {
            Ok(measured) => (Outcome::Done, *measured),
            Err(failure) => (Outcome::of(&failure.state), Measured::default()),
        };
        measured.lost_containers = context.drains.ledger().lost_containers.contains(&id);
        let (host, seconds) = (
            context.name(id),
            began.elapsed().as_millis() as f64 / 1000.0,
        );
        context.emit(match self.task.action {
            Some(action) => Event::Host(HostResult {
                host,
                action,
                outcome,
                seconds,
                measured,
            }),
            None => Event::Idle { host },
        });
        result.map(drop)
    }
}

pub async fn run(context: &Context, task: &HostTask) -> Result<(), Failure> {
    Turn::new(context, task).run(|| {}).await
}
