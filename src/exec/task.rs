//! Runs one host's task, and after a failure leaves the host as the task's rollback says.
//!
//! Until a task has changed something, a stop ends it at once. After that it runs to its end, so
//! that no host is left half restarted; only what may never end, such as a hook, is still cut short.

use tokio::time::Instant;

use super::context::Context;
use super::drain::Drained;
use super::error::StepError;
use super::transaction::Transaction;
use super::{journal, rollback, steps};
use crate::config::HostId;
use crate::event::{Event, Failure, HostResult, HostState, Outcome};
use crate::plan::{Code, HostTask, Step};

/// A task that is under way.
pub struct Running<'a> {
    pub context: &'a Context,
    pub task: &'a HostTask,
    pub host: HostId,
    /// From just before its commit until it is confirmed.
    pub transaction: Option<Transaction>,
    /// Absent until its node has been drained.
    pub drained: Option<Drained>,
    /// Whether a failure has to be followed by the rollback's last steps.
    pub is_out_of_service: bool,
    /// From the start of a maintenance run's command until the restart is confirmed.
    pub has_run_command: bool,
    pub is_reboot_pending: bool,
    pub is_confirmed: bool,
    has_changed: bool,
}

impl Running<'_> {
    pub async fn run_step(&mut self, step: &Step) -> Result<(), StepError> {
        let context = self.context;
        let must_finish = self.has_changed || self.transaction.is_some();
        if must_finish {
            context.lock.recheck().await?;
        } else {
            context.may_proceed().await?;
        }
        if step.changes_host() {
            self.has_changed = true;
            context.record_change(Some(self.host));
        }

        let work = context.lock.while_held(Box::pin(steps::run(self, step)));
        if step.is_open_ended() || (step.can_be_abandoned() && !must_finish) {
            context.until_stopped(work).await
        } else {
            work.await
        }
    }

    /// Up to the first that fails.
    pub async fn run_all(&mut self, steps: &[Step]) -> Result<(), StepError> {
        for step in steps {
            self.run_step(step).await?;
        }
        Ok(())
    }

    async fn fail(mut self, step: &Step, error: StepError) -> Failure {
        let (context, host) = (self.context, self.host);
        if let Err(error) = context.machines[&host].cancel().await {
            context.warn(
                Some(host),
                Code::CleanupIncomplete,
                format!("the step may still be running there: {error}"),
            );
        }
        // Whatever a run saw after it lost the lock may have been another run's doing.
        let lost = context.lock.recheck().await.err();
        let journal = if lost.is_none() {
            journal::explain(context, host, step).await
        } else {
            Vec::new()
        };
        let state = match &self.transaction {
            None if lost.is_some() => context.state(Some(host)),
            Some(open) if lost.is_some() => HostState::Unconfirmed {
                restarted: open.restarted,
            },
            _ => rollback::after_failure(&mut self, step, &error).await,
        };
        if state != HostState::Unchanged {
            context.record_change(Some(host));
        }
        let failure = lost.unwrap_or(error).into_failure(
            Some(&context.name(host)),
            self.task.name_of(step),
            state,
        );
        Failure { journal, ..failure }
    }

    async fn run_steps(mut self, on_failure: impl FnOnce()) -> Result<(), Failure> {
        let mut steps = self.task.steps.iter();
        while let Some(step) = steps.next() {
            if let Err(error) = self.run_step(step).await {
                on_failure();
                return Err(self.fail(step, error).await);
            }
            if let Step::IfRebootPending(instead) = step
                && self.is_reboot_pending
            {
                steps = instead.iter();
            }
        }
        Ok(())
    }
}

pub async fn run(context: &Context, task: &HostTask) -> Result<(), Failure> {
    run_and_tell(context, task, || {}).await
}

/// Calls `on_failure` as soon as a step has failed. The rollback that follows may take minutes.
pub async fn run_and_tell(
    context: &Context,
    task: &HostTask,
    on_failure: impl FnOnce(),
) -> Result<(), Failure> {
    let began = Instant::now();
    let result = Running {
        context,
        task,
        host: task.host,
        transaction: None,
        drained: None,
        is_out_of_service: false,
        has_run_command: false,
        is_reboot_pending: false,
        is_confirmed: false,
        has_changed: false,
    }
    .run_steps(on_failure)
    .await;
    context.drains.ledger().leave(task.host);
    let host = context.name(task.host);
    let outcome = match &result {
        Ok(()) => Outcome::Done,
        Err(failure) => failure.state.outcome(),
    };
    let seconds = began.elapsed().as_millis() as f64 / 1000.0;
    context.emit(match task.action {
        Some(action) => Event::Host(HostResult {
            host,
            action,
            outcome,
            seconds,
        }),
        None => Event::Idle { host },
    });
    result
}
