//! Proving that a host came back.
//!
//! systemd calls a crash loop active, and a Node stays Ready for most of a minute without its
//! kubelet. So health is a process with the desired stamp, components that stay up, a ready API
//! server on a controller, and on a node a Lease renewed since the restart.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::api::Controller;
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::facts::{Health, HostFacts, InstallPaths, Known};
use crate::host::{HostError, Op, answer};
use crate::observe;
use crate::plan::policy::drain::proxies;
use crate::plan::{HealthCheck, NodeCheck, StepName};
use crate::render::stamp;
use crate::retry::{POLL, Progress};
use crate::text::duration;

/// A component that rejects its arguments is gone well within this many seconds.
const SETTLED_SECONDS: f64 = 2.0;
/// k0s starts a component again after 5 s, so this many exits in twenty seconds are a loop. One that
/// waits for etcd or the API, and then gives up, exits less often.
const LOOP_EXITS: usize = 3;
/// Reading the journal for exits costs more than the rest of a look, so it is done this rarely.
const EXITS_INTERVAL: Duration = Duration::from_secs(2);
/// A host that takes this long to answer a look is more than busy.
const SILENCE: Duration = Duration::from_secs(5);

/// What has yet to be seen, in words that follow "waiting for".
struct Awaited(String);

impl<T: std::fmt::Display> From<T> for Awaited {
    fn from(what: T) -> Self {
        Self(what.to_string())
    }
}

fn has_run_for(health: &Health, component: &str, seconds: f64) -> bool {
    let running = health.components.get(component);
    running.is_some_and(|running| running.age >= seconds && !running.is_frozen)
}

/// Routes requests to a controller as it is now, and returns its facts; `None` while it has no
/// certificates. A first start makes those, and any start may move the port.
pub async fn find_endpoints(
    context: &Context,
    host: HostId,
    paths: &InstallPaths,
) -> Result<Option<HostFacts>, HostError> {
    let machine = &context.machines[&host];
    let facts = observe::host(&**machine, paths, Vec::new(), false).await?;
    let Some(controller) = Controller::new(&facts, machine) else {
        return Ok(None);
    };
    context.api.add(host, controller);
    Ok(Some(facts))
}

struct HealthProof<'a> {
    context: &'a Context,
    host: HostId,
    check: &'a HealthCheck,
    /// The seconds for which each component has to have run.
    settled: f64,
    /// The exits of k0s that do not count against it; absent until the first look has told.
    old_exits: Option<u32>,
    exits_due: Instant,
    pause: Duration,
    /// The Lease's renewal time once the old kubelet had gone.
    baseline: Known<String>,
    knows_endpoints: bool,
    /// When the host was asked, until it has answered.
    asked_at: Option<Instant>,
}

impl HealthProof<'_> {
    fn is_old_boot(&self, health: &Health) -> bool {
        self.check.old_boot.as_ref() == Some(&health.boot)
    }

    /// The program that keeps exiting, if one does.
    fn crash_loop<'h>(&mut self, health: &'h Health) -> Option<&'h str> {
        let old_exits = self.old_exits.unwrap_or(health.exits).min(health.exits);
        self.old_exits = Some(old_exits);
        // While a host boots, its service has yet to be started.
        if health.exits - old_exits >= 2 || (health.stopped && self.check.old_boot.is_none()) {
            return Some("k0s");
        }
        let (name, _) = health
            .component_exits
            .iter()
            .find(|(_, exits)| **exits >= LOOP_EXITS)?;
        Some(name)
    }

    fn process(&self, health: &Health) -> Result<(), Awaited> {
        if health.instance.is_none() || health.instance == self.check.old_instance {
            return Err("k0s to start".into());
        }
        if self.check.stamp.is_some()
            && self.check.stamp.as_ref() != health.environment.get(stamp::VARIABLE)
        {
            return Err("a process with the new stamp".into());
        }
        Ok(())
    }

    fn components(&self, health: &Health) -> Result<(), Awaited> {
        for name in &self.check.components {
            if !has_run_for(health, name, self.settled) {
                return Err(format!("{name} to start").into());
            }
        }
        Ok(())
    }

    /// Looking again cannot succeed before the youngest component has settled, and costs the host.
    fn pause_after(&self, health: &Health) -> Duration {
        let ages = self
            .check
            .components
            .iter()
            .map(|name| Some(health.components.get(*name)?.age));
        let youngest = ages
            .map(|age| age.unwrap_or(self.settled / 2.0))
            .fold(self.settled, f64::min);
        Duration::from_secs_f64(self.settled - youngest.max(0.0)).saturating_sub(POLL)
    }

    async fn api(&mut self) -> Result<(), Awaited> {
        if !self.knows_endpoints {
            let facts = find_endpoints(self.context, self.host, &self.check.paths).await?;
            self.knows_endpoints = facts.ok_or("k0s to make its certificates")?.joined();
        }
        let controller = self
            .context
            .api
            .controller(self.host)
            .ok_or("k0s to make its certificates")?;
        controller
            .ready()
            .await
            .map_err(|error| format!("its API server to be ready: {error}").into())
    }

    /// Read as early as is sound: a later baseline may cost a wait for the next renewal.
    async fn take_baseline(&mut self) {
        if let Some(node) = &self.check.node
            && !self.baseline.was_asked()
            && let Ok(Ok(renewal)) = timeout(
                Duration::from_secs(1),
                self.context.api.lease_renewal(&node.name),
            )
            .await
        {
            self.baseline = renewal.into();
        }
    }

    async fn node(&mut self, expected: &NodeCheck) -> Result<(), Awaited> {
        let api = &self.context.api;
        let renewal: Known<String> = api.lease_renewal(&expected.name).await?.into();
        if !self.baseline.was_asked() {
            self.baseline = renewal.clone();
        }
        if self.baseline == renewal && !(expected.joining && renewal.is_absent()) {
            return Err("the kubelet to renew its Lease".into());
        }
        let node = api
            .node(&expected.name)
            .await?
            .ok_or("the Node to register")?;
        let reported = node
            .status
            .node_info
            .kubelet_version
            .split(['+', '-'])
            .next()
            .unwrap_or_default();
        if let Some(version) = &expected.version
            && version != reported
        {
            return Err(format!("the Node to report {version}, not {reported}").into());
        }
        if expected.ready && !node.is_ready() {
            let why = node
                .ready_condition()
                .map_or("", |condition| &condition.message);
            return Err(format!("the Node to be Ready: {why}").into());
        }
        Ok(())
    }

    async fn ask_host(&mut self) -> Result<Health, Awaited> {
        sleep(std::mem::take(&mut self.pause)).await;
        let exits = Instant::now() >= self.exits_due;
        if exits {
            self.exits_due = Instant::now() + EXITS_INTERVAL;
        }
        let op = Op::Health {
            paths: self.check.paths.clone(),
            exits,
        };
        self.asked_at = Some(Instant::now());
        let output = self.context.machines[&self.host].run(&op).await;
        self.asked_at = None;
        let health =
            answer::health(&output.map_err(|error| format!("the host to answer: {error}"))?);
        self.pause = self.pause_after(&health);
        if self.is_old_boot(&health) {
            Err("the host to go down".into())
        } else {
            Ok(health)
        }
    }

    async fn signs(&mut self, health: &Health) -> Result<(), Awaited> {
        self.take_baseline().await;
        self.process(health)?;
        // k0s starts the other components only once the API server is ready.
        if self.check.serves_api && health.components.contains_key("kube-apiserver") {
            self.api().await?;
        }
        self.components(health)?;
        match &self.check.node {
            Some(node) => self.node(node).await,
            None => Ok(()),
        }
    }

    async fn look(&mut self) -> Result<Progress, StepError> {
        let seen = match self.ask_host().await {
            Ok(health) => match self.crash_loop(&health) {
                Some(program) => return Err(StepError::CrashLoop(program.to_owned())),
                None => self.signs(&health).await,
            },
            Err(awaited) => Err(awaited),
        };
        Ok(match seen {
            Ok(()) => Progress::Done,
            Err(Awaited(what)) => Progress::Waiting(format!("waiting for {what}")),
        })
    }
}

async fn watch(
    context: &Context,
    host: HostId,
    check: &HealthCheck,
    settled: f64,
    old_exits: Option<u32>,
) -> Result<(), StepError> {
    let mut proof = HealthProof {
        context,
        host,
        check,
        settled,
        old_exits,
        exits_due: Instant::now() + 4 * EXITS_INTERVAL,
        pause: Duration::ZERO,
        baseline: Known::default(),
        knows_endpoints: false,
        asked_at: None,
    };
    let waiting = context.wait(host, StepName::Health, check.timeout, async || {
        proof.look().await
    });
    match (waiting.await, proof.asked_at.map(|at| at.elapsed())) {
        // What the host said last is then out of date.
        (Err(StepError::GaveUp(late)), Some(silence)) if silence >= SILENCE => {
            let cause = format!("its SSH link has been silent for {}", duration(silence));
            Err(StepError::gave_up(late.after, cause))
        }
        (result, _) => result,
    }
}

/// This proves no health: a component that has just started may be in a crash loop.
pub async fn await_start(
    context: &Context,
    host: HostId,
    check: &HealthCheck,
) -> Result<(), StepError> {
    watch(context, host, check, 0.0, Some(0)).await
}

/// Call once the old process has gone.
pub async fn prove(context: &Context, host: HostId, check: &HealthCheck) -> Result<(), StepError> {
    let began = Instant::now();
    watch(context, host, check, SETTLED_SECONDS, Some(0)).await?;
    if check.serves_api && check.old_instance.is_some() {
        context
            .api
            .note_outage(began.elapsed().max(proxies::NO_OUTAGE));
    }
    Ok(())
}

/// For a process that may be old, as after a rollback. systemd counts its exits of months ago too.
pub async fn prove_as_it_runs(
    context: &Context,
    host: HostId,
    check: &HealthCheck,
) -> Result<(), StepError> {
    watch(context, host, check, SETTLED_SECONDS, None).await
}

/// Whether the host itself says that k0s, or a part of it, is not working.
pub async fn is_down(context: &Context, host: HostId, check: &HealthCheck) -> bool {
    let op = Op::Health {
        paths: check.paths.clone(),
        exits: false,
    };
    let Ok(output) = context.run(host, op).await else {
        return false;
    };
    let health = answer::health(&output);
    !check
        .components
        .iter()
        .all(|name| has_run_for(&health, name, SETTLED_SECONDS))
        || (check.serves_api && !context.api.control_plane().await.is_ready(host))
}
