//! One changing run at a time: a lock on every controller that can be reached.
//!
//! A host keeps its lock while renewals arrive. If the link drops, the lock is taken again, unless
//! another run has had it in between; then this run stops.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::error::StepError;
use crate::config::HostName;
use crate::event::RunError;
use crate::host::{Attempt, Holder, Lease, Machine};
use crate::retry;

const RENEWAL: Duration = Duration::from_secs(5);
/// A host frees its lock 30 s after the last renewal. It is not relied on for as long as that.
const TRUSTED: Duration = Duration::from_secs(20);
/// How long a run that holds no lock waits to get one back.
const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a renewal to fail, and for the lock to be asked for again.
const RECHECK: Duration = Duration::from_secs(10);

/// A moment by both clocks. The monotonic one stands still while a laptop sleeps.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn is_recent(self) -> bool {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default()) < TRUSTED
    }
}

#[derive(Clone, Default)]
enum LockState {
    #[default]
    NotTaken,
    Renewed(Moment),
    /// Another run has had it, as this says.
    Lost(String),
}

impl LockState {
    /// Whether it is certain who has the lock now.
    fn is_certain(&self) -> bool {
        match self {
            Self::NotTaken | Self::Lost(_) => true,
            Self::Renewed(at) => at.is_recent(),
        }
    }

    fn check(&self) -> Result<(), StepError> {
        match self {
            Self::Lost(how) => Err(StepError::LockLost(how.clone())),
            Self::NotTaken | Self::Renewed(_) => Ok(()),
        }
    }
}

/// This run's hold on the cluster.
#[derive(Default)]
pub struct Lock {
    state: watch::Sender<LockState>,
    releasing: watch::Sender<bool>,
    keepers: Mutex<JoinSet<()>>,
}

/// Keeps one host's lock.
struct Keeper {
    name: HostName,
    machine: Arc<dyn Machine>,
    holder: Holder,
    state: watch::Sender<LockState>,
    lease: Option<Box<dyn Lease>>,
}

impl Keeper {
    fn note_renewal(&self, asked: Moment) {
        self.state.send_modify(|state| match state {
            LockState::Lost(_) => {}
            LockState::Renewed(later) if later.0 > asked.0 => {}
            LockState::NotTaken | LockState::Renewed(_) => *state = LockState::Renewed(asked),
        });
    }

    async fn retake(&mut self) {
        let rival = match self.machine.lock(&self.holder).await {
            Ok(Attempt::Taken { lease, previous })
                if previous.as_ref().is_none_or(|run| *run == self.holder.run) =>
            {
                self.lease = Some(lease);
                return;
            }
            Ok(Attempt::Taken { .. }) => "another run has had it since".to_owned(),
            // The host has not yet noticed that our old session is dead.
            Ok(Attempt::Held(holder)) if holder.run == self.holder.run || holder.run.is_empty() => {
                return;
            }
            Ok(Attempt::Held(holder)) => format!("it is now held by {}", holder.description),
            Err(_) => return,
        };
        self.state
            .send_replace(LockState::Lost(format!("on {}, {rival}", self.name)));
    }

    /// Returns only once the lock is lost, after which it is left to the run that has it.
    async fn keep(&mut self) {
        loop {
            sleep(if self.lease.is_some() {
                RENEWAL
            } else {
                Duration::from_secs(1)
            })
            .await;
            if self.state.borrow().check().is_err() {
                return;
            }
            let asked = Moment::now();
            if let Some(lease) = &mut self.lease
                && lease.renew().await.is_err()
            {
                self.lease = None;
            }
            if self.lease.is_none() {
                self.retake().await;
            }
            if self.lease.is_some() {
                self.note_renewal(asked);
            }
        }
    }

    async fn keep_until(mut self, mut releasing: watch::Receiver<bool>) {
        tokio::select! {
            () = self.keep() => {}
            _ = releasing.changed() => {}
        }
        if let Some(lease) = self.lease {
            lease.release().await;
        }
    }
}

impl Lock {
    /// Takes one more host's lock. All runs use one order, so of two, one gets them all.
    pub async fn acquire(
        &self,
        name: HostName,
        machine: Arc<dyn Machine>,
        holder: &Holder,
    ) -> Result<(), RunError> {
        let asked = Moment::now();
        let attempt = retry::ONCE_MORE.run(
            async || machine.lock(holder).await,
            |error| error.is_transient().into(),
        );
        let lease = match attempt.await {
            Ok(Attempt::Taken { lease, .. }) => Some(lease),
            Ok(Attempt::Held(other)) if other.run == holder.run => None,
            Ok(Attempt::Held(other)) => {
                return Err(RunError::Locked {
                    host: name,
                    holder: other.description,
                });
            }
            Err(error) => return Err(RunError::not_begun(format!("{name}: {error}"))),
        };
        let keeper = Keeper {
            name,
            machine,
            holder: holder.clone(),
            state: self.state.clone(),
            lease,
        };
        keeper.note_renewal(asked);
        self.keepers
            .lock()
            .expect("no holder panics")
            .spawn(keeper.keep_until(self.releasing.subscribe()));
        Ok(())
    }

    pub fn is_taken(&self) -> bool {
        !matches!(*self.state.borrow(), LockState::NotTaken)
    }

    /// `None` if it is still uncertain after `limit`.
    async fn certain_state(&self, limit: Duration) -> Option<LockState> {
        let mut states = self.state.subscribe();
        let state = timeout(limit, states.wait_for(LockState::is_certain))
            .await
            .ok()?
            .ok()?;
        Some(state.clone())
    }

    /// Succeeds if no other run can have the lock now.
    pub async fn verify(&self) -> Result<(), StepError> {
        match self.certain_state(PATIENCE).await {
            Some(state) => state.check(),
            None => Err(StepError::LockLost(
                "no controller can be reached".to_owned(),
            )),
        }
    }

    /// Fails if another run has had the lock. A run that was suspended finds that out here.
    pub async fn recheck(&self) -> Result<(), StepError> {
        self.certain_state(RECHECK)
            .await
            .map_or(Ok(()), |state| state.check())
    }

    /// Replaces `error` if the lock was lost, as what a run sees after that may be another run's doing.
    pub async fn explain(&self, error: StepError) -> StepError {
        self.recheck().await.err().unwrap_or(error)
    }

    /// Runs `work` until it ends, or another run is found to have had the lock.
    pub async fn while_held<T>(
        &self,
        work: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        let mut states = self.state.subscribe();
        tokio::select! {
            biased;
            Ok(state) = states.wait_for(|state| state.check().is_err()) => Err(state.check().expect_err("it was waited for")),
            result = work => result,
        }
    }

    pub async fn release(&self) {
        self.releasing.send_replace(true);
        let keepers = std::mem::take(&mut *self.keepers.lock().expect("no holder panics"));
        keepers.join_all().await;
    }
}
