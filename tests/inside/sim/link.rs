//! The connection to a simulated host, where faults strike.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use tokio::time::{Instant, sleep, sleep_until};

use super::world::{Fault, World};
use crate::facts::Endpoint;
use crate::host::{Attempt, Holder, HostError, HttpRequest, Lease, Machine, Op, Response};

#[derive(Clone)]
pub struct Link {
    pub world: Arc<Mutex<World>>,
    pub index: usize,
}

impl Link {
    /// Does one step after a seeded delay, unless a fault gets in the way.
    async fn step<T>(
        &self,
        what: &str,
        writes: bool,
        action: impl FnOnce(&mut World) -> Result<T, HostError>,
    ) -> Result<T, HostError> {
        let delay = self.world.lock().unwrap().rng.below(60);
        let lag = self.world.lock().unwrap().hosts[self.index].lag;
        sleep(lag + Duration::from_millis(1 + delay as u64)).await;
        let outcome = {
            let world = &mut *self.world.lock().unwrap();
            world.advance();
            let fault = world.step(self.index, what, writes);
            let host = &mut world.hosts[self.index];
            host.cut_until.take_if(|until| *until <= Instant::now());
            let dropped = || Err(HostError::Dropped("reset by peer".to_owned()));
            match fault {
                _ if host.cut_until.is_some() => {
                    Some(Err(HostError::Unreachable("no route".to_owned())))
                }
                Some(Fault::Refused) => Some(Err(HostError::Failed {
                    step: "the step",
                    status: 1,
                    stderr: "injected".to_owned(),
                })),
                Some(Fault::DroppedBefore | Fault::Reboot) => Some(dropped()),
                Some(Fault::DroppedAfter) => Some(action(world).and(dropped())),
                Some(fault @ (Fault::KilledBefore | Fault::KilledAfter)) => {
                    if fault == Fault::KilledAfter {
                        let _ = action(world);
                    }
                    world.killed.notify_one();
                    None
                }
                _ => Some(action(world)),
            }
        };
        match outcome {
            Some(result) => result,
            None => std::future::pending().await,
        }
    }
}

struct Held(Link, String);

impl Drop for Held {
    fn drop(&mut self) {
        if let Ok(mut world) = self.0.world.lock() {
            world.hosts[self.0.index]
                .lock
                .take_if(|lock| lock.run == self.1);
        }
    }
}

#[async_trait]
impl Lease for Held {
    async fn renew(&mut self) -> Result<(), HostError> {
        let host = &self.0.world.lock().unwrap().hosts[self.0.index];
        let is_ours =
            host.cut_until.is_none() && host.lock.as_ref().is_some_and(|lock| lock.run == self.1);
        if is_ours {
            Ok(())
        } else {
            Err(HostError::Dropped("gone".to_owned()))
        }
    }

    async fn release(self: Box<Self>) {}
}

#[async_trait]
impl Machine for Link {
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError> {
        let only_looks = matches!(
            op,
            Op::Observe { .. }
                | Op::Health { .. }
                | Op::Journal { .. }
                | Op::Validate { .. }
                | Op::Preflight(_)
                | Op::Sysinfo { .. }
                | Op::ListImages { .. }
                | Op::Fetch { .. }
                | Op::Read(_)
                | Op::Send { .. }
                | Op::Survivors(_)
                | Op::RebootPending
                | Op::History(_)
                | Op::Kubectl { .. }
        );
        let failed = |stderr| HostError::Failed {
            step: op.name(),
            status: 1,
            stderr,
        };
        let output = self
            .step(op.name(), !only_looks, |world| {
                world.perform(self.index, op).map_err(failed)
            })
            .await?;
        let sleeps_until = self.world.lock().unwrap().hosts[self.index].sleeps_until;
        if let (Op::Hook { .. }, Some(end)) = (op, sleeps_until) {
            sleep_until(end).await;
        }
        Ok(output.into_bytes())
    }

    async fn cancel(&self) -> Result<(), HostError> {
        self.world.lock().unwrap().hosts[self.index].sleeps_until = None;
        Ok(())
    }

    async fn request(
        &self,
        endpoint: &Endpoint,
        request: &HttpRequest,
    ) -> Result<Response, HostError> {
        if let Some(answer) = super::api::hiccup(&self.world, request).await {
            return answer;
        }
        if request.path.contains("watch=1") {
            sleep(Duration::from_secs(1)).await;
        }
        let is_etcd = endpoint.url.ends_with(":2379");
        let writes = if is_etcd {
            request.path.ends_with("remove")
        } else {
            request.method != Method::GET && !request.path.contains("dryRun")
        };
        let what = request.path.split("resourceVersion=").next().unwrap();
        self.step(what, writes, |world| {
            world.serve(self.index, is_etcd, request)
        })
        .await
    }

    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError> {
        self.step("lock", false, |_| Ok(())).await?;
        let world = &mut *self.world.lock().unwrap();
        let host = &mut world.hosts[self.index];
        if let Some(other) = &host.lock {
            return Ok(Attempt::Held(other.clone()));
        }
        host.lock = Some(holder.clone());
        let previous = host.last_run.replace(holder.run.clone());
        world
            .run
            .iter_mut()
            .for_each(|run| run.has_locked |= run.id == holder.run);
        Ok(Attempt::Taken {
            lease: Box::new(Held(self.clone(), holder.run.clone())),
            previous,
        })
    }
}
