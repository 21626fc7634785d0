//! The few fields of Nodes, Pods and disruption budgets that a rollout reads. A whole Node, with
//! its list of images, is a hundred times the size.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::config::{Drain, Taint};

macro_rules! fields {
    ($($name:ident { $($body:tt)* })*) => {$(
        /// Part of the Kubernetes type of this name.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($body)* }
    )*};
}

fields! {
    Metadata {
        pub name: String,
        pub namespace: String,
        pub uid: String,
        pub resource_version: String,
        pub deletion_timestamp: Option<String>,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub owner_references: Vec<Owner>,
    }
    Owner { pub kind: String, pub name: String, pub controller: bool }

    Node { pub metadata: Metadata, pub spec: NodeSpec, pub status: NodeStatus }
    // Taints stay whole, as an edit writes the list back.
    NodeSpec { pub unschedulable: bool, pub taints: Vec<Value> }
    NodeStatus { pub conditions: Vec<Condition>, pub addresses: Vec<NodeAddress>, pub node_info: NodeInfo }
    Condition { pub r#type: String, pub status: String, pub message: String }
    NodeAddress { pub r#type: String, pub address: String }
    NodeInfo { pub kubelet_version: String }

    Pod { pub metadata: Metadata, pub spec: PodSpec, pub status: PodStatus }
    PodSpec { pub volumes: Vec<Volume>, pub tolerations: Vec<Toleration> }
    PodStatus { pub phase: String }
    Volume { pub empty_dir: Option<IgnoredAny> }
    Toleration { pub key: String, pub operator: String, pub value: String, pub effect: String }

    DisruptionBudget { pub metadata: Metadata, pub spec: BudgetSpec, pub status: BudgetStatus }
    BudgetSpec { pub selector: Option<Selector> }
    BudgetStatus { pub desired_healthy: u32, pub expected_pods: u32 }
    Selector { pub match_labels: BTreeMap<String, String>, pub match_expressions: Vec<Requirement> }
    Requirement { pub key: String, pub operator: String, pub values: Vec<String> }
}

/// The merge patch from one map to another.
fn difference(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> serde_json::Map<String, Value> {
    let changed = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key));
    changed
        .map(|key| (key.clone(), json!(new.get(key))))
        .collect()
}

impl Metadata {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Node {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready_condition()
            .is_some_and(|condition| condition.status == "True")
    }

    pub fn internal_ips(&self) -> impl Iterator<Item = &str> {
        self.status
            .addresses
            .iter()
            .filter(|address| address.r#type == "InternalIP")
            .map(|address| address.address.as_str())
    }

    pub fn taints(&self) -> impl Iterator<Item = Taint> {
        self.spec
            .taints
            .iter()
            .filter_map(|taint| Taint::deserialize(taint).ok())
    }

    pub fn has_taint(&self, id: &str) -> bool {
        self.taints().any(|taint| taint.id() == id)
    }

    pub fn remove_taint(&mut self, id: &str) {
        self.spec.taints.retain(|taint| {
            Taint::deserialize(taint)
                .ok()
                .is_none_or(|taint| taint.id() != id)
        });
    }

    pub fn set_taint(&mut self, taint: &Taint) {
        if !self.taints().any(|present| present == *taint) {
            self.remove_taint(&taint.id());
            self.spec.taints.push(json!(taint));
        }
    }

    /// A merge patch that fails if the Node has changed since it was read; `None` if nothing differs.
    pub fn patch_to(&self, after: &Self) -> Option<Value> {
        let labels = difference(&self.metadata.labels, &after.metadata.labels);
        let annotations = difference(&self.metadata.annotations, &after.metadata.annotations);
        let same_spec = self.spec.unschedulable == after.spec.unschedulable
            && self.spec.taints == after.spec.taints;
        if same_spec && labels.is_empty() && annotations.is_empty() {
            return None;
        }
        let version = &self.metadata.resource_version;
        Some(json!({
            "metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations},
            "spec": {"unschedulable": after.spec.unschedulable, "taints": after.spec.taints},
        }))
    }
}

/// What a drain does with a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stays,
    Evicted,
    /// The drain settings forbid evicting it, for this reason.
    Blocks(&'static str),
}

impl Pod {
    fn controller(&self) -> Option<&str> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller)
            .map(|owner| owner.kind.as_str())
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_bare(&self) -> bool {
        self.controller().is_none()
    }

    pub fn has_empty_dir(&self) -> bool {
        self.spec
            .volumes
            .iter()
            .any(|volume| volume.empty_dir.is_some())
    }

    /// kubectl's rules, in kubectl's order.
    pub fn fate(&self, drain: &Drain) -> Fate {
        let of_daemon_set = self.controller() == Some("DaemonSet") && !self.is_finished();
        if of_daemon_set && !drain.ignore_daemon_sets {
            Fate::Blocks("belongs to a DaemonSet, and `ignoreDaemonSets` is false")
        } else if of_daemon_set
            || self
                .metadata
                .annotations
                .contains_key("kubernetes.io/config.mirror")
        {
            Fate::Stays
        } else if self.is_finished() {
            Fate::Evicted
        } else if self.has_empty_dir() && !drain.delete_empty_dir_data {
            Fate::Blocks("has emptyDir data, and `deleteEmptyDirData` is false")
        } else if self.is_bare() && !drain.force {
            Fate::Blocks("has no controller to replace it, and `force` is false")
        } else {
            Fate::Evicted
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.spec.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }
}

impl Requirement {
    fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let listed = labels
            .get(&self.key)
            .map(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => listed == Some(true),
            "NotIn" => listed != Some(true),
            "Exists" => listed.is_some(),
            _ => listed.is_none(),
        }
    }
}

impl Selector {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.is_met_by(labels))
    }
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        let Some(selector) = &self.spec.selector else {
            return false;
        };
        self.metadata.namespace == pod.metadata.namespace && selector.selects(&pod.metadata.labels)
    }

    /// Whether it allows no eviction even with every pod healthy.
    pub fn is_impossible(&self) -> bool {
        self.status.expected_pods > 0 && self.status.desired_healthy >= self.status.expected_pods
    }
}
