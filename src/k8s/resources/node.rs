//! Nodes, and edits to them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::quantity::Amounts;
use super::{Condition, Metadata};
use crate::config::Taint;
use crate::k0s::Version;

fields! {
    Node { pub metadata: Metadata, pub spec: NodeSpec, pub status: NodeStatus }
    // Taints stay whole, as an edit writes the list back.
    NodeSpec { pub unschedulable: bool, pub taints: Vec<Value>,
        #[serde(rename = "podCIDRs")]
        pub pod_ranges: Vec<String>,
    }
    NodeStatus {
        pub conditions: Vec<Condition>,
        pub addresses: Vec<NodeAddress>,
        pub node_info: NodeInfo,
        pub allocatable: Amounts,
        pub volumes_attached: Vec<IgnoredAny>,
    }
    NodeAddress { pub r#type: String, pub address: String }
    NodeInfo { pub kubelet_version: String }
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

impl Node {
    pub fn name(&self) -> NodeName {
        NodeName(self.metadata.name.clone())
    }

    pub fn kubelet_version(&self) -> Option<Version> {
        self.status.node_info.kubelet_version.parse().ok()
    }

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

    pub fn is_windows(&self) -> bool {
        self.metadata
            .labels
            .get("kubernetes.io/os")
            .is_some_and(|os| os == "windows")
    }

    /// How many pods the kubelet admits.
    pub fn pod_capacity(&self) -> Option<usize> {
        self.status.allocatable.pods()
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

    /// The taints that bar a pod which does not tolerate them.
    pub fn hard_taints(&self) -> Vec<Taint> {
        let taints = self.taints();
        taints
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect()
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

/// The name of a Node, which is not that of its host. It has no capital letter.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct NodeName(String);

impl NodeName {
    /// The name that a kubelet registers for this host name.
    pub fn new(name: &str) -> Self {
        Self(name.to_lowercase())
    }
}

impl std::ops::Deref for NodeName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for NodeName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
