//! The simulated hosts and cluster, the faults that strike them, and the promises they hold muster to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::host::Host;
use super::objects::Objects;
use crate::rollout::{Fleet, Stop};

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

/// What a busy API server does with one request.
#[derive(Clone, Copy)]
pub enum Hiccup {
    Stall,
    Status(u16),
}

pub struct Pod {
    pub node: String,
    pub ready_at: Instant,
    pub gone_at: Option<Instant>,
}

pub struct World {
    pub rng: Rng,
    pub epoch: Instant,
    pub hosts: Vec<Host>,
    /// etcd's members, as the hosts they were made for; the first that is up leads.
    pub members: Vec<usize>,
    pub nodes: BTreeMap<String, Value>,
    pub pods: BTreeMap<String, Pod>,
    pub objects: Objects,
    pub min_available: usize,
    pub evictions: usize,
    pub tokens: BTreeSet<String>,
    pub serial: usize,

    pub fault: Option<(usize, Fault)>,
    /// Each strikes the next request whose method and path, joined by a space, start with its text.
    pub hiccups: Vec<(&'static str, Hiccup)>,
    pub stalled_evictions: usize,
    pub steps: usize,
    /// What has been asked since anything last changed; asking it again is no new step.
    asked: BTreeSet<String>,
    stop: Stop,
    pub killed: Arc<Notify>,

    pub budget: usize,
    pub writes: usize,
    pub api_calls: usize,
    pub starts: Vec<usize>,
    pub undos: Vec<usize>,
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
            objects: Objects::default(),
            min_available: 0,
            evictions: 0,
            tokens: BTreeSet::new(),
            serial: 0,
            fault: None,
            hiccups: Vec::new(),
            stalled_evictions: 0,
            steps: 0,
            asked: BTreeSet::new(),
            stop: Stop::default(),
            killed: Arc::default(),
            budget: 0,
            writes: 0,
            api_calls: 0,
            starts: Vec::new(),
            undos: Vec::new(),
            windows: Vec::new(),
            broken_promises: Vec::new(),
        }
    }

    pub fn begin_run(&mut self, fleet: &Fleet) -> Arc<Notify> {
        let workers = fleet
            .cluster
            .hosts
            .iter()
            .filter(|host| !host.role.is_controller())
            .count();
        (self.budget, self.stop, self.killed, self.steps) = (
            fleet.cluster.options.budget.of(workers),
            fleet.stop.clone(),
            Arc::default(),
            0,
        );
        self.asked.clear();
        self.killed.clone()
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
            self.require(
                self.hosts
                    .iter()
                    .any(|host| host.lock.is_some() || host.last_run.is_some() || host.boots > 0),
                "a change without the lock",
            );
        } else if !self.asked.insert(format!("{host} {what}")) {
            return None;
        }
        self.steps += 1;
        let (_, fault) = self.fault.take_if(|(step, _)| *step == self.steps)?;
        match fault {
            Fault::Interrupt => self.stop.request(),
            Fault::Partition => {
                self.hosts[host].cut_until = Some(Instant::now() + Duration::from_secs(500))
            }
            Fault::Reboot => self.reboot(host),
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

    /// What happens by itself: timers fire, kubelets register, and pods stop.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.pods
            .retain(|_, pod| pod.gone_at.is_none_or(|at| at > now));
        // A fleet of thousands is only ever planned, and never has a turn open.
        for i in 0..self.hosts.len() * usize::from(self.hosts.len() < 200) {
            if self.hosts[i]
                .turn
                .as_ref()
                .and_then(|turn| turn.timer)
                .is_some_and(|at| at <= now)
            {
                self.settle(i, false);
            }
            self.register(i);
        }
    }

    pub fn register(&mut self, i: usize) {
        if self.hosts[i].is_up()
            && self.hosts[i].runs_pods()
            && !self.nodes.contains_key(&format!("h{i}"))
        {
            let node = json!({"metadata": {"name": format!("h{i}"), "resourceVersion": "0", "labels": {}, "annotations": {}}, "spec": {}});
            self.nodes.insert(format!("h{i}"), node);
        }
    }

    /// Puts a pod on the emptiest node that takes any, and by preference on one without a taint.
    pub fn schedule(&mut self) {
        let load = |name: &String| {
            self.pods
                .values()
                .filter(|pod| pod.node == *name && pod.gone_at.is_none())
                .count()
        };
        let open = self
            .nodes
            .iter()
            .filter(|(_, node)| node["spec"]["unschedulable"] != true);
        let best = open
            .min_by_key(|(name, node)| {
                (
                    node["spec"]["taints"].as_array().map_or(0, Vec::len),
                    load(name),
                )
            })
            .map(|(name, _)| name.clone());
        let name = format!("pod{}", self.next_serial());
        self.pods.insert(
            name,
            Pod {
                node: best.unwrap_or_default(),
                ready_at: Instant::now() + Duration::from_secs(1),
                gone_at: None,
            },
        );
    }

    pub fn deploy(&mut self, replicas: usize) {
        (0..replicas).for_each(|_| self.schedule());
        self.pods
            .values_mut()
            .for_each(|pod| pod.ready_at = Instant::now());
        self.min_available = replicas / 2;
        self.starts.clear();
    }

    pub fn assert_tidy(&self) {
        assert_eq!(self.tokens, BTreeSet::new());
        for (i, host) in self
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| host.cut_until.is_none())
        {
            assert!(
                host.turn.is_none()
                    && host.lock.is_none()
                    && !host.files.keys().any(|path| path.contains("/.muster-")),
                "h{i} is not tidy"
            );
        }
        for node in self.nodes.values() {
            let theirs = node["metadata"]["annotations"]["cordoned-by-hand"] == "yes";
            assert!(
                (node["spec"]["unschedulable"] == true) == theirs
                    && !node["spec"].to_string().contains("muster"),
                "{node}"
            );
        }
    }
}
