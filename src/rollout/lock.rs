//! One changing run at a time: a lock on every controller that can be reached.
//!
//! A host keeps its lock while renewals arrive. If the link drops, the lock is taken again, unless
//! another run has had it in between; then this run stops.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Fault, POLL};
use crate::config::HostName;
use crate::host::{Attempt, Holder, HostError, Lease, Machine};

const RENEWAL: Duration = Duration::from_secs(5);
/// A host frees its lock 30 s after the last renewal. It is not relied on for as long as that.
const TRUSTED: Duration = Duration::from_secs(20);
/// How long a run that holds no lock waits to get one back.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{host}: the cluster is locked by {holder}")]
    Held { host: HostName, holder: String },
    #[error("{host}: {source}")]
    Host { host: HostName, source: HostError },
}

#[derive(Default)]
struct State {
    renewed: Option<Instant>,
    lost: Option<String>,
}

#[derive(Default)]
pub struct Lock {
    state: Arc<Mutex<State>>,
    releasing: watch::Sender<bool>,
    keepers: Mutex<JoinSet<()>>,
}

struct Keeper {
    name: HostName,
    machine: Arc<dyn Machine>,
    holder: Holder,
    state: Arc<Mutex<State>>,
}

impl Keeper {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().expect("no holder panics"));
    }

    async fn retake(&self) -> Option<Box<dyn Lease>> {
        let rival = match self.machine.lock(&self.holder).await.ok()? {
            Attempt::Taken { lease, previous }
                if previous.as_ref().is_none_or(|run| *run == self.holder.run) =>
            {
                return Some(lease);
            }
            // The host has not yet noticed that our old session is dead.
            Attempt::Held(holder) if holder.run == self.holder.run || holder.run.is_empty() => {
                return None;
            }
            Attempt::Taken { .. } => "another run has had it since".to_owned(),
            Attempt::Held(holder) => format!("it is now held by {}", holder.description),
        };
        self.update(|state| state.lost = Some(format!("on {}, {rival}", self.name)));
        None
    }

    async fn keep(&self, lease: &mut Option<Box<dyn Lease>>) {
        loop {
            sleep(if lease.is_some() {
                RENEWAL
            } else {
                Duration::from_secs(1)
            })
            .await;
            let asked = Instant::now();
            if let Some(held) = lease {
                if held.renew().await.is_err() {
                    *lease = None;
                }
            } else {
                *lease = self.retake().await;
            }
            if lease.is_some() {
                self.update(|state| state.renewed = state.renewed.max(Some(asked)));
            }
        }
    }
}

impl Lock {
    /// Takes the hosts' locks in the order given. All runs use one order, so of two, one gets them all.
    pub async fn acquire(
        &self,
        hosts: Vec<(HostName, Arc<dyn Machine>)>,
        holder: Holder,
    ) -> Result<(), LockError> {
        for (name, machine) in hosts {
            let asked = Instant::now();
            let attempt = match machine.lock(&holder).await {
                Err(error) if error.is_transient() => machine.lock(&holder).await,
                first => first,
            };
            let mut lease = match attempt.map_err(|source| LockError::Host {
                host: name.clone(),
                source,
            })? {
                Attempt::Taken { lease, .. } => Some(lease),
                Attempt::Held(other) if other.run == holder.run => None,
                Attempt::Held(other) => {
                    return Err(LockError::Held {
                        host: name,
                        holder: other.description,
                    });
                }
            };
            let keeper = Keeper {
                name,
                machine,
                holder: holder.clone(),
                state: self.state.clone(),
            };
            keeper.update(|state| state.renewed = Some(asked));
            let mut releasing = self.releasing.subscribe();
            self.keepers
                .lock()
                .expect("no holder panics")
                .spawn(async move {
                    tokio::select! {
                        () = keeper.keep(&mut lease) => {}
                        _ = releasing.changed() => {}
                    }
                    if let Some(lease) = lease {
                        lease.release().await;
                    }
                });
        }
        Ok(())
    }

    pub fn is_lost(&self) -> bool {
        self.state.lock().expect("no holder panics").lost.is_some()
    }

    /// Succeeds if no other run can have the lock now.
    pub async fn verify(&self) -> Result<(), Fault> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match &*self.state.lock().expect("no holder panics") {
                State {
                    lost: Some(how), ..
                } => return Err(Fault::LockLost(how.clone())),
                State {
                    renewed: Some(at), ..
                } if at.elapsed() < TRUSTED => return Ok(()),
                _ if Instant::now() >= deadline => {
                    return Err(Fault::LockLost("no controller can be reached".to_owned()));
                }
                _ => {}
            }
            sleep(POLL).await;
        }
    }

    pub async fn release(&self) {
        self.releasing.send_replace(true);
        let keepers = std::mem::take(&mut *self.keepers.lock().expect("no holder panics"));
        keepers.join_all().await;
    }
}
