//! Leaves a host as its task's rollback says, after a failure or for an earlier run.

use std::time::Duration;

use tokio::time::timeout;

use super::error::StepError;
use super::health;
use super::task::Running;
use super::transaction::{Ended, Transaction};
use crate::event::HostState;
use crate::facts::OpenTransaction;
use crate::host::{HostError, Verdict};
use crate::plan::{Code, HealthCheck, Recovery, Rollback, Step};

/// An API that is down must not hold a rollback up.
const ATTEMPT_TIME: Duration = Duration::from_secs(5);

impl Running<'_> {
    fn is_back_in_service(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.disarmed)
    }

    /// A host that is at work and cannot be drained is not restarted: that would do what the checks
    /// are there to prevent. One that is down cannot stop its pods, and is restarted in any case.
    async fn take_out_of_service(&mut self, health: Option<&HealthCheck>) -> Result<(), StepError> {
        let Some(check) = health else { return Ok(()) };
        if !self.is_back_in_service() {
            return Ok(());
        }
        let steps = &self.task.rollback_steps;
        if !health::is_down(self.context, self.host, check).await {
            return self.run_all(&steps.before).await;
        }
        match self.run_all(&steps.before_if_down).await {
            Err(StepError::GaveUp(late)) => {
                let warning =
                    format!("it is rolled back although the API may stop meanwhile: {late}");
                self.context
                    .warn(Some(self.host), Code::RollbackTrouble, warning);
                Ok(())
            }
            other => other,
        }
    }

    async fn restore_files(&mut self, health: Option<&HealthCheck>) -> HostState {
        let (context, host) = (self.context, self.host);
        if let Err(error) = self.take_out_of_service(health).await {
            context.warn(
                Some(host),
                Code::RollbackTrouble,
                format!("it is not rolled back, as it cannot be taken out of service: {error}"),
            );
            return HostState::Unconfirmed { restarted: true };
        }
        if self.transaction.as_ref().is_some_and(|open| open.restarted) {
            let _ = timeout(
                ATTEMPT_TIME,
                self.run_all(&self.task.rollback_steps.attempts),
            )
            .await;
        }
        let Some(open) = self.transaction.take() else {
            return context.state(Some(host));
        };
        let state = open.roll_back(context, health).await;
        if state == HostState::RolledBack
            && (open.restarted || self.has_run_command)
            && let Err(error) = self.run_all(&self.task.rollback_steps.proof).await
        {
            return HostState::RollbackFailed(error.to_string());
        }
        state
    }

    async fn end_transaction(&mut self) -> HostState {
        let context = self.context;
        let Some(open) = &self.transaction else {
            return context.state(Some(self.host));
        };
        match &self.task.rollback {
            Rollback::RestoreFiles { health } => self.restore_files(health.as_deref()).await,
            Rollback::OnlyBeforeRestart { health } if !open.restarted => {
                self.restore_files(health.as_deref()).await
            }
            Rollback::OnlyBeforeRestart { .. } => {
                open.keep(context, HostState::NotRolledBack).await
            }
            Rollback::KeepInstalled => open.keep(context, HostState::NotJoined).await,
            Rollback::Nothing => open.keep(context, HostState::Partway).await,
        }
    }

    /// A command cannot be rolled back, so the host gets pods again only if it still runs them.
    async fn judge_after_command(&mut self, step: &Step, error: &StepError) -> HostState {
        let has_ended = matches!(error, StepError::Host(HostError::Failed { .. }));
        if matches!(step, Step::RunCommand(_)) && !has_ended {
            return HostState::LeftDrained("the command may still be running".to_owned());
        }
        match self.run_all(&self.task.rollback_steps.proof).await {
            Ok(()) => HostState::NotRestarted,
            Err(error) => HostState::LeftDrained(format!("it fails the pod check: {error}")),
        }
    }

    /// How a transaction that an earlier run left open is to end.
    async fn judge_open_change(&mut self, recovery: &Recovery) -> Result<Verdict, StepError> {
        let (context, host) = (self.context, self.host);
        let (health, proof) = match recovery {
            Recovery::RollBack => return Ok(Verdict::RollBack),
            Recovery::Keep(health) => {
                let _ = health::prove(context, host, health).await;
                return Ok(Verdict::Confirm);
            }
            Recovery::KeepIfHealthy { health, proof } => (health, proof),
        };
        let proven = match health::prove(context, host, health).await {
            Ok(()) => self.run_all(proof).await,
            failure => failure,
        };
        match proven {
            Ok(()) => Ok(Verdict::Confirm),
            Err(error @ (StepError::Stopped | StepError::LockLost(_))) => Err(error),
            Err(error) => {
                context.warn(Some(host), Code::RollbackTrouble, error.to_string());
                self.take_out_of_service(Some(health)).await?;
                Ok(Verdict::RollBack)
            }
        }
    }
}

/// Returns the state that the host is left in.
pub async fn after_failure(running: &mut Running<'_>, step: &Step, error: &StepError) -> HostState {
    let is_stopped = matches!(error, StepError::Stopped);
    if is_stopped && running.is_confirmed {
        return HostState::Confirmed;
    }
    // Nothing has spoken against the change, so it is left for the next run to judge.
    if let Some(open) = &running.transaction
        && (matches!(step, Step::Recover { .. }) || (is_stopped && open.disarmed))
    {
        return HostState::Unconfirmed {
            restarted: open.restarted,
        };
    }
    let state = if running.has_run_command && running.transaction.is_none() {
        running.judge_after_command(step, error).await
    } else {
        running.end_transaction().await
    };
    let may_serve = matches!(
        state,
        HostState::Unchanged
            | HostState::RolledBack
            | HostState::StillDown
            | HostState::NotRestarted
    );
    if running.is_out_of_service
        && may_serve
        && !running.context.stop.is_requested()
        && let Err(error) = running.run_all(&running.task.rollback_steps.after).await
    {
        running.context.warn(
            Some(running.host),
            Code::CleanupIncomplete,
            format!("the next apply has to finish here: {error}"),
        );
    }
    state
}

/// Ends a transaction that an earlier run left open, without a second restart if it had got through.
/// Whether or not the host comes back, the next round sees how it is.
pub async fn recover(
    running: &mut Running<'_>,
    open: &OpenTransaction,
    recovery: &Recovery,
) -> Result<(), StepError> {
    let (context, host) = (running.context, running.host);
    running.transaction = Some(Transaction::resume(host, open));
    let verdict = running.judge_open_change(recovery).await?;
    let ended = Transaction::resume(host, open)
        .end(context, verdict)
        .await?;
    running.transaction = None;
    let fate = match ended {
        Ended::RolledBack => "rolled back",
        Ended::Kept => "kept",
    };
    context.note(
        Some(host),
        format!("the change that an earlier run left open is {fate}"),
    );
    if ended == Ended::RolledBack
        && let Recovery::KeepIfHealthy { health, .. } = recovery
    {
        let _ = health::prove(context, host, health).await;
    }
    Ok(())
}
