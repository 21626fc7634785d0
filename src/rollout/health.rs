//! Proving that a host came back.
//!
//! systemd calls a crash loop active, and a Node stays Ready for most of a minute without its
//! kubelet. So health is a process with the wanted revision, components that stay up, a ready API
//! server on a controller, and on a node a Lease renewed since the restart.

use std::time::Duration;

use tokio::time::Instant;

use super::{Fault, Fleet, POLL};
use crate::host::{Op, Site};
use crate::k0s::{Flags, Role, Version};
use crate::observe::{self, Pulse};
use crate::render::revision;
use crate::secret;

/// A component that rejects its arguments is gone well within this many seconds.
const SETTLED_SECONDS: f64 = 2.0;
/// k0s starts a component again after 5 s, so this many exits in twenty seconds are a loop. One that
/// waits for etcd or the API, and then gives up, exits less often.
const LOOP_EXITS: usize = 3;
/// Reading the journal for exits costs more than the rest of a pulse, so it is done this rarely.
const EXITS_INTERVAL: Duration = Duration::from_secs(2);
/// Added to the health timeout for a machine to get through its firmware.
pub const BOOT_TIME: Duration = Duration::from_secs(600);

/// What a healthy host looks like.
#[derive(Clone)]
pub struct Expectation {
    pub site: Site,
    pub role: Role,
    pub flags: Flags,
    pub node: Option<String>,
    /// Absent after an undo, when any will do.
    pub revision: Option<String>,
    pub version: Option<Version>,
    /// Whether the Node must be Ready, and not only alive.
    pub ready: bool,
    /// Whether this is the host's first start. A new kubelet makes its Lease ten seconds after its
    /// Node, so where no earlier kubelet left a Lease, the Node is the proof.
    pub joining: bool,
    /// The boot that has to have ended.
    pub old_boot: Option<String>,
    /// The process that has to have ended; a plain restart keeps the revision.
    pub old_instance: Option<String>,
}

impl Expectation {
    fn components(&self) -> Vec<&'static str> {
        let control = [
            "kube-apiserver",
            "kube-scheduler",
            "kube-controller-manager",
        ]
        .into_iter()
        .filter(|_| self.role.is_controller());
        let enabled = control.filter(|name| {
            !self
                .flags
                .list("disable-components")
                .any(|disabled| disabled == *name)
        });
        enabled
            .chain(self.role.runs_pods().then_some("kubelet"))
            .collect()
    }
}

struct Proof<'a> {
    fleet: &'a Fleet,
    host: usize,
    expected: &'a Expectation,
    exits_due: Instant,
    pause: Duration,
    /// The Lease's renewal time once the old kubelet had gone.
    baseline: Option<Option<String>>,
    knows_endpoints: bool,
}

impl Proof<'_> {
    fn process(&self, pulse: &Pulse) -> Result<Result<(), String>, Fault> {
        if self.expected.old_boot.as_ref() == Some(&pulse.boot) {
            return Ok(Err("the host to go down".to_owned()));
        }
        // While a host boots, its service has yet to be started.
        if pulse.exits >= 2 || (pulse.stopped && self.expected.old_boot.is_none()) {
            return Err(Fault::CrashLoop("k0s".to_owned()));
        }
        let exits = &pulse.component_exits;
        if let Some(name) = exits
            .iter()
            .find(|name| exits.iter().filter(|other| other == name).count() >= LOOP_EXITS)
        {
            return Err(Fault::CrashLoop(name.clone()));
        }
        if pulse.instance.is_none() || pulse.instance == self.expected.old_instance {
            return Ok(Err("k0s to start".to_owned()));
        }
        if self
            .expected
            .revision
            .as_ref()
            .is_some_and(|wanted| pulse.environment.get(revision::VARIABLE) != Some(wanted))
        {
            return Ok(Err("a process with the new revision".to_owned()));
        }
        let is_settled = |name: &&str| {
            pulse
                .components
                .get(*name)
                .is_some_and(|age| *age >= SETTLED_SECONDS)
        };
        Ok(self
            .expected
            .components()
            .into_iter()
            .find(|name| !is_settled(name))
            .map_or(Ok(()), |name| Err(format!("{name} to start"))))
    }

    async fn api(&mut self) -> Result<(), String> {
        let (fleet, machine) = (self.fleet, &self.fleet.machines[self.host]);
        // A first start makes the credentials, and any start may move the port.
        if !self.knows_endpoints {
            let facts = observe::host(&fleet.cluster.hosts[self.host], &**machine)
                .await
                .map_err(|error| error.to_string())?;
            fleet.api.set(
                self.host,
                Some(observe::controller(&facts, machine).ok_or("k0s to make its certificates")?),
            );
            self.knows_endpoints = facts.joined();
        }
        let controller = fleet
            .api
            .controllers()
            .remove(&self.host)
            .ok_or("k0s to make its certificates")?;
        controller
            .ready()
            .await
            .map_err(|error| format!("its API server to be ready: {error}"))
    }

    async fn node(&mut self, name: &str) -> Result<(), String> {
        let api = &self.fleet.api;
        let renewal = api
            .lease_renewal(name)
            .await
            .map_err(|error| error.to_string())?;
        let is_first = self.expected.joining && renewal.is_none();
        if *self.baseline.get_or_insert_with(|| renewal.clone()) == renewal && !is_first {
            return Err("the kubelet to renew its Lease".to_owned());
        }
        let node = api
            .node(name)
            .await
            .map_err(|error| error.to_string())?
            .ok_or("the Node to register")?;
        let reported = node
            .status
            .node_info
            .kubelet_version
            .split(['+', '-'])
            .next()
            .unwrap_or_default();
        if let Some(version) = self
            .expected
            .version
            .as_ref()
            .map(Version::kubernetes)
            .filter(|version| version != reported)
        {
            return Err(format!("the Node to report {version}, not {reported}"));
        }
        match node.ready_condition() {
            _ if node.is_ready() || !self.expected.ready => Ok(()),
            condition => Err(format!(
                "the Node to be Ready: {}",
                condition.map_or("", |condition| &condition.message)
            )),
        }
    }

    async fn check(&mut self) -> Result<Result<(), String>, Fault> {
        tokio::time::sleep(std::mem::take(&mut self.pause)).await;
        let exits = Instant::now() >= self.exits_due;
        if exits {
            self.exits_due = Instant::now() + EXITS_INTERVAL;
        }
        let pulse = match self.fleet.machines[self.host]
            .run(&Op::Pulse {
                site: self.expected.site.clone(),
                exits,
            })
            .await
        {
            Ok(output) => Pulse::parse(&output),
            Err(error) => return Ok(Err(format!("the host to answer: {error}"))),
        };
        let process = self.process(&pulse)?;
        // Read as early as is sound: a later baseline may cost a wait for the next renewal.
        let is_new_boot = self.expected.old_boot.as_ref() != Some(&pulse.boot);
        if let Some(node) = self
            .expected
            .node
            .as_deref()
            .filter(|_| self.baseline.is_none() && is_new_boot)
        {
            let renewal =
                tokio::time::timeout(Duration::from_secs(1), self.fleet.api.lease_renewal(node))
                    .await;
            self.baseline = renewal.ok().and_then(Result::ok);
        }
        // Looking again cannot succeed before the youngest component has settled, and costs the host.
        let age = |name: &&str| {
            pulse
                .components
                .get(*name)
                .copied()
                .unwrap_or(SETTLED_SECONDS / 2.0)
        };
        let youngest = self
            .expected
            .components()
            .iter()
            .map(age)
            .fold(SETTLED_SECONDS, f64::min);
        self.pause =
            Duration::from_secs_f64(SETTLED_SECONDS - youngest.max(0.0)).saturating_sub(POLL);
        if self.expected.role.is_controller() && pulse.components.contains_key("kube-apiserver") {
            let api = self.api().await;
            if api.is_err() {
                return Ok(process.and(api));
            }
        }
        match self.expected.node.as_deref() {
            Some(node) if process.is_ok() => Ok(self.node(node).await),
            _ => Ok(process),
        }
    }
}

/// Call once the old process has gone.
pub async fn prove(fleet: &Fleet, host: usize, expected: &Expectation) -> Result<(), Fault> {
    let mut proof = Proof {
        fleet,
        host,
        expected,
        exits_due: Instant::now() + 4 * EXITS_INTERVAL,
        pause: Duration::ZERO,
        baseline: None,
        knows_endpoints: false,
    };
    let limit = fleet.cluster.options.health_timeout
        + if expected.old_boot.is_some() {
            BOOT_TIME
        } else {
            Duration::ZERO
        };
    let check = async || {
        Ok(proof
            .check()
            .await?
            .map_err(|awaited| format!("waiting for {awaited}")))
    };
    fleet.wait(host, "health", limit, check).await
}

/// The last few distinct journal lines that tell of a failure, or else just the last few.
pub fn explanation(journal: &str) -> Vec<String> {
    const SIGNS: [&str; 7] = [
        "Error:",
        "command failed",
        "level=fatal",
        "panic:",
        "unknown flag",
        "invalid argument",
        "Failed at step",
    ];
    const HINTS: [&str; 4] = ["level=error", "Failed", "failed", "exited"];
    let message = |line: &str| {
        let inner = line.split_once(" msg=\"").map_or(line, |(_, rest)| rest);
        secret::scrub(&inner.replace("\\\"", "\""))
            .chars()
            .take(240)
            .collect::<String>()
    };
    let matching = |signs: &[&str]| {
        let mut lines: Vec<String> = Vec::new();
        for line in journal
            .lines()
            .rev()
            .filter(|line| signs.iter().any(|sign| line.contains(sign)))
            .map(message)
        {
            // Repeats differ only in their times and PIDs.
            let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
            if lines.len() < 6 && !lines.iter().any(|other| shape(other) == shape(&line)) {
                lines.insert(0, line);
            }
        }
        Some(lines).filter(|lines| !lines.is_empty())
    };
    matching(&SIGNS)
        .or_else(|| matching(&HINTS))
        .or_else(|| matching(&[""]))
        .unwrap_or_default()
}

pub async fn journal(fleet: &Fleet, host: usize, site: &Site) -> Vec<String> {
    let output = fleet.machines[host]
        .run(&Op::Journal { site: site.clone() })
        .await
        .unwrap_or_default();
    explanation(&String::from_utf8_lossy(&output))
}
