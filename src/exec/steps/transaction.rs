//! A change to a host's files that is either confirmed or rolled back, by muster or else by the
//! host's own timer.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::health;
use crate::config::HostId;
use crate::digest;
use crate::event::HostState;
use crate::exec::context::{Context, StepError};
use crate::facts::{InstallPaths, OpenTransaction};
use crate::host::{HostError, Op, TransactionEnd, answer};
use crate::plan::{Commit, HealthCheck, StepName};
use crate::retry::{self, Policy};

/// How often the timer is restarted during a long step. No timer is shorter than twice this.
const REARM_INTERVAL: Duration = Duration::from_secs(10);
/// How long after its timer a host that was cut off is still waited for.
const TIMER_GRACE: Duration = Duration::from_secs(20);

/// What has become of a transaction's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    /// Now, or earlier by the timer.
    RolledBack,
    /// It was confirmed, or it never opened.
    Kept,
}

/// A transaction that this run has opened, or taken over.
pub struct Transaction {
    host: HostId,
    id: String,
    /// Absent once there is no timer of this run's to restart.
    commit: Option<Op>,
    timer: Option<Duration>,
    /// When it was opened, or else when the restart began.
    pub armed_at: Instant,
    /// Whether a restart has been asked for. It may have happened even if no answer came.
    pub restarted: bool,
    /// Whether the host may be back in service.
    pub disarmed: bool,
}

impl Transaction {
    pub fn new(host: HostId, commit: &Commit, timer: Option<Duration>) -> Self {
        let id = digest::nonce();
        let commit = Op::Commit {
            commit: commit.clone(),
            transaction: id.clone(),
            timer,
        };
        Self {
            host,
            id,
            commit: Some(commit),
            timer,
            armed_at: Instant::now(),
            restarted: false,
            disarmed: false,
        }
    }

    /// One that an earlier run left open.
    pub fn resume(host: HostId, open: &OpenTransaction) -> Self {
        Self {
            host,
            id: open.id.clone(),
            commit: None,
            timer: None,
            armed_at: Instant::now(),
            restarted: open.restarted,
            disarmed: open.disarmed,
        }
    }

    pub async fn commit(&self, context: &Context) -> Result<(), HostError> {
        match &self.commit {
            Some(commit) => context.run(self.host, commit.clone()).await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn disarm(&mut self, context: &Context) -> Result<(), StepError> {
        let transaction = self.id.clone();
        let output = context.run(self.host, Op::Disarm { transaction }).await?;
        if answer::was_rolled_back(&output) {
            return Err(StepError::TimerFired);
        }
        self.commit = None;
        self.timer = None;
        self.disarmed = true;
        Ok(())
    }

    pub async fn end(
        &self,
        context: &Context,
        verdict: TransactionEnd,
    ) -> Result<Ended, HostError> {
        let op = Op::EndTransaction {
            transaction: self.id.clone(),
            verdict,
        };
        if answer::was_rolled_back(&context.run(self.host, op).await?) {
            Ok(Ended::RolledBack)
        } else {
            Ok(Ended::Kept)
        }
    }

    /// Runs `work`, which may outlast the timer. Asking for the commit again only restarts that.
    pub async fn keep_open_during<T>(&self, context: &Context, work: impl Future<Output = T>) -> T {
        if self
            .timer
            .is_some_and(|timer| timer < self.armed_at.elapsed() + 2 * REARM_INTERVAL)
        {
            let _ = self.commit(context).await;
        }
        let rearming = async {
            loop {
                sleep(REARM_INTERVAL).await;
                // If the host cannot be reached, `work` fails too.
                let _ = self.commit(context).await;
            }
        };
        tokio::select! {
            result = work => result,
            never = rearming => never,
        }
    }

    /// Restarts k0s, or with `reboots` the whole host.
    pub async fn restart(
        &mut self,
        context: &Context,
        paths: &InstallPaths,
        reboots: bool,
    ) -> Result<(), HostError> {
        let (paths, transaction) = (paths.clone(), self.id.clone());
        let (name, op) = if reboots {
            (StepName::Reboot, Op::Reboot { paths, transaction })
        } else {
            (StepName::Restart, Op::Restart { paths, transaction })
        };
        context.step(self.host, name, "");
        self.restarted = true;
        self.armed_at = Instant::now();
        match context.run(self.host, op).await {
            // Whether it happened is for the health check to find out.
            Err(error) if error.is_transient() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Keeps the new files, and disarms the timer.
    pub async fn confirm(&self, context: &Context) -> Result<(), StepError> {
        context.step(self.host, StepName::Confirm, "");
        match self.end(context, TransactionEnd::Confirm).await? {
            Ended::RolledBack => Err(StepError::TimerFired),
            Ended::Kept => Ok(()),
        }
    }

    /// Keeps the new files of a task that has failed, which leaves the host in `state`.
    pub async fn keep(&self, context: &Context, state: HostState) -> HostState {
        // If this fails, the next run finds the transaction open and ends it the same way.
        let _ = self.end(context, TransactionEnd::Confirm).await;
        state
    }

    /// If the change cut the host off, its own timer brings it back, and that is waited for.
    async fn restore_files(&self, context: &Context) -> Result<Ended, HostError> {
        let wait =
            (self.timer.unwrap_or_default() + TIMER_GRACE).saturating_sub(self.armed_at.elapsed());
        let attempts = Policy {
            patience: wait,
            ..retry::LINK
        }
        .run(
            async || {
                let result = self.end(context, TransactionEnd::RollBack).await;
                if result.as_ref().is_err_and(HostError::is_transient) {
                    context.step(
                        self.host,
                        StepName::RollBack,
                        "the host is unreachable; waiting for its rollback timer",
                    );
                }
                result
            },
            |error| (error.is_transient() && !context.stop.is_requested()).into(),
        );
        attempts.await
    }

    /// `health` is absent for a host that was down before.
    pub async fn roll_back(&self, context: &Context, health: Option<&HealthCheck>) -> HostState {
        context.step(self.host, StepName::RollBack, "");
        match self.restore_files(context).await {
            Ok(Ended::RolledBack) => {}
            Ok(Ended::Kept) if self.restarted => return HostState::Partway,
            Ok(Ended::Kept) => return context.state(Some(self.host)),
            Err(error) if error.is_transient() && self.timer.is_some() => {
                return HostState::LeftToTimer;
            }
            Err(error) => return HostState::RollbackFailed(error.to_string()),
        }
        let Some(check) = health else {
            return HostState::StillDown;
        };
        match health::prove_as_it_runs(context, self.host, check).await {
            Ok(()) => HostState::RolledBack,
            Err(error) => HostState::RollbackFailed(error.to_string()),
        }
    }
}
