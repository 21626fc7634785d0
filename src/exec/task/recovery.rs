//! Ends a transaction that an earlier run left open, and takes a host out of service for a rollback.

use super::runner::TaskRunner;
use crate::exec::context::StepError;
use crate::exec::steps::health;
use crate::exec::steps::transaction::{Ended, Transaction};
use crate::facts::OpenTransaction;
use crate::host::TransactionEnd;
use crate::plan::{Code, HealthCheck, Recovery};

impl TaskRunner<'_> {
    fn is_back_in_service(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.disarmed)
    }

    /// A host that is at work and cannot be drained is not restarted: that would do what the checks
    /// are there to prevent. One that is down cannot stop its pods, and is restarted in any case.
    pub async fn take_out_of_service(
        &mut self,
        health: Option<&HealthCheck>,
    ) -> Result<(), StepError> {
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

    /// How a transaction that an earlier run left open is to end.
    async fn judge_open_change(
        &mut self,
        recovery: &Recovery,
    ) -> Result<TransactionEnd, StepError> {
        let (context, host) = (self.context, self.host);
        let (health, proof) = match recovery {
            Recovery::RollBack => return Ok(TransactionEnd::RollBack),
            Recovery::Keep(health) => {
                let _ = health::prove(context, host, health).await;
                return Ok(TransactionEnd::Confirm);
            }
            Recovery::KeepIfHealthy { health, proof } => (health, proof),
        };
        let proven = match health::prove(context, host, health).await {
            Ok(()) => self.run_all(proof).await,
            failure => failure,
        };
        match proven {
            Ok(()) => Ok(TransactionEnd::Confirm),
            Err(error @ (StepError::Stopped | StepError::LockLost(_))) => Err(error),
            Err(error) => {
                context.warn(Some(host), Code::RollbackTrouble, error.to_string());
                self.take_out_of_service(Some(health)).await?;
                Ok(TransactionEnd::RollBack)
            }
        }
    }

    /// Ends a transaction that an earlier run left open, without a second restart if it had got through.
    /// Whether or not the host comes back, the next round sees how it is.
    pub async fn recover(
        &mut self,
        open: &OpenTransaction,
        recovery: &Recovery,
    ) -> Result<(), StepError> {
        let (context, host) = (self.context, self.host);
        self.transaction = Some(Transaction::resume(host, open));
        let verdict = self.judge_open_change(recovery).await?;
        let ended = Transaction::resume(host, open)
            .end(context, verdict)
            .await?;
        self.transaction = None;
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
}
