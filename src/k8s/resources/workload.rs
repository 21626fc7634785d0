//! What owns pods, and what selects them.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NodeName;
use super::selector::{Selector, has_all};
use super::{Condition, Labels, Metadata, Owner, Pod};

fields! {
    // A Deployment, a StatefulSet or a ReplicaSet; or a DaemonSet, for its selector.
    Workload { pub metadata: Metadata, pub spec: WorkloadSpec, pub status: WorkloadStatus }
    WorkloadSpec {
        pub replicas: usize,
        pub selector: Selector,
        pub min_ready_seconds: u64,
        pub pod_management_policy: String,
        pub strategy: Strategy,
        pub template: Template,
    }
    Strategy { pub rolling_update: Option<RollingUpdate> }
    RollingUpdate { pub max_surge: Value, pub max_unavailable: Value }
    Template { pub metadata: Metadata, pub spec: TemplateSpec }
    TemplateSpec { pub node_name: NodeName }
    WorkloadStatus { pub conditions: Vec<Condition>, pub unavailable_replicas: usize }

    ReplicationController { pub metadata: Metadata, pub spec: ReplicationControllerSpec }
    ReplicationControllerSpec { pub selector: Labels }

    DaemonSet { pub metadata: Metadata, pub spec: DaemonSetSpec, pub status: DaemonSetStatus }
    DaemonSetSpec { pub update_strategy: Value }
    DaemonSetStatus {
        pub observed_generation: u64,
        pub desired_number_scheduled: usize,
        pub updated_number_scheduled: usize,
        pub number_available: usize,
    }
    ControllerRevision { pub metadata: Metadata, pub revision: u64, pub data: Value }

    DisruptionBudget { pub metadata: Metadata, pub spec: BudgetSpec, pub status: BudgetStatus }
    BudgetSpec { pub selector: Option<Selector>, pub min_available: Value, pub max_unavailable: Value }
    BudgetStatus { pub desired_healthy: usize, pub expected_pods: usize }

    Service { pub metadata: Metadata, pub spec: ServiceSpec }
    ServiceSpec {
        pub selector: Labels,
        pub publish_not_ready_addresses: bool,
        pub external_traffic_policy: String,
        pub internal_traffic_policy: String,
    }

    NetworkPolicy { pub metadata: Metadata, pub spec: NetworkPolicySpec }
    NetworkPolicySpec { pub pod_selector: Selector, pub ingress: Vec<Rule>, pub egress: Vec<Rule> }
    Rule { pub from: Vec<Peer>, pub to: Vec<Peer> }
    Peer { pub pod_selector: Option<Selector> }
}

/// The kind of a pod's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum WorkloadKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    /// By its name. One that is called like those above has its group too, as in
    /// `StatefulSet.apps.kruise.io`.
    Other(String),
}

impl WorkloadKind {
    pub fn of(owner: &Owner) -> Self {
        let group = owner.api_version.split_once('/').map(|(group, _)| group);
        match (Self::from(owner.kind.clone()), group) {
            (kind @ Self::Other(_), _) | (kind, None | Some("apps")) => kind,
            (_, Some(group)) => Self::Other(format!("{}.{group}", owner.kind)),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::StatefulSet => "StatefulSet",
            Self::Other(name) => name,
        }
    }
}

impl From<String> for WorkloadKind {
    fn from(name: String) -> Self {
        let mut known = [Self::Deployment, Self::ReplicaSet, Self::StatefulSet].into_iter();
        known
            .find(|kind| kind.name() == name)
            .unwrap_or(Self::Other(name))
    }
}

impl From<WorkloadKind> for String {
    fn from(kind: WorkloadKind) -> Self {
        kind.name().to_owned()
    }
}

impl Ord for WorkloadKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for WorkloadKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// How many pods a workload's owner wants.
#[derive(Clone, Debug, Default)]
pub enum Scale {
    Replicas {
        count: usize,
        /// Why its controller cannot create a pod, as under a quota.
        creation_failure: Option<String>,
    },
    Deleted,
    /// Its kind has no size that muster can read.
    #[default]
    Unreadable,
}

impl Scale {
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unreadable)
    }

    /// `before`, unless the workload has been scaled down since.
    pub fn at_most(&self, before: usize) -> usize {
        match self {
            Self::Replicas { count, .. } => before.min(*count),
            Self::Deleted => 0,
            Self::Unreadable => before,
        }
    }
}

/// What a pod is a replica of. A pod that nothing owns is its own workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadId {
    pub kind: WorkloadKind,
    pub namespace: String,
    pub name: String,
}

impl WorkloadId {
    pub fn new(kind: WorkloadKind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}

impl Workload {
    /// How many pods above `replicas` its own strategy allows.
    pub fn max_surge(&self) -> usize {
        let update = self.spec.strategy.rolling_update.as_ref();
        update.map_or(0, |update| self.hundredths(&update.max_surge).div_ceil(100))
    }

    /// How many pods under `replicas` its own strategy allows.
    pub fn max_unavailable(&self) -> usize {
        let update = self.spec.strategy.rolling_update.as_ref();
        update.map_or(0, |update| self.hundredths(&update.max_unavailable) / 100)
    }

    /// A number of pods or a percentage of its replicas, in hundredths of a pod.
    fn hundredths(&self, amount: &Value) -> usize {
        match amount.as_str() {
            Some(percent) => {
                self.spec.replicas * percent.trim_end_matches('%').parse().unwrap_or(0)
            }
            None => 100 * amount.as_u64().unwrap_or(0) as usize,
        }
    }

    /// Whether it would take the pod for its own, once that has no controller.
    pub fn would_adopt(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self.spec.selector.selects(&pod.metadata.labels)
    }

    /// Why its controller cannot create a pod, as under a quota.
    pub fn creation_failure(&self) -> Option<String> {
        let mut conditions = self.status.conditions.iter();
        let failure = conditions
            .find(|condition| condition.r#type == "ReplicaFailure" && condition.status == "True");
        failure.map(|condition| condition.message.clone())
    }

    pub fn scale(&self) -> Scale {
        Scale::Replicas {
            count: self.spec.replicas,
            creation_failure: self.creation_failure(),
        }
    }
}

impl From<ReplicationController> for Workload {
    fn from(controller: ReplicationController) -> Self {
        let mut workload = Self {
            metadata: controller.metadata,
            ..Self::default()
        };
        workload.spec.selector.match_labels = controller.spec.selector;
        workload
    }
}

impl DaemonSet {
    pub fn updates_on_delete(&self) -> bool {
        self.spec.update_strategy["type"] == "OnDelete"
    }

    /// Whether its pods are all new and available, or would stay as they are until they are deleted.
    pub fn is_rolled_out(&self) -> bool {
        let status = &self.status;
        let done = status.updated_number_scheduled.min(status.number_available);
        status.observed_generation >= self.metadata.generation
            && (self.updates_on_delete() || done >= status.desired_number_scheduled)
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

    /// Whether it lets no pod go however many there are, which is how an owner asks to be asked first.
    pub fn forbids_disruption(&self) -> bool {
        let spec = &self.spec;
        spec.max_unavailable == 0 || spec.max_unavailable == "0%" || spec.min_available == "100%"
    }

    /// Whether it allows no eviction even with every pod healthy.
    pub fn is_impossible(&self) -> bool {
        self.status.expected_pods > 0 && self.allowance() == 0
    }
}

impl Service {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace && self.selects(&pod.metadata.labels)
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        !self.spec.selector.is_empty() && has_all(labels, &self.spec.selector)
    }

    /// Whether it sends a node's clients only to that node's pods.
    pub fn is_local(&self) -> bool {
        self.spec.external_traffic_policy == "Local" || self.spec.internal_traffic_policy == "Local"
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
