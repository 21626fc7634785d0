//! What every step of a run has to hand. It holds neither the file's settings nor observed facts.

pub mod drains;
mod error;
mod hand_overs;
mod lock;
mod progress;
mod run_log;
mod staging;
mod stop;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use drains::SharedDrains;
pub use error::{StepError, await_api, wait_out_server_errors};
use hand_overs::HandOvers;
use lock::Lock;
use progress::RoundProgress;
use run_log::RunLog;
use staging::SharedStaging;
pub use stop::Stop;

use crate::api::Api;
use crate::config::{HostId, HostName};
use crate::event::{Event, Events, HostState};
use crate::host::{self, HostError, Machines, Op};
use crate::observe::{Clock, unix_time};
use crate::plan::{Code, Findings, Severity, StepName, Subject};
use crate::retry::{self, Progress};

/// What the steps of this run have changed.
#[derive(Default)]
struct Changes {
    hosts: BTreeSet<HostId>,
    cluster: bool,
}

pub struct Context {
    names: Mutex<BTreeMap<HostId, HostName>>,
    pub machines: Machines,
    pub api: Api,
    pub clock: Clock,
    pub events: Events,
    pub stop: Stop,
    pub lock: Lock,
    pub staging: SharedStaging,
    pub drains: SharedDrains,
    pub hand_overs: HandOvers,
    /// Held by the node whose network pods are being replaced. It says whether that has failed on any.
    pub network_turn: tokio::sync::Mutex<bool>,
    pub run_log: RunLog,
    progress: Mutex<RoundProgress>,
    changes: Mutex<Changes>,
    findings: Mutex<Findings>,
}

impl Context {
    pub fn new(
        names: BTreeMap<HostId, HostName>,
        machines: Machines,
        events: Events,
        uploads_at_once: usize,
    ) -> Self {
        Self {
            names: Mutex::new(names),
            machines,
            api: Api::default(),
            clock: Box::new(unix_time),
            events,
            stop: Stop::default(),
            lock: Lock::default(),
            staging: SharedStaging::new(uploads_at_once),
            drains: SharedDrains::default(),
            hand_overs: HandOvers::default(),
            network_turn: Default::default(),
            run_log: RunLog::default(),
            progress: Mutex::default(),
            changes: Mutex::default(),
            findings: Mutex::default(),
        }
    }

    pub fn name(&self, host: HostId) -> HostName {
        self.names.lock().expect("no holder panics")[&host].clone()
    }

    pub fn rename(&self, names: BTreeMap<HostId, HostName>) {
        *self.names.lock().expect("no holder panics") = names;
    }

    pub async fn run(&self, host: HostId, op: Op) -> Result<Vec<u8>, HostError> {
        host::run_with_retries(&*self.machines[&host], &op).await
    }

    pub fn emit(&self, event: Event) {
        self.run_log.take(&event);
        (self.events)(event);
    }

    pub fn step(&self, host: HostId, step: StepName, detail: impl Into<String>) {
        self.emit(Event::Step {
            host: self.name(host),
            step,
            detail: detail.into(),
        });
    }

    pub fn note(&self, host: Option<HostId>, message: impl Into<String>) {
        self.emit(Event::Note {
            host: host.map(|id| self.name(id)),
            message: message.into(),
        });
    }

    /// Adds to the run's findings. One that blocks has the run fail once it has done the rest.
    pub fn report(&self, host: HostId, code: Code, message: impl Into<String>) {
        let finding = code.about(Subject::Host(host, self.name(host)), message);
        if finding.severity == Severity::Note {
            self.note(Some(host), &finding.message);
        }
        self.findings().add(finding);
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().expect("no holder panics")
    }

    pub fn warn(&self, host: Option<HostId>, code: Code, message: impl Into<String>) {
        self.emit(Event::Warning {
            code,
            host: host.map(|id| self.name(id)),
            message: message.into(),
        });
    }

    /// Whether a restart in place has proved not to be safe, on any host.
    pub fn has_lost_containers(&self) -> bool {
        !self.drains.ledger().lost_containers.is_empty()
    }

    pub fn progress(&self) -> MutexGuard<'_, RoundProgress> {
        self.progress.lock().expect("no holder panics")
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().expect("no holder panics")
    }

    /// `None` for a change through the API that is no one host's.
    pub fn record_change(&self, host: Option<HostId>) {
        let mut changes = self.changes();
        changes.hosts.extend(host);
        changes.cluster = true;
    }

    /// The state of a host that has no open transaction, or with `None` that of the whole cluster.
    pub fn state(&self, host: Option<HostId>) -> HostState {
        let changes = self.changes();
        let is_changed = host.map_or(changes.cluster, |host| changes.hosts.contains(&host));
        if is_changed {
            HostState::Partway
        } else {
            HostState::Unchanged
        }
    }

    /// Runs `work`, which must be safe to abandon, until it ends or a stop is requested.
    pub async fn until_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        self.stop
            .unless_requested(work)
            .await
            .unwrap_or(Err(StepError::Stopped))
    }

    /// Whether the run may begin something new.
    pub async fn may_proceed(&self) -> Result<(), StepError> {
        self.until_stopped(self.lock.verify()).await
    }

    /// Looks until `look` is done, and reports what the host is waiting for.
    pub async fn wait(
        &self,
        host: HostId,
        step: StepName,
        limit: Duration,
        look: impl AsyncFnMut() -> Result<Progress, StepError>,
    ) -> Result<(), StepError> {
        retry::until(limit, look, |awaited| self.step(host, step, awaited)).await
    }
}
