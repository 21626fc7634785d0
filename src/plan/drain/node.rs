//! What becomes of the pods on one node: the fate of each workload, and what is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{EvictionSummary, PlannedPod};
use crate::config::DrainStrategy;
use crate::k8s::resources::{DisruptionBudget, Eligibility, Pod, WorkloadId, WorkloadKind};
use crate::plan::policy::drain::{Decision, DrainPlan, Fate, Obstacle, Scheduler};
use crate::plan::scope::HostWork;
use crate::plan::{Code, Finding, Wait, WorkloadPlan};

/// Whether the pod is an operator's, under a budget that the operator lifts once it has dealt with a cordon.
fn is_guarded(pod: &Pod, budgets: &[DisruptionBudget]) -> bool {
    matches!(pod.workload().kind, WorkloadKind::Other(_))
        && !pod.is_bare()
        && budgets
            .iter()
            .any(|budget| budget.covers(pod) && budget.is_impossible())
}

/// A node whose pods a run disturbs, with a drain or without.
pub struct DisturbedNode<'a> {
    pub work: &'a HostWork<'a>,
    pub is_drained: bool,
    pub drain: DrainPlan,
    /// Those that a drain concerns.
    pub pods: &'a [&'a Pod],
    /// What the drain is expected to find in their way, by the pod's UID.
    pub obstacles: BTreeMap<String, Obstacle>,
}

impl DisturbedNode<'_> {
    /// A preemption is foreseen with its consent too, so that the plan shows it.
    pub fn foresee_obstacles(&self, scheduler: &Scheduler) -> BTreeMap<String, Obstacle> {
        let drain = DrainPlan {
            may_preempt: false,
            ..self.drain.clone()
        };
        let active = self.pods.iter().filter(|pod| pod.is_active());
        let decided = active.map(|pod| (pod, drain.decide(pod, None)));
        let moving = decided.filter(|(_, decision)| !decision.stays);
        let obstacles = moving.filter_map(|(pod, decision)| {
            let obstacle = drain.obstacle(scheduler, pod, decision.fate)?;
            Some((pod.metadata.uid.clone(), obstacle))
        });
        obstacles.collect()
    }

    pub fn decide(&self, pod: &Pod) -> Decision {
        self.drain
            .decide(pod, self.obstacles.get(&pod.metadata.uid))
    }

    /// What the drain itself does to a pod.
    fn fate(&self, pod: &Pod) -> Fate {
        match (self.drain.settings.strategy, self.decide(pod)) {
            (DrainStrategy::Evict, _) => Fate::Evict,
            (DrainStrategy::Safe, decision) if decision.stays => Fate::Stay,
            (DrainStrategy::Safe, decision) => decision.fate,
        }
    }

    fn planned(&self, pod: &Pod) -> PlannedPod {
        PlannedPod {
            workload: pod.workload(),
            fate: self.fate(pod),
            unready_for: if self.work.resets_readiness {
                pod.probing_time()
            } else {
                Duration::ZERO
            },
        }
    }

    pub fn evictions(&self, budgets: &[DisruptionBudget]) -> EvictionSummary {
        let mut evictions = EvictionSummary {
            is_pointless: !self.is_drained,
            has_guarded_pod: self.pods.iter().any(|pod| is_guarded(pod, budgets)),
            ..EvictionSummary::default()
        };
        if !self.is_drained {
            return evictions;
        }
        let replicas = self
            .pods
            .iter()
            .filter(|pod| pod.is_ready() && pod.is_replica());
        evictions.replicas = replicas.map(|pod| self.planned(pod)).collect();
        for pod in self.pods {
            if self.fate(pod) == Fate::Stay {
                evictions.keeps_pods = true;
                continue;
            }
            evictions.pods += 1;
            let name = pod.metadata.full_name();
            evictions
                .losses
                .extend(match pod.eligibility(&self.drain.settings) {
                    Eligibility::Blocks(_) => None,
                    _ if pod.is_bare() => Some(format!("pod {name}, which nothing replaces")),
                    _ => pod
                        .has_empty_dir()
                        .then(|| format!("the emptyDir data of pod {name}")),
                });
        }
        evictions
    }

    /// What would make the drain fail or time out. A budget counts a second copy as healthy, so it
    /// lets a pod that is replaced first go.
    pub fn hindrances(&self, budgets: &[DisruptionBudget]) -> Vec<Finding> {
        let (host, mut findings) = (self.work.host, Vec::new());
        for pod in self.pods.iter().filter(|pod| !self.drain.spares(pod)) {
            if let Eligibility::Blocks(why) = pod.eligibility(&self.drain.settings) {
                let problem = format!(
                    "the drain would fail: pod {} {why}",
                    pod.metadata.full_name()
                );
                findings.push(Code::DrainForbidden.about(host, problem));
            }
        }
        for budget in budgets.iter().filter(|budget| budget.is_impossible()) {
            let mut covered = self.pods.iter().filter(|pod| budget.covers(pod));
            if covered.any(|pod| self.fate(pod) > Fate::ReplaceFirst) {
                let problem = format!(
                    "the disruption budget {} allows no eviction even with all its pods healthy, so the \
                     drain may time out",
                    budget.metadata.full_name()
                );
                findings.push(Code::BudgetBlocksDrain.about(host, problem));
            }
        }
        findings
    }

    /// One entry for each active pod.
    pub fn fates(&self) -> Vec<WorkloadPlan> {
        let drain = &self.drain;
        let mut replicas: BTreeMap<WorkloadId, Vec<&Pod>> = BTreeMap::new();
        for pod in self.pods.iter().filter(|pod| pod.is_active()) {
            replicas.entry(pod.workload()).or_default().push(pod);
        }
        let mut plans = Vec::new();
        for (id, pods) in replicas {
            let limits = drain.limits.of(&id);
            let is_all_here = pods.iter().filter(|pod| pod.is_ready()).count() >= limits.ready;
            for pod in &pods {
                let mut decision = self.decide(pod);
                let mut fallbacks = drain.fallbacks(pod, decision.fate, pods.len() - 1);
                // With no drain, or with no sibling on another node, nothing stands in for a stranded pod.
                if decision.fate != Fate::Stay
                    && (!self.is_drained || (decision.is_stranded && is_all_here))
                {
                    decision.fate = if drain.keeps_containers {
                        Fate::Stay
                    } else {
                        Fate::Interrupt
                    };
                    fallbacks.clear();
                }
                let last_replica = is_all_here && pod.is_ready();
                let is_exposed = match drain.in_place {
                    Some(_) => drain.hurt(pod).is_some(),
                    None => last_replica || limits.is_only_endpoint(pod),
                };
                let local = limits
                    .services
                    .iter()
                    .filter(|service| service.is_local() && service.covers(pod));
                let patience = drain.patience(pod);
                plans.push(WorkloadPlan {
                    id: id.clone(),
                    fate: decision.fate,
                    why: decision.why,
                    fallbacks: fallbacks.into_iter().collect(),
                    hosts: vec![self.work.host.name.clone()],
                    pods: 1,
                    last_replica,
                    turns_unready: decision.fate == Fate::Stay && is_exposed,
                    stranded: decision.is_stranded,
                    one_off: !pod.is_replica(),
                    is_untouched: drain.in_place.is_some() && drain.hurt(pod).is_none(),
                    local_services: match decision.fate {
                        Fate::Stay => BTreeSet::new(),
                        _ => local.map(|service| service.metadata.name.clone()).collect(),
                    },
                    waits: match patience {
                        Some(then) if self.is_drained => Some(Wait {
                            seconds: drain.settings.job_timeout.as_secs(),
                            then,
                        }),
                        _ => None,
                    },
                });
            }
        }
        plans
    }
}
