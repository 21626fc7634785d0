//! What owns pods, and what selects them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::selector::{Selector, has_all};
use super::{Condition, Labels, Metadata, Pod};

fields! {
    // A Deployment, a StatefulSet or a ReplicaSet.
    Workload { pub metadata: Metadata, pub spec: WorkloadSpec, pub status: WorkloadStatus }
    WorkloadSpec {
        pub replicas: usize,
        pub min_ready_seconds: u64,
        pub pod_management_policy: String,
        pub strategy: Strategy,
        pub template: Template,
    }
    Strategy { pub rolling_update: Option<RollingUpdate> }
    RollingUpdate { pub max_surge: Value }
    Template { pub spec: TemplateSpec }
    TemplateSpec { pub node_name: String }
    WorkloadStatus { pub conditions: Vec<Condition> }

    DaemonSet { pub metadata: Metadata, pub status: DaemonSetStatus }
    DaemonSetStatus {
        pub observed_generation: u64,
        pub desired_number_scheduled: usize,
        pub updated_number_scheduled: usize,
        pub number_available: usize,
    }

    DisruptionBudget { pub metadata: Metadata, pub spec: BudgetSpec, pub status: BudgetStatus }
    BudgetSpec { pub selector: Option<Selector> }
    BudgetStatus { pub desired_healthy: usize, pub expected_pods: usize }

    Service { pub metadata: Metadata, pub spec: ServiceSpec }
    ServiceSpec { pub selector: Labels }

    NetworkPolicy { pub metadata: Metadata, pub spec: NetworkPolicySpec }
    NetworkPolicySpec { pub pod_selector: Selector, pub ingress: Vec<Rule>, pub egress: Vec<Rule> }
    Rule { pub from: Vec<Peer>, pub to: Vec<Peer> }
    Peer { pub pod_selector: Option<Selector> }
}

/// What a pod is a replica of. A pod that nothing owns is its own workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadId {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl WorkloadId {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

impl Workload {
    /// How many pods above `replicas` its own strategy allows.
    pub fn max_surge(&self) -> usize {
        let Some(update) = &self.spec.strategy.rolling_update else {
            return 0;
        };
        match update.max_surge.as_str() {
            Some(percent) => {
                let percent: usize = percent.trim_end_matches('%').parse().unwrap_or(0);
                (self.spec.replicas * percent).div_ceil(100)
            }
            None => update.max_surge.as_u64().unwrap_or(0) as usize,
        }
    }

    /// Why its controller cannot create a pod, as under a quota.
    pub fn creation_failure(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        let failure =
            conditions.find(|one| one.r#type == "ReplicaFailure" && one.status == "True")?;
        Some(&failure.message)
    }
}

impl DaemonSet {
    /// Whether its pods are all new and available.
    pub fn is_rolled_out(&self) -> bool {
        let status = &self.status;
        let done = status.updated_number_scheduled.min(status.number_available);
        status.observed_generation >= self.metadata.generation
            && done >= status.desired_number_scheduled
    }
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        let Some(selector) = &self.spec.selector else {
            return false;
        };
        self.metadata.namespace == pod.metadata.namespace && selector.selects(&pod.metadata.labels)
    }

    /// How many pods it lets go when all are healthy.
    pub fn allowance(&self) -> usize {
        self.status
            .expected_pods
            .saturating_sub(self.status.desired_healthy)
    }

    /// Whether it allows no eviction even with every pod healthy.
    pub fn is_impossible(&self) -> bool {
        self.status.expected_pods > 0 && self.allowance() == 0
    }
}

impl Service {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && !self.spec.selector.is_empty()
            && has_all(&pod.metadata.labels, &self.spec.selector)
    }
}

impl NetworkPolicy {
    /// That of the pods which it guards, and those of their peers.
    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let rules = self.spec.ingress.iter().chain(&self.spec.egress);
        let peers = rules.flat_map(|rule| rule.from.iter().chain(&rule.to));
        peers
            .filter_map(|peer| peer.pod_selector.as_ref())
            .chain([&self.spec.pod_selector])
    }
}
