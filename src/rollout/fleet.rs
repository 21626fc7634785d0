//! What every step of a run has to hand.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::Instant;

use super::lock::Lock;
use super::{Failure, Fault, Left};
use crate::config::Cluster;
use crate::host::{self, HostError, Machine, Op};
use crate::kube::Api;
use crate::plan::HostPlan;
use crate::report::{Event, Events, Outcome};

/// How often a wait looks again.
pub const POLL: Duration = Duration::from_millis(200);

/// A request to stop, which steps honour where it is safe to.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Runs `work`, which must be safe to abandon, until it ends or a stop is requested.
    pub async fn abandons<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let mut requests = self.0.subscribe();
        tokio::select! {
            biased;
            _ = requests.wait_for(|requested| *requested) => Err(Fault::Stopped),
            result = work => result,
        }
    }
}

pub struct Fleet {
    pub cluster: Cluster,
    /// In the file's order, as the hosts are.
    pub machines: Vec<Arc<dyn Machine>>,
    pub api: Api,
    pub events: Events,
    pub stop: Stop,
    pub lock: Lock,
}

impl Fleet {
    pub fn new(cluster: Cluster, machines: Vec<Arc<dyn Machine>>, events: Events) -> Self {
        Self {
            cluster,
            machines,
            api: Api::default(),
            events,
            stop: Stop::default(),
            lock: Lock::default(),
        }
    }

    pub async fn run(&self, host: usize, op: Op) -> Result<Vec<u8>, HostError> {
        host::persist(&*self.machines[host], &op).await
    }

    pub fn phase(&self, name: &'static str, hosts: usize) {
        (self.events)(Event::Phase { name, hosts });
    }

    pub fn step(&self, host: usize, step: &'static str, detail: impl Into<String>) {
        (self.events)(Event::Step {
            host: self.cluster.hosts[host].name.clone(),
            step,
            detail: detail.into(),
        });
    }

    pub fn note(&self, host: Option<usize>, message: impl Into<String>) {
        (self.events)(Event::Note {
            host: host.map(|i| self.cluster.hosts[i].name.clone()),
            message: message.into(),
        });
    }

    pub fn warn(&self, host: Option<usize>, message: impl Into<String>) {
        (self.events)(Event::Warning {
            host: host.map(|i| self.cluster.hosts[i].name.clone()),
            message: message.into(),
        });
    }

    /// Labels a fault with where it happened, for `map_err`.
    pub fn at<E: Into<Fault>>(
        &self,
        host: usize,
        step: &'static str,
        left: Left,
    ) -> impl FnOnce(E) -> Box<Failure> {
        move |fault| Failure::new(Some(&self.cluster.hosts[host].name), step, fault, left)
    }

    /// Whether the run may begin something new.
    pub async fn may_proceed(&self) -> Result<(), Fault> {
        self.stop.abandons(self.lock.verify()).await
    }

    /// Runs a host's part in the plan, and reports how it ended.
    pub async fn account(
        &self,
        host: &HostPlan,
        work: impl Future<Output = Result<(), Box<Failure>>>,
    ) -> Result<(), Box<Failure>> {
        let began = Instant::now();
        let result = work.await;
        let outcome = match result.as_ref().map_err(|failure| &failure.left) {
            Ok(()) => Outcome::Done,
            Err(Left::Unchanged) => Outcome::Untouched,
            Err(Left::Undone | Left::StillDown) => Outcome::Undone,
            Err(_) => Outcome::Failed,
        };
        (self.events)(Event::Host {
            host: host.name.clone(),
            action: host.action,
            outcome,
            seconds: began.elapsed().as_millis() as f64 / 1000.0,
        });
        result
    }

    /// Runs a job for each host, as many at once as the limit allows, and returns all the failures.
    pub async fn each<F>(
        &self,
        jobs: impl IntoIterator<Item = (usize, F)>,
    ) -> Result<(), Vec<Failure>>
    where
        F: Future<Output = Result<(), Box<Failure>>>,
    {
        let run = |(host, job): (usize, F)| async move {
            let result = job.await;
            (self.events)(Event::Idle {
                host: self.cluster.hosts[host].name.clone(),
            });
            result.err().map(|failure| *failure)
        };
        let results = stream::iter(jobs)
            .map(run)
            .buffer_unordered(self.cluster.options.limit);
        let failures: Vec<Failure> = results.filter_map(std::future::ready).collect().await;
        if failures.is_empty() {
            Ok(())
        } else {
            Err(failures)
        }
    }

    /// Asks `check` until it is satisfied. Its `Err` inside `Ok` says what is still awaited.
    pub async fn wait<T>(
        &self,
        host: usize,
        step: &'static str,
        limit: Duration,
        mut check: impl AsyncFnMut() -> Result<Result<T, String>, Fault>,
    ) -> Result<T, Fault> {
        let (deadline, mut last) = (Instant::now() + limit, String::new());
        loop {
            let late = |last: &str| Fault::Deadline {
                after: limit,
                last: if last.is_empty() {
                    "no answer came"
                } else {
                    last
                }
                .to_owned(),
            };
            match tokio::time::timeout_at(deadline, check())
                .await
                .map_err(|_| late(&last))??
            {
                Ok(value) => return Ok(value),
                Err(awaited) if Instant::now() + POLL >= deadline => return Err(late(&awaited)),
                Err(awaited) if awaited != last => {
                    self.step(host, step, awaited.as_str());
                    last = awaited;
                }
                Err(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
