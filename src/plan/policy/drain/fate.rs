//! What becomes of one pod when its node is drained.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::limits::{Interruption, LimitsByWorkload, Surge, WorkloadLimits};
use super::minimums::Minimums;
use super::placement::Pinning;
use crate::config::{Drain, DrainStrategy, HostId};
use crate::facts::InstallPaths;
use crate::k8s::baseline::ReadyCount;
use crate::k8s::resources::{Node, NodeName, Pod};
use crate::k8s::wishes::{self, Wish};

const COPY_UNREADY: &str = "a second copy does not get Ready beside it";
const SKEW: &str = "a second copy could break its topology spread";

/// What a restart in place would do to a pod, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hurt {
    /// It meets the fate that a full drain has for it.
    Moves(&'static str),
    /// It is not Ready for a moment, and moving it would not help.
    TurnsUnready(&'static str),
}

/// What the drain of a restart in place goes by.
#[derive(Clone)]
pub struct InPlace {
    /// Whether the kubelet that starts calls pods with probes not Ready until it has probed them.
    pub resets_readiness: bool,
    /// The Node with the labels that it has, and with those that it gets.
    pub labelled: Arc<[Node; 2]>,
    /// By the pod's UID.
    pub hurt: BTreeMap<String, Hurt>,
}

/// All that one node's drain goes by.
#[derive(Clone)]
pub struct DrainPlan {
    pub node: NodeName,
    pub settings: Drain,
    /// Whether containers run on through what follows the drain.
    pub keeps_containers: bool,
    /// Whether the node is removed afterwards.
    pub is_final: bool,
    /// Whether the operator has accepted the end of pods that no controller replaces.
    pub may_delete_bare_pods: bool,
    /// Whether the operator has accepted interruptions that the plan cannot foresee.
    pub may_interrupt_any: bool,
    /// Whether the operator has accepted that pods stop where they are, past their budgets.
    pub may_break_budgets: bool,
    /// Whether replacements may preempt pods of a lower priority.
    pub may_preempt: bool,
    pub limits: Arc<LimitsByWorkload>,
    pub minimums: Arc<Minimums>,
    /// Those that can hand a detached pod back, in the order in which they are asked.
    pub controllers: Arc<[(HostId, InstallPaths)]>,
    /// The hosts that have answered this run, by their Nodes.
    pub hosts: Arc<BTreeMap<NodeName, HostId>>,
    /// Their Nodes that are back in service after their own turn, and so can be given pods before it.
    pub returning: Arc<BTreeSet<NodeName>>,
    /// The seconds by which the node's clock is ahead of the operator's.
    pub clock_offset: i64,
    /// Absent for a full drain.
    pub in_place: Option<InPlace>,
}

/// What becomes of a pod, from the gentlest to the harshest.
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

/// Why a pod that was to move does not, as only the cluster's state can tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A second copy cannot be made, as under a quota. One that takes the pod's place may be.
    CopyRefused(String),
    /// No other node takes the replacement.
    NoPlace(String),
    /// A sibling has gone and found no other node, so nothing will stand in for this pod.
    NoSibling(String),
    /// A second copy runs, and does not get Ready, as when it waits for the original's lead.
    CopyUnready,
    /// A second copy could go where it breaks a hard spread, once the original has gone.
    Skew,
    /// Its replacement would take this pod's place.
    Preempts(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CopyRefused(why) => write!(f, "no second copy can be made: {why}"),
            Self::NoPlace(why) => write!(f, "no other node takes a second copy: {why}"),
            Self::NoSibling(why) => write!(f, "one of its pods finds no node: {why}"),
            Self::CopyUnready => f.write_str(COPY_UNREADY),
            Self::Skew => f.write_str(SKEW),
            Self::Preempts(victim) => write!(f, "its replacement would preempt pod {victim}"),
        }
    }
}

/// What follows if a pod that is waited for has not ended in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Patience {
    #[serde(rename = "evict")]
    ThenEvict,
    #[serde(rename = "stop")]
    ThenStop,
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

    fn without_place(&self, limits: &WorkloadLimits, why: &'static str) -> Decision {
        let fate = match self.stay_or_interrupt(why).fate {
            Fate::Stay => return moves(Fate::Stay, why),
            _ if limits.ready > 1 => Fate::Evict,
            fate => fate,
        };
        Decision {
            is_stranded: true,
            ..moves(fate, why)
        }
    }

    /// Whether an eviction would start the pod on another node, without the data that it has here.
    fn would_leave_its_data(&self, limits: &WorkloadLimits) -> bool {
        let returns = limits
            .pinning
            .get(&self.node)
            .is_some_and(|why| *why != Pinning::NoRoom);
        limits.writes_to_host && !returns && !self.is_final
    }

    fn without_copy(&self, limits: &WorkloadLimits, why: &'static str) -> Decision {
        if limits.ready > 1 {
            moves(Fate::Evict, why)
        } else {
            self.stay_or_interrupt(why)
        }
    }

    /// Whether the drain waits for the pod to end. An autoscaler's mark on a server, which has no
    /// end, does not hold up a drain that has to stop it.
    pub fn patience(&self, pod: &Pod) -> Option<Patience> {
        let insists = Wish::FinishFirst.is_made_by(&pod.metadata)
            || (pod.runs_once() && wishes::shuns_disruption(&pod.metadata));
        if self.keeps_containers || !self.is_safe() || pod.status.phase != "Running" {
            None
        } else if insists && !self.may_interrupt_any {
            Some(Patience::ThenStop)
        } else {
            (insists || pod.is_of_job()).then_some(Patience::ThenEvict)
        }
    }

    /// Whether the plan has shown that the pod's workload may be interrupted in this way.
    pub fn may_interrupt(&self, pod: &Pod, obstacle: Option<&Obstacle>) -> bool {
        let needed = match obstacle {
            Some(Obstacle::CopyUnready) => Interruption::ForUnreadyCopy,
            _ => Interruption::Always,
        };
        self.limits.of(&pod.workload()).interruption >= needed
    }

    /// What a restart in place would do to the pod, if anything.
    pub fn hurt(&self, pod: &Pod) -> Option<Hurt> {
        let in_place = self.in_place.as_ref()?;
        in_place.hurt.get(&pod.metadata.uid).copied()
    }

    /// Whether it is a restart in place that leaves the pod as it is, whatever its state.
    pub fn spares(&self, pod: &Pod) -> bool {
        self.in_place.is_some() && !matches!(self.hurt(pod), Some(Hurt::Moves(_)))
    }

    pub fn decide(&self, pod: &Pod, obstacle: Option<&Obstacle>) -> Decision {
        if self.in_place.is_none() {
            return self.decide_in_full(pod, obstacle);
        }
        let Some(hurt) = self.hurt(pod) else {
            return moves(Fate::Stay, "the restart does not hurt it");
        };
        match (hurt, self.decide_in_full(pod, obstacle)) {
            (_, decision) if decision.stays => decision,
            (Hurt::Moves(why), decision) => Decision { why, ..decision },
            (Hurt::TurnsUnready(why), _) => moves(Fate::Stay, why),
        }
    }

    /// The first fate that fits, in a full drain.
    pub(super) fn decide_in_full(&self, pod: &Pod, obstacle: Option<&Obstacle>) -> Decision {
        let limits = self.limits.of(&pod.workload());
        let is_broken = limits.is_broken(pod);
        if !pod.is_replica() {
            return self.stay_or_interrupt("nothing would take over from it");
        }
        let asks_to_stay =
            Wish::FinishFirst.is_made_by(&pod.metadata) || wishes::shuns_disruption(&pod.metadata);
        if self.keeps_containers && asks_to_stay {
            return moves(Fate::Stay, "it asks not to be disrupted");
        }
        // Its replacement might not start either.
        if self.keeps_containers && (limits.is_degraded || is_broken) {
            return moves(Fate::Stay, "not all of its pods are Ready");
        }
        if self.would_leave_its_data(limits) {
            return Decision {
                stays: true,
                ..self.stay_or_interrupt("it writes to this node's disk")
            };
        }
        if is_broken {
            return moves(Fate::Evict, "it is not Ready");
        }
        if limits.is_stalled {
            return self.stay_or_interrupt("it replaces no pod while another is not Ready");
        }
        if limits.is_only_endpoint(pod) {
            return self.stay_or_interrupt("it is the only endpoint of a Service");
        }
        if let Some(Obstacle::NoSibling(_)) = obstacle {
            return self.stay_or_interrupt("one of its pods finds no node");
        }
        if self.keeps_containers && matches!(obstacle, Some(Obstacle::Preempts(_))) {
            return moves(Fate::Stay, "its replacement would preempt another pod");
        }
        if let Some(pinning) = limits.pinning.get(&self.node) {
            return self.without_place(limits, pinning.reason());
        }

        match (obstacle, limits.surge) {
            (Some(Obstacle::NoPlace(_)), _) => {
                self.without_place(limits, "no other node can take it")
            }
            (_, Surge::Barred(why)) => self.without_copy(limits, why),
            (Some(Obstacle::CopyUnready), _) => self.without_copy(limits, COPY_UNREADY),
            (Some(Obstacle::Skew), _) => self.without_copy(limits, SKEW),
            (Some(Obstacle::CopyRefused(_)), _) => {
                self.without_copy(limits, "no second copy can be made")
            }
            (_, Surge::UpTo(_)) => moves(Fate::ReplaceFirst, "its strategy allows a second copy"),
        }
    }

    /// Whether pods go as their workloads allow, or else all at once.
    pub fn is_safe(&self) -> bool {
        self.settings.strategy == DrainStrategy::Safe
    }

    /// Whether the drain ends with this pod still on the node. One that was broken before the run
    /// may be what exhausts its own budget, so it stays if a budget refuses its eviction.
    pub fn leaves(
        &self,
        pod: &Pod,
        obstacle: Option<&Obstacle>,
        is_refused_by_budget: bool,
    ) -> bool {
        let is_broken = self.limits.of(&pod.workload()).is_broken(pod);
        self.is_safe()
            && pod.is_active()
            && (self.decide(pod, obstacle).stays || (is_broken && is_refused_by_budget))
    }

    /// Whether a pod that stays is out of its Services for a time.
    pub fn stops_serving(&self, pod: &Pod) -> bool {
        let in_place = self.in_place.as_ref();
        let resets_readiness = in_place.is_none_or(|in_place| in_place.resets_readiness);
        !self.keeps_containers || (resets_readiness && pod.is_probed())
    }

    /// Whether the pod stays and will be stopped, so that its budgets have to be asked without an eviction.
    pub fn stops_in_place(&self, pod: &Pod) -> bool {
        !self.keeps_containers && !self.may_break_budgets && pod.is_ready()
    }

    /// The workloads that have to get their pods back, where the drain has found these pods.
    pub fn awaited_workloads(&self, pods: &[Pod]) -> Vec<ReadyCount> {
        if !self.is_safe() {
            return Vec::new();
        }
        let mut ready_counts = Vec::new();
        for workload in Pod::replicated(
            pods.iter()
                .filter(|pod| pod.is_ready() && !self.spares(pod)),
        ) {
            let limits = self.limits.of(&workload);
            if !limits.is_stalled {
                ready_counts.push(ReadyCount {
                    workload,
                    ready: limits.ready,
                });
            }
        }
        ready_counts
    }

    /// The other fates that the pod may meet, if it is expected to meet `first` and its workload has
    /// `neighbours` more on this node.
    pub fn fallbacks(&self, pod: &Pod, first: Fate, neighbours: usize) -> Vec<Fate> {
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
