//! Turns a seed into a case: a few nodes, their workloads, and the rollout that drains them.
//!
//! The seed also fixes where each pod starts. The scheduler breaks ties at random, so a case that
//! left that to it could not be repeated.

use std::fmt;

use crate::inside::sim::Rng;

/// How a workload replaces its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rolling { surge: usize, unavailable: usize },
    Recreate,
    StatefulSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Zone,
    Hostname,
}

/// A `DoNotSchedule` spread with a `maxSkew` of 1.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub over: Topology,
    /// Whether `matchLabelKeys` has it count only the pods of one revision.
    pub by_revision: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    /// No two of its pods may share a node.
    Apart,
    RatherApart,
    InZone(usize),
    /// Its pods need a pod of this other workload in their zone.
    Near(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    MinAvailable(usize),
    MinPercent(usize),
    MaxUnavailable(usize),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    /// What each pod requests, in tenths of a processor.
    pub size: usize,
    pub priority: usize,
    pub spread: Option<Spread>,
    pub affinity: Option<Affinity>,
    pub budget: Option<Budget>,
    /// The node on which each of its pods starts.
    pub homes: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub zone: usize,
    /// What it has left beside the pods that start on it, in tenths of a processor.
    pub room: usize,
}

#[derive(Clone, Debug)]
pub struct Rollout {
    /// Whether the hosts reboot, or else k0s restarts after a full drain.
    pub reboots: bool,
    pub at_once: usize,
    /// Whether it has the consent `interrupt-workloads`. It never has another.
    pub may_interrupt: bool,
}

pub struct Case {
    pub seed: u64,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
    /// How many more pods the namespace's quota allows, if it has one.
    pub quota_room: Option<usize>,
    pub rollout: Rollout,
}

/// The values of the priority classes. A pod with none has 0.
pub const PRIORITIES: [usize; 2] = [100, 1000];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.below(choices.len())]
}

fn chance(rng: &mut Rng, percent: usize) -> bool {
    rng.below(100) < percent
}

fn kind(rng: &mut Rng) -> Kind {
    let (surge, unavailable) = match rng.below(10) {
        0 => return Kind::Recreate,
        1 => return Kind::StatefulSet,
        2 => (0, 1),
        3 => (2, 0),
        4..=6 => (1, 1),
        _ => (1, 0),
    };
    Kind::Rolling { surge, unavailable }
}

/// Budgets that allow no eviction are rare, as each stops its rollout.
fn budget(rng: &mut Rng, replicas: usize) -> Option<Budget> {
    Some(match rng.below(60) {
        0 => Budget::MaxUnavailable(0),
        1 => Budget::MinPercent(100),
        2..=3 => Budget::MinAvailable(replicas),
        4..=13 => Budget::MaxUnavailable(1),
        14..=22 if replicas > 1 => Budget::MinAvailable(replicas - 1),
        23..=29 if replicas > 1 => Budget::MinPercent(50),
        _ => return None,
    })
}

impl Case {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng(seed);
        let count = pick(rng, &[2, 3, 3, 4]);
        let zones = count.min(2 + rng.below(2));
        let rooms: &[usize] = if chance(rng, 35) {
            &[0, 0, 1, 2, 4]
        } else {
            &[2, 4, 8, 12]
        };
        let nodes = (0..count).map(|number| Node {
            name: format!("case-{seed}-n{number}"),
            zone: number % zones,
            room: pick(rng, rooms),
        });
        let mut case = Self {
            seed,
            nodes: nodes.collect(),
            workloads: Vec::new(),
            quota_room: chance(rng, 20).then(|| rng.below(3)),
            rollout: Rollout {
                reboots: chance(rng, 60),
                at_once: pick(rng, &[1, 1, 2]),
                may_interrupt: chance(rng, 75),
            },
        };
        for _ in 0..2 + rng.below(3) {
            let workload = case.another_workload(rng);
            case.workloads.push(workload);
        }
        case
    }

    fn affinity(&self, rng: &mut Rng) -> Option<Affinity> {
        Some(match rng.below(12) {
            0..=1 => Affinity::Apart,
            2 => Affinity::RatherApart,
            3 => Affinity::InZone(self.nodes[rng.below(self.nodes.len())].zone),
            4 if !self.workloads.is_empty() => Affinity::Near(rng.below(self.workloads.len())),
            _ => return None,
        })
    }

    /// Makes a workload with as many of its replicas as its own rules find a node for.
    fn another_workload(&self, rng: &mut Rng) -> Workload {
        let mut workload = Workload {
            name: format!("w{}", self.workloads.len()),
            kind: kind(rng),
            size: pick(rng, &[1, 1, 2]),
            priority: pick(rng, &[0, 0, PRIORITIES[0], PRIORITIES[1]]),
            spread: chance(rng, 40).then(|| Spread {
                over: pick(rng, &[Topology::Zone, Topology::Hostname]),
                by_revision: chance(rng, 35),
            }),
            affinity: self.affinity(rng),
            budget: None,
            homes: Vec::new(),
        };
        // Once the pods that it needs have left a zone, a spread can leave it no node for good. No
        // drain prevents that, as it cannot choose where their replacements go.
        if matches!(workload.affinity, Some(Affinity::Near(_))) {
            workload.spread = None;
        }
        for _ in 0..pick(rng, &[1, 2, 2, 3, 4]) {
            let mut open = Vec::from_iter(0..self.nodes.len());
            open.retain(|node| self.admits(&workload, *node));
            if !open.is_empty() {
                workload.homes.push(pick(rng, &open));
            }
        }
        workload.budget = budget(rng, workload.homes.len());
        workload
    }

    /// Whether the workload's rules let its next pod start on this node.
    fn admits(&self, workload: &Workload, node: usize) -> bool {
        let zone = self.nodes[node].zone;
        let suits = match workload.affinity {
            Some(Affinity::Apart) => !workload.homes.contains(&node),
            Some(Affinity::InZone(wanted)) => zone == wanted,
            Some(Affinity::Near(other)) => {
                let homes = &self.workloads[other].homes;
                homes.iter().any(|home| self.nodes[*home].zone == zone)
            }
            Some(Affinity::RatherApart) | None => true,
        };
        suits && self.holds_spread(workload, &[&workload.homes[..], &[node]].concat())
    }

    /// Whether pods on these nodes meet the workload's spread, if it has one. As in the scheduler,
    /// nodes that its node affinity rules out are in no domain.
    pub fn holds_spread(&self, workload: &Workload, nodes: &[usize]) -> bool {
        let Some(spread) = workload.spread else {
            return true;
        };
        let domain = |node: usize| match spread.over {
            Topology::Zone => self.nodes[node].zone,
            Topology::Hostname => node,
        };
        let eligible = (0..self.nodes.len()).filter(|node| match workload.affinity {
            Some(Affinity::InZone(zone)) => self.nodes[*node].zone == zone,
            _ => true,
        });
        let pods_beside = |node| {
            let beside = nodes.iter().filter(|other| domain(**other) == domain(node));
            beside.count()
        };
        let counts = Vec::from_iter(eligible.map(pods_beside));
        counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1
    }

    /// The name of its namespace, and of its pool of nodes.
    pub fn name(&self) -> String {
        format!("case-{}", self.seed)
    }

    pub fn pods(&self) -> usize {
        let workloads = self.workloads.iter();
        workloads.map(|workload| workload.homes.len()).sum()
    }

    /// What pods may request of a node in all, in tenths of a processor.
    pub fn allocatable(&self, node: usize) -> usize {
        let used = self.workloads.iter().map(|workload| {
            workload.size * workload.homes.iter().filter(|home| **home == node).count()
        });
        used.sum::<usize>() + self.nodes[node].room
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}, quota room {:?}", self.rollout, self.quota_room)?;
        for node in &self.nodes {
            writeln!(f, "{node:?}")?;
        }
        for workload in &self.workloads {
            writeln!(f, "{workload:?}")?;
        }
        Ok(())
    }
}
