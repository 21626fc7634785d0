//! The DaemonSets of k0s's that carry a node's traffic, and muster's hold on them.
//!
//! A held DaemonSet has the strategy `OnDelete`, so a pod stays until muster replaces it. k0s sends
//! only the difference between its old manifest and its new one, and so leaves that alone.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resources::{DaemonSet, Node};

const FORMAT: u32 = 1;

pub const KUBE_ROUTER: &str = "kube-router";
const NAMES: [&str; 3] = ["calico-node", "kube-proxy", KUBE_ROUTER];

/// On a held DaemonSet: the format version, and the strategy that it had.
const HELD: &str = "muster/update-strategy";

const UNPROVEN: &str = "muster/network-baseline";

/// What a node's network did before its pods were replaced. It is on the Node until the new ones do
/// as well, so that the next run holds them to it too.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkBaseline {
    format_version: u32,
    /// Whether its pods and those of other nodes could be reached.
    pub has_traffic: bool,
    pub bgp_sessions: usize,
}

impl NetworkBaseline {
    pub fn new(has_traffic: bool, bgp_sessions: usize) -> Self {
        Self {
            format_version: FORMAT,
            has_traffic,
            bgp_sessions,
        }
    }

    pub fn of(node: &Node) -> Option<Self> {
        serde_json::from_str(node.metadata.annotations.get(UNPROVEN)?).ok()
    }

    pub fn write(self, node: &mut Node) {
        node.metadata
            .annotations
            .insert(UNPROVEN.to_owned(), json!(self).to_string());
    }

    pub fn remove(node: &mut Node) {
        node.metadata.annotations.remove(UNPROVEN);
    }
}

impl DaemonSet {
    pub fn is_held(&self) -> bool {
        self.metadata.annotations.contains_key(HELD)
    }

    /// Whether muster can take the pace of its update. With `OnDelete` someone else has.
    pub fn can_be_held(&self) -> bool {
        NAMES.contains(&self.metadata.name.as_str()) && !self.updates_on_delete()
    }

    /// The merge patch that holds it.
    pub fn hold(&self) -> Value {
        let note = json!({"formatVersion": FORMAT, "updateStrategy": self.spec.update_strategy});
        json!({
            "metadata": {"annotations": {(HELD): note.to_string()}},
            "spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}},
        })
    }

    /// The merge patch that gives it its strategy back, or without a readable note the default.
    pub fn release(&self) -> Value {
        let note = self.metadata.annotations.get(HELD);
        let note: Value = note.and_then(|text| text.parse().ok()).unwrap_or_default();
        json!({
            "metadata": {"annotations": {(HELD): null}},
            "spec": {"updateStrategy": note["updateStrategy"]},
        })
    }
}
