//! The cordon of `muster drain`. To a rollout it is someone else's, and so outlasts every apply.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::baseline::Baseline;
use super::resources::Node;

const ANNOTATION: &str = "muster/held";
const FORMAT: u32 = 1;

/// Who holds a node, since when, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub by: String,
    pub since: String,
    pub reason: Option<String>,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("held by {} since {}", self.by, self.since);
        if let Some(reason) = &self.reason {
            text += &format!(": {reason}");
        }
        f.write_str(&text.replace(char::is_control, " "))
    }
}

/// The content of the annotation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hold {
    format_version: u32,
    #[serde(flatten)]
    pub holder: Holder,
    /// What the node ran once it was drained, for the pod check.
    baseline: Baseline,
    /// The host's boot at that time, if it answered.
    boot: Option<String>,
    /// Whether the node had someone else's cordon already.
    took_over: bool,
}

/// Whether the API lists the node's cordon under another manager than the annotation.
fn is_cordoned_by_another(node: &Node) -> bool {
    let mut managers = node
        .metadata
        .managed_fields
        .iter()
        .map(|manager| &manager.fields_v1);
    managers.any(|fields| {
        fields.spec.unschedulable.is_some() && fields.metadata.annotations.held.is_none()
    })
}

impl Hold {
    /// A hold ends with its cordon, whoever lifts that, and a later cordon does not revive it. One
    /// that is damaged names nobody.
    pub fn of(node: &Node) -> Option<Self> {
        let text = node.metadata.annotations.get(ANNOTATION)?;
        let hold: Self = serde_json::from_str(text).unwrap_or_default();
        let holds = node.spec.unschedulable && (hold.took_over || !is_cordoned_by_another(node));
        holds.then_some(hold)
    }

    /// Cordons the node, which has no cordon of a rollout, and takes its baseline over.
    pub fn place(node: &mut Node, holder: &Holder, boot: Option<&String>) {
        let mut hold = Self::of(node).unwrap_or(Self {
            took_over: node.spec.unschedulable,
            ..Self::default()
        });
        (hold.format_version, hold.holder) = (FORMAT, holder.clone());
        if let Some(baseline) = Baseline::of(node) {
            (hold.baseline, hold.boot) = (baseline, boot.cloned());
        }
        Baseline::remove(node);
        node.spec.unschedulable = true;
        let annotations = &mut node.metadata.annotations;
        annotations.insert(ANNOTATION.to_owned(), json!(hold).to_string());
    }

    /// Gives the node the baseline that its pod check goes by, for a host that is in this `boot` now.
    pub fn restore_baseline(node: &mut Node, boot: &str) {
        let hold = Self::of(node);
        Baseline::edit(node, |baseline| {
            if let Some(hold) = hold {
                baseline.pods = hold.baseline.pods;
                baseline.capacity = hold.baseline.capacity;
                baseline.ready_pods = hold.baseline.ready_pods;
                baseline.reboots = hold.boot.is_some_and(|before| before != boot);
            }
            baseline.starts_pods = true;
        });
    }

    pub fn lift(node: &mut Node) {
        if Self::of(node).is_some() {
            node.spec.unschedulable = false;
        }
        Self::forget(node);
    }

    /// Removes the annotation alone.
    pub fn forget(node: &mut Node) {
        node.metadata.annotations.remove(ANNOTATION);
    }
}
