//! What becomes of one pod when its node is drained.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::placement::Pinning;
use super::profile::Surge;
use super::{DrainPlan, Profile};
use crate::facts::resources::Pod;

/// From the gentlest to the harshest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    /// Its containers run on through the restart.
    Stay,
    /// It is evicted once a second copy serves.
    ReplaceFirst,
    /// It is evicted while its siblings serve.
    Evict,
    /// It is evicted though nothing stands in for it.
    Interrupt,
}

/// Why a pod that was to move does not, as only the live cluster could tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A second copy cannot be made, as under a quota. One that takes the pod's place may be.
    CopyRefused(String),
    /// No other node takes the replacement.
    NoPlace(String),
    /// A sibling has gone and found no other node, so nothing will stand in for this pod.
    NoSibling(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CopyRefused(why) => write!(f, "no second copy can be made: {why}"),
            Self::NoPlace(why) => write!(f, "no other node takes a second copy: {why}"),
            Self::NoSibling(why) => write!(f, "one of its pods finds no node: {why}"),
        }
    }
}

/// A fate, and the reason for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub fate: Fate,
    pub why: &'static str,
    /// Whether the pod is away until its node is back.
    pub is_stranded: bool,
    /// Whether it is left on its node, though its containers may stop there.
    pub stays: bool,
}

impl Decision {
    /// What is lost goes last: it is away for less time, and not at all if the drain fails.
    pub fn goes_last(self) -> bool {
        self.is_stranded || self.fate == Fate::Interrupt
    }
}

fn moves(fate: Fate, why: &'static str) -> Decision {
    Decision {
        fate,
        why,
        is_stranded: false,
        stays: fate == Fate::Stay,
    }
}

impl DrainPlan {
    /// For a pod that nothing stands in for.
    fn stay_or_interrupt(&self, why: &'static str) -> Decision {
        let fate = if self.keeps_containers {
            Fate::Stay
        } else {
            Fate::Interrupt
        };
        moves(fate, why)
    }

    fn without_place(&self, profile: &Profile, why: &'static str) -> Decision {
        let fate = match self.stay_or_interrupt(why).fate {
            Fate::Stay => return moves(Fate::Stay, why),
            _ if profile.ready > 1 => Fate::Evict,
            fate => fate,
        };
        Decision {
            is_stranded: true,
            ..moves(fate, why)
        }
    }

    /// Whether an eviction would start the pod on another node, without the data that it has here.
    fn would_leave_its_data(&self, profile: &Profile) -> bool {
        let returns = profile
            .pinning
            .get(&self.node)
            .is_some_and(|why| *why != Pinning::NoRoom);
        profile.writes_to_host && !returns && !self.is_final
    }

    fn without_copy(&self, profile: &Profile, why: &'static str) -> Decision {
        if profile.ready > 1 {
            moves(Fate::Evict, why)
        } else {
            self.stay_or_interrupt(why)
        }
    }

    /// The first fate that fits.
    pub fn decide(&self, pod: &Pod, obstacle: Option<&Obstacle>) -> Decision {
        let profile = self.profiles.of(&pod.workload());
        let is_broken = profile.is_broken(pod);
        if !pod.is_replica() {
            return self.stay_or_interrupt("nothing would take over from it");
        }
        // Its replacement might not start either.
        if self.keeps_containers && (profile.is_degraded || is_broken) {
            return moves(Fate::Stay, "not all of its pods are Ready");
        }
        if self.would_leave_its_data(profile) {
            return Decision {
                stays: true,
                ..self.stay_or_interrupt("it writes to this node's disk")
            };
        }
        if is_broken {
            return moves(Fate::Evict, "it is not Ready");
        }
        if profile.is_stalled {
            return self.stay_or_interrupt("it replaces no pod while another is not Ready");
        }
        if let Some(Obstacle::NoSibling(_)) = obstacle {
            return self.stay_or_interrupt("one of its pods finds no node");
        }
        if let Some(pinning) = profile.pinning.get(&self.node) {
            return self.without_place(profile, pinning.reason());
        }

        match (obstacle, profile.surge) {
            (Some(Obstacle::NoPlace(_)), _) => {
                self.without_place(profile, "no other node can take it")
            }
            (Some(_), _) => self.without_copy(profile, "no second copy can be made"),
            (None, Surge::Barred(why)) => self.without_copy(profile, why),
            (None, Surge::UpTo(_)) => {
                moves(Fate::ReplaceFirst, "its strategy allows a second copy")
            }
        }
    }

    /// The other fates that the pod may meet, where its workload has `neighbours` more on this node.
    pub(in crate::plan) fn fallbacks(&self, pod: &Pod, neighbours: usize) -> Vec<Fate> {
        let first = self.decide(pod, None).fate;
        let mut obstacles = Vec::new();
        if first == Fate::ReplaceFirst {
            obstacles.extend([
                Obstacle::CopyRefused(String::new()),
                Obstacle::NoPlace(String::new()),
            ]);
        }
        if first != Fate::Stay && (neighbours > 0 || self.keeps_containers) {
            obstacles.push(Obstacle::NoSibling(String::new()));
        }
        let fates = obstacles
            .iter()
            .map(|obstacle| self.decide(pod, Some(obstacle)).fate);
        fates.filter(|fate| *fate != first).collect()
    }
}
