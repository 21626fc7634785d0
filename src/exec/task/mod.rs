//! Runs one host's task, and after a failure leaves the host as the task's rollback says.

pub mod cluster;
mod rollback;
mod runner;

use runner::TaskRunner;
use tokio::time::Instant;

use super::context::{Context, StepError};
use super::steps::journal;
use crate::event::{Event, Failure, HostResult, HostState, Outcome};
use crate::host::HostError;
use crate::plan::policy::failure::Breakdown;
use crate::plan::{Code, HostTask, Step};

async fn fail(mut running: TaskRunner<'_>, step: &Step, error: StepError) -> Failure {
    let (context, host) = (running.context, running.host);
    if let Err(error) = context.machines[&host].cancel().await {
        let warning = format!("the step may still be running there: {error}");
        context.warn(Some(host), Code::CleanupIncomplete, warning);
    }
    // Whatever a run saw after it lost the lock may have been another run's doing.
    let lost = context.lock.recheck().await.err();
    let breakdown = match error {
        _ if lost.is_some() => Breakdown::LockLost,
        StepError::Stopped => Breakdown::Stopped,
        StepError::Host(HostError::Failed { .. }) => Breakdown::ExitStatus,
        _ => Breakdown::Other,
    };
    let journal = match breakdown {
        Breakdown::LockLost => Vec::new(),
        _ => journal::explain(context, host, step).await,
    };
    let state = rollback::after_failure(&mut running, step, breakdown).await;
    if state != HostState::Unchanged {
        context.record_change(Some(host));
    }
    let name = context.name(host);
    let failure =
        lost.unwrap_or(error)
            .into_failure(Some(&name), running.task.name_of(step), state);
    Failure { journal, ..failure }
}

async fn run_steps(mut running: TaskRunner<'_>, on_failure: impl FnOnce()) -> Result<(), Failure> {
    let mut steps = running.task.steps.iter();
    while let Some(step) = steps.next() {
        if let Err(error) = running.run_step(step).await {
            on_failure();
            return Err(fail(running, step, error).await);
        }
        if let Step::IfRebootPending(instead) = step
            && running.is_reboot_pending
        {
            steps = instead.iter();
        }
    }
    Ok(())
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
    let result = run_steps(TaskRunner::new(context, task), on_failure).await;
    context.drains.ledger().leave(task.host);
    let host = context.name(task.host);
    let outcome = match &result {
        Ok(()) => Outcome::Done,
        Err(failure) => Outcome::of(&failure.state),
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
