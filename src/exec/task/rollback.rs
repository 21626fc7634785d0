//! Does for a host whose step has failed what `plan::policy::failure` says.

use std::time::Duration;

use tokio::time::timeout;

use super::runner::TaskRunner;
use crate::event::HostState;
use crate::plan::policy::failure::{self, Breakdown, Reached, Remedy};
use crate::plan::{Code, HealthCheck, Step};

/// An API that is down must not hold a rollback up.
const ATTEMPT_TIME: Duration = Duration::from_secs(5);

fn reached(runner: &TaskRunner) -> Reached {
    match &runner.transaction {
        Some(open) => Reached::Transaction {
            restarted: open.restarted,
            disarmed: open.disarmed,
        },
        None if runner.is_confirmed => Reached::Confirmed,
        None if runner.has_run_command => Reached::Command,
        None => Reached::Start,
    }
}

async fn restore_files(runner: &mut TaskRunner<'_>, health: Option<&HealthCheck>) -> HostState {
    let (context, host, steps) = (runner.context, runner.host, &runner.task.rollback_steps);
    if let Err(error) = runner.take_out_of_service(health).await {
        let warning =
            format!("it is not rolled back, as it cannot be taken out of service: {error}");
        context.warn(Some(host), Code::RollbackTrouble, warning);
        return HostState::Unconfirmed { restarted: true };
    }
    if runner
        .transaction
        .as_ref()
        .is_some_and(|open| open.restarted)
    {
        let _ = timeout(ATTEMPT_TIME, runner.run_all(&steps.attempts)).await;
    }
    if let Err(error) = runner.run_all(&steps.undo).await {
        let warning = format!("the next apply has to finish the rollback: {error}");
        context.warn(Some(host), Code::RollbackTrouble, warning);
    }
    let Some(open) = runner.transaction.take() else {
        return context.state(Some(host));
    };
    let state = open.roll_back(context, health).await;
    if state == HostState::RolledBack
        && (open.restarted || runner.has_run_command)
        && let Err(error) = runner.run_all(&steps.proof).await
    {
        return HostState::RollbackFailed(error.to_string());
    }
    state
}

/// Returns the state that the host is left in.
pub async fn after_failure(
    runner: &mut TaskRunner<'_>,
    step: &Step,
    breakdown: Breakdown,
) -> HostState {
    let (context, host, task) = (runner.context, runner.host, runner.task);
    let state = match failure::remedy(&task.rollback, reached(runner), step, breakdown) {
        Remedy::None => context.state(Some(host)),
        Remedy::Leave(state) => state,
        Remedy::CheckPods => match runner.run_all(&task.rollback_steps.proof).await {
            Ok(()) => HostState::NotRestarted,
            Err(error) => HostState::LeftDrained(format!("it fails the pod check: {error}")),
        },
        Remedy::RestoreFiles(health) => restore_files(runner, health).await,
        Remedy::KeepFiles(state) => runner.open_transaction().keep(context, state).await,
    };
    if runner.is_out_of_service
        && failure::returns_to_service(&state, breakdown)
        && !context.stop.is_requested()
        && let Err(error) = runner.run_all(&task.rollback_steps.after).await
    {
        let warning = format!("the next apply has to finish here: {error}");
        context.warn(Some(host), Code::CleanupIncomplete, warning);
    }
    state
}
