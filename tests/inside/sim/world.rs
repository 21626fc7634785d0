//! The simulated hosts and cluster, the faults that strike them, and the promises they hold muster to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::api::NODE_GRACE;
use super::copies::Copies;
use super::elections::Election;
use super::host::{BINARY, Host, PKI, START_TIME};
use super::losses::{self, Volume};
use super::network::Network;
use super::objects::Objects;
use super::pod_api::Watch;
use super::pods::{App, Pod};
use super::trust::{KUBELET_CONF, Trust};
use super::versions::DaemonSet;
use crate::exec::{Driver, Stop};
use crate::host::{Holder, TransactionEnd};
use crate::plan::{Command, Consents, Request};

/// SplitMix64.
pub struct Rng(pub u64);

impl Rng {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) % bound as u64) as usize
    }
}

pub fn address(host: usize) -> String {
    format!("10.0.{}.{}", (host + 1) / 256, (host + 1) % 256)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The step fails for good.
    Refused,
    DroppedBefore,
    DroppedAfter,
    /// The host is out of reach for longer than muster waits.
    Partition,
    Reboot,
    Interrupt,
    KilledBefore,
    KilledAfter,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Refused,
        Self::DroppedBefore,
        Self::DroppedAfter,
        Self::Partition,
        Self::Reboot,
        Self::Interrupt,
        Self::KilledBefore,
        Self::KilledAfter,
    ];
}

/// `SWEEP_SEED`, or else the start of the commit's ID.
static SEED: LazyLock<u64> = LazyLock::new(|| {
    let commit = || {
        let output = std::process::Command::new("git")
            .args(["rev-parse", "HEAD"])
            .output()
            .ok()?;
        u64::from_str_radix(str::from_utf8(output.stdout.get(..8)?).ok()?, 16).ok()
    };
    let given = std::env::var("SWEEP_SEED").ok();
    given
        .map(|seed| seed.parse().unwrap())
        .or_else(commit)
        .unwrap_or(0)
});

/// `SWEEP=whole` runs every case of the long sweeps. Otherwise each commit runs another sixth.
pub fn sample<T>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let is_whole = std::env::var("SWEEP").is_ok_and(|value| value == "whole");
    println!("SWEEP_SEED={}", *SEED);
    let mut rng = Rng(*SEED);
    cases
        .into_iter()
        .filter(move |_| is_whole || rng.below(6) == 0)
}

/// Each step gets a failure and an interruption, and the kinds of each take turns.
pub fn faults_at_each_of(steps: usize) -> impl Iterator<Item = (usize, Fault)> {
    (1..=steps).flat_map(|step| [step % 5, 5 + step % 3].map(|kind| (step, Fault::ALL[kind])))
}

/// What a busy API server does with one request.
#[derive(Clone, Copy)]
pub enum Hiccup {
    Stall,
    Status(u16),
}

/// The run that is under way, and what it may do.
pub struct Run {
    pub id: String,
    pub has_locked: bool,
    needs_lock: bool,
    stop: Stop,
    pub budget: usize,
    drains_in_full: bool,
    /// When it last restarted each host, while that has not been up since.
    away_since: BTreeMap<usize, Instant>,
    /// The losses that the operator has accepted, by flag or in the file.
    pub consents: Consents,
    /// The machines that the file keeps; `None` for a command that resets them all.
    kept: Option<BTreeSet<usize>>,
    has_bad_config: bool,
    /// Whether a fault has cost the quorum. No controller can then prove a change alone.
    has_lost_quorum: bool,
    /// With the binary and the keys that each restart was for.
    restarted: BTreeSet<(usize, String)>,
    pub api_restarted_at: Option<Instant>,
    /// The hosts that it has started with a bad change, and whether that can be rolled back.
    given_bad_change: BTreeMap<usize, bool>,
}

pub struct World {
    pub rng: Rng,
    pub epoch: Instant,
    pub hosts: Vec<Host>,
    /// etcd's members, as the hosts they were made for; the first that is up leads.
    pub members: Vec<usize>,
    pub nodes: BTreeMap<String, Value>,
    pub pods: BTreeMap<String, Pod>,
    pub volumes: Vec<Volume>,
    pub objects: Objects,
    /// By the component's name.
    pub elections: BTreeMap<String, Election>,
    pub apps: BTreeMap<String, App>,
    pub daemon_set: Option<DaemonSet>,
    pub has_stuck_daemon_set: bool,
    pub network: Option<Network>,
    pub copies: Copies,
    /// Absent unless the test is about keys.
    pub trust: Option<Trust>,
    pub metrics: String,
    pub watch: Watch,
    pub full_pod_lists: usize,
    pub refuses_probes: bool,
    pub has_stuck_endpoints: bool,
    /// Until when a volume stays attached to each node.
    pub attached_until: Option<Instant>,
    /// Whether a host has gone down by itself, which muster cannot foresee.
    pub has_crashed: bool,
    pub evictions: usize,
    pub evicted_at: Vec<Instant>,
    /// Whether Nodes list their pause image, as one with few images does.
    pub lists_pause_image: bool,
    pub tokens: BTreeSet<String>,
    pub serial: usize,
    /// Files on the mirror, by name.
    pub served: BTreeMap<String, String>,

    pub fault: Option<(usize, Fault)>,
    /// Each strikes the next request whose method and path, joined by a space, start with its text.
    pub hiccups: Vec<(&'static str, Hiccup)>,
    pub stalled_evictions: usize,
    pub steps: usize,
    /// What has been asked since anything last changed; asking it again is no new step.
    asked: BTreeSet<String>,
    pub killed: Arc<Notify>,

    pub run: Option<Run>,
    rival_since: Option<Instant>,
    pub writes: usize,
    pub api_calls: usize,
    pub starts: Vec<usize>,
    pub rollbacks: Vec<usize>,
    pub defragmented: Vec<usize>,
    /// The workers that were cordoned by muster together, at each cordon.
    pub windows: Vec<Vec<usize>>,
    pub broken_promises: Vec<String>,
}

impl World {
    pub fn new(rng: Rng, size: usize) -> Self {
        Self {
            rng,
            epoch: Instant::now(),
            hosts: (0..size).map(|_| Host::default()).collect(),
            members: Vec::new(),
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            volumes: Vec::new(),
            objects: Objects::default(),
            elections: BTreeMap::new(),
            apps: BTreeMap::new(),
            daemon_set: None,
            has_stuck_daemon_set: false,
            network: None,
            copies: Copies::default(),
            trust: None,
            metrics: String::new(),
            watch: Watch::default(),
            full_pod_lists: 0,
            refuses_probes: false,
            has_stuck_endpoints: false,
            attached_until: None,
            has_crashed: false,
            evictions: 0,
            evicted_at: Vec::new(),
            lists_pause_image: true,
            tokens: BTreeSet::new(),
            serial: 0,
            served: BTreeMap::new(),
            fault: None,
            hiccups: Vec::new(),
            stalled_evictions: 0,
            steps: 0,
            asked: BTreeSet::new(),

            killed: Arc::default(),
            run: None,
            rival_since: None,
            writes: 0,
            api_calls: 0,
            starts: Vec::new(),
            rollbacks: Vec::new(),
            defragmented: Vec::new(),
            windows: Vec::new(),
            broken_promises: Vec::new(),
        }
    }

    pub fn begin_run(
        &mut self,
        driver: &Driver,
        holder: &Holder,
        request: &Request,
        kept: BTreeSet<usize>,
    ) -> Arc<Notify> {
        let (cluster, command) = (&driver.cluster, &request.command);
        self.run = Some(Run {
            id: holder.run.clone(),
            has_locked: false,
            needs_lock: !matches!(command, Command::Backup { .. }),
            stop: driver.stop().clone(),
            budget: cluster
                .options
                .budget
                .of(cluster.hosts.len() - cluster.controllers().count()),
            drains_in_full: cluster.options.drain.full,
            away_since: BTreeMap::new(),
            consents: losses::accepted(request, &cluster.options),
            kept: matches!(command, Command::Apply(_)).then_some(kept),
            has_bad_config: cluster.config().to_string().contains("not a range"),
            has_lost_quorum: false,
            restarted: BTreeSet::new(),
            api_restarted_at: None,
            given_bad_change: BTreeMap::new(),
        });
        (self.killed, self.steps) = (Arc::default(), 0);
        self.asked.clear();
        self.killed.clone()
    }

    pub fn end_run(&mut self) {
        for (i, can_be_rolled_back) in self.run.take().unwrap().given_bad_change {
            let host = &self.hosts[i];
            let is_bad = host.has_bad_change();
            self.require(
                !is_bad || !can_be_rolled_back || host.transaction.is_some(),
                "a bad change was left on a host",
            );
        }
    }

    pub fn keeps(&self, host: usize) -> bool {
        let kept = self.run.as_ref().and_then(|run| run.kept.as_ref());
        kept.is_none_or(|kept| kept.contains(&host))
    }

    pub fn interrupt(&self) {
        self.run.as_ref().unwrap().stop.request();
    }

    pub fn steal_lock(&mut self, host: usize) {
        let description = "bob@ci (pid 7) since 2026-01-01T10:00:00Z".to_owned();
        self.hosts[host].lock = Some(Holder {
            run: "rival".to_owned(),
            description,
        });
        self.rival_since = Some(Instant::now());
    }

    pub fn cordon_by_hand(&mut self, name: &str) {
        let node = self.nodes.get_mut(name).unwrap();
        node["spec"]["unschedulable"] = true.into();
        node["metadata"]["annotations"]["cordoned-by-hand"] = "yes".into();
    }

    /// A run learns of a rival at its next renewal, five seconds later at most.
    fn judge_write(&mut self) {
        let Some(Run {
            needs_lock: true,
            has_locked,
            ..
        }) = self.run
        else {
            return;
        };
        self.require(has_locked, "a change without the lock");
        let is_known = self
            .rival_since
            .is_some_and(|since| since.elapsed() > Duration::from_secs(6));
        self.require(!is_known, "a change under another run's lock");
    }

    /// A restart on muster's own orders has to be a safe one.
    pub fn judge_restart(&mut self, i: usize, is_reboot: bool) {
        let Some(run) = &mut self.run else { return };
        let keys = ["muster-encryption.yaml", "muster-ca.json"].map(|name| format!("{PKI}/{name}"));
        let inputs = [BINARY, KUBELET_CONF, &keys[0], &keys[1]]
            .map(|path| self.hosts[i].text(path).unwrap_or_default());
        let is_first = run.restarted.insert((i, inputs.concat()));
        let may_stay = !is_reboot && !run.drains_in_full && self.hosts[i].is_safe_to_restart();
        let was_rolled_back = self.rollbacks.contains(&i) && self.hosts[i].is_to_get("SLOW");
        run.away_since.insert(i, Instant::now());
        if self.members.contains(&i) {
            run.api_restarted_at = Some(Instant::now());
        }
        // A controller's worker that started before the other controllers were new has to start again.
        let stamp = self.hosts[i]
            .process
            .as_ref()
            .and_then(|process| process.environment.get("MUSTER_REVISION"));
        let is_due =
            self.members.contains(&i) && stamp.is_some_and(|stamp| stamp.contains("settings:-"));
        self.require(
            is_first || is_due || was_rolled_back,
            "a host was restarted twice",
        );
        // A reboot that muster could not foresee may have just taken another host away.
        if !self.hosts[i].is_up() || self.has_crashed {
            return;
        }
        let keeps_quorum = !self.members.contains(&i)
            || self.members.len() < 3
            || self.has_quorum_without(Some(i));
        self.require(keeps_quorum, "a restart took the quorum away");
        let name = format!("h{i}");
        self.require(
            may_stay || !self.has_movable_pods(&name),
            "a node restarted under its pods",
        );
        if !may_stay || self.hosts[i].resets_readiness() {
            self.judge_loss(|_, pod| pod.node == name, !is_reboot);
        }
        let is_about_to_end = |pod: &Pod| {
            pod.ends_at
                .is_some_and(|at| at < Instant::now() + START_TIME)
        };
        let loses_a_job = self
            .pods
            .values()
            .any(|pod| pod.node == name && is_about_to_end(pod));
        self.require(!loses_a_job, "a Job ended while its runtime was away");
        let is_attached = self
            .attached_until
            .is_some_and(|until| until > Instant::now());
        self.require(
            !is_reboot || !is_attached,
            "a host went down with a volume attached",
        );
    }

    /// A Node that turns NotReady takes all its pods out of their Services.
    fn judge_absences(&mut self) {
        let Some(run) = &mut self.run else { return };
        run.away_since
            .retain(|i, _| !self.hosts[*i].is_up() && self.hosts[*i].cut_until.is_none());
        let late = run
            .away_since
            .extract_if(.., |_, since| since.elapsed() > NODE_GRACE);
        for (i, _) in Vec::from_iter(late) {
            let is_harmless = self.has_crashed || !self.has_movable_pods(&format!("h{i}"));
            self.require(is_harmless, "a Node turned NotReady under its pods");
        }
    }

    /// A maintenance run's command may do anything to its host.
    pub fn judge_command(&mut self, i: usize) {
        let name = format!("h{i}");
        let has_pods = (self.pods.values()).any(|pod| pod.node == name && self.could_move(pod));
        self.require(
            !has_pods || self.has_crashed,
            "a command ran under a node's pods",
        );
    }

    pub fn judge_start(&mut self, i: usize) {
        let host = &self.hosts[i];
        let (Some(run), true) = (&mut self.run, host.has_bad_change()) else {
            return;
        };
        run.given_bad_change.insert(
            i,
            host.transaction
                .as_ref()
                .is_some_and(|open| open.timer.is_some()),
        );
        let is_recovery = run.has_lost_quorum
            && run
                .given_bad_change
                .keys()
                .all(|host| self.members.contains(host));
        let reached = run.given_bad_change.len();
        self.require(
            reached == 1 || is_recovery,
            "a bad change reached a second host",
        );
    }

    pub fn judge_reset(&mut self, i: usize) {
        let Some(run) = &self.run else { return };
        let (kept, has_bad_config) = (run.kept.clone(), run.has_bad_config);
        self.judge_cluster_of(i);
        self.require(
            !has_bad_config,
            "a host was wiped for a k0s.yaml that k0s refuses",
        );
        if let Some(kept) = kept {
            let node = format!("h{i}");
            self.judge_loss(|_, pod| pod.node == node, false);
            self.require(
                !kept.contains(&i),
                "a machine that the file keeps was wiped",
            );
            self.require(
                !self.members.contains(&i),
                "a controller was wiped while it was a member",
            );
        }
    }

    /// All that was in etcd goes with its last member.
    pub fn forget_cluster(&mut self) {
        self.members.clear();
        self.nodes.clear();
        self.pods.clear();
        self.apps.clear();
        self.tokens.clear();
        self.objects.maps.clear();
    }

    pub fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// Counts a step, and returns the fault that strikes it.
    pub fn step(&mut self, host: usize, what: &str, writes: bool) -> Option<Fault> {
        if writes {
            self.writes += 1;
            self.asked.clear();
            self.judge_write();
            self.judge_keys();
        } else if !self.asked.insert(format!("{host} {what}")) {
            return None;
        }
        self.steps += 1;
        let (_, fault) = self.fault.take_if(|(step, _)| *step == self.steps)?;
        match fault {
            Fault::Interrupt => self.interrupt(),
            Fault::Partition => {
                self.hosts[host].cut_until = Some(Instant::now() + Duration::from_secs(500))
            }
            Fault::Reboot => {
                self.has_crashed = true;
                self.reboot(host);
                let has_quorum = self.has_quorum_without(None);
                if let Some(run) = &mut self.run {
                    run.has_lost_quorum = !has_quorum;
                    // A later round may find it down, and start it.
                    run.restarted.retain(|(restarted, _)| *restarted != host);
                }
            }
            _ => {}
        }
        Some(fault)
    }

    pub fn require(&mut self, holds: bool, promise: &str) {
        self.broken_promises
            .extend((!holds).then(|| promise.to_owned()));
    }

    pub fn has_quorum_without(&self, absent: Option<usize>) -> bool {
        2 * self
            .members
            .iter()
            .filter(|member| Some(**member) != absent && self.hosts[**member].is_up())
            .count()
            > self.members.len()
    }

    pub fn api_is_ready(&self, host: usize) -> bool {
        self.hosts[host].is_up() && self.members.contains(&host) && self.has_quorum_without(None)
    }

    /// What happens by itself: timers fire, kubelets register, and pods come and go.
    pub fn advance(&mut self) {
        let now = Instant::now();

        // A fleet of thousands is only ever planned, and never has a transaction open.
        for i in 0..self.hosts.len() * usize::from(self.hosts.len() < 200) {
            if self.hosts[i]
                .transaction
                .as_ref()
                .and_then(|open| open.timer)
                .is_some_and(|at| at <= now)
            {
                self.end_transaction(i, TransactionEnd::RollBack);
            }
            self.register(i);
        }
        self.judge_absences();
        self.update_daemon_set();
        self.advance_network();
        self.run_workloads();
        self.hand_out_credentials();
    }

    pub fn register(&mut self, i: usize) {
        if self.hosts[i].is_up()
            && self.hosts[i].runs_pods()
            && !self.nodes.contains_key(&format!("h{i}"))
        {
            let node = json!({"metadata": {"name": format!("h{i}"), "resourceVersion": "0", "labels": {"kubernetes.io/hostname": format!("h{i}")}, "annotations": {}}, "spec": {}});
            self.nodes.insert(format!("h{i}"), node);
        }
    }

    /// All that a run has left behind.
    pub fn leftovers(&self) -> Vec<String> {
        let mut found = Vec::from_iter(
            self.tokens
                .iter()
                .map(|_| "a join token is still valid".to_owned()),
        );
        for (i, host) in self
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| host.cut_until.is_none())
        {
            let things = [
                ("an open transaction", host.transaction.is_some()),
                ("a lock", host.lock.is_some()),
                ("staged files", !host.hidden_files().is_empty()),
            ];
            found.extend(
                things
                    .iter()
                    .filter(|(_, has)| *has)
                    .map(|(what, _)| format!("h{i} has {what}")),
            );
        }
        for (name, node) in &self.nodes {
            let theirs = node["metadata"]["annotations"]["cordoned-by-hand"] == "yes";
            if (node["spec"]["unschedulable"] == true) != theirs
                || node["spec"].to_string().contains("muster")
            {
                found.push(format!("{name} has muster's cordon or taint"));
            }
            if !node["metadata"]["annotations"]["muster/baseline"].is_null() {
                found.push(format!("{name} has a baseline"));
            }
        }
        for (name, pod) in &self.pods {
            if pod.gone_at.is_none() && (pod.detached.is_some() || name.starts_with("muster")) {
                found.push("a pod is astray".to_owned());
            }
        }
        found
    }
}
