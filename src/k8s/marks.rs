//! What muster puts on Nodes. Each mark is written together with a note that it is ours, so that
//! any later run can lift it, and none lifts anybody else's.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::hold::Hold;
use super::resources::Node;
use crate::config::Taint;
use crate::k0s::{Flags, Role, Version};

const CORDONED: &str = "muster/cordoned";
const TAINTED: &str = "muster/tainted";
const MANAGED: &str = "muster/managed";
const FORMAT: u32 = 1;

fn pending() -> Taint {
    Taint {
        key: "muster/pending".to_owned(),
        value: String::new(),
        effect: "PreferNoSchedule".to_owned(),
    }
}

/// Steers evicted pods away from a node that has yet to be drained.
pub fn taint_pending(node: &mut Node) {
    node.set_taint(&pending());
}

pub fn is_pending(node: &Node) -> bool {
    node.has_taint(&pending().id())
}

pub fn lift_pending(node: &mut Node) {
    node.remove_taint(&pending().id());
}

pub fn cordon(node: &mut Node) {
    if !node.spec.unschedulable {
        // It may be left from a hold whose cordon was lifted by hand.
        Hold::forget(node);
        node.spec.unschedulable = true;
        node.metadata
            .annotations
            .insert(CORDONED.to_owned(), FORMAT.to_string());
    }
}

pub fn taint(node: &mut Node, taint: &Taint) {
    if !node.has_taint(&taint.id()) {
        release_taint(node);
        node.set_taint(taint);
        node.metadata
            .annotations
            .insert(TAINTED.to_owned(), taint.id());
    }
}

fn release_taint(node: &mut Node) {
    if let Some(id) = node.metadata.annotations.remove(TAINTED) {
        node.remove_taint(&id);
    }
}

/// Lifts all that a rollout put on the node.
pub fn release(node: &mut Node) {
    if has_own_cordon(node) {
        node.spec.unschedulable = false;
    }
    node.metadata.annotations.remove(CORDONED);
    release_taint(node);
    lift_pending(node);
}

/// The note outlives a cordon that someone has lifted by hand. A later one is then theirs, and the
/// API lists it under another manager than the note.
pub fn has_own_cordon(node: &Node) -> bool {
    let mut managers = node
        .metadata
        .managed_fields
        .iter()
        .map(|manager| &manager.fields_v1);
    let is_theirs = managers.any(|fields| {
        fields.spec.unschedulable.is_some() && fields.metadata.annotations.cordoned.is_none()
    });
    node.metadata.annotations.contains_key(CORDONED) && !is_theirs
}

/// Whether the node is cordoned, and not by muster.
pub fn has_foreign_cordon(node: &Node) -> bool {
    node.spec.unschedulable && !has_own_cordon(node)
}

pub fn is_marked(node: &Node) -> bool {
    [CORDONED, TAINTED]
        .iter()
        .any(|key| node.metadata.annotations.contains_key(*key))
        || is_pending(node)
}

/// The node as it would be without our marks, and without the taint that mirrors a cordon.
pub fn unmarked(node: &Node) -> Node {
    let mut node = node.clone();
    release(&mut node);
    node.remove_taint("node.kubernetes.io/unschedulable:NoSchedule");
    node
}

/// The labels and taints that flags give a Node. The kubelet sets them only when it first registers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    format_version: u32,
    pub labels: BTreeMap<String, String>,
    taints: BTreeSet<Taint>,
    /// k0s's own taint on a controller, whose key depends on the version.
    control_plane: bool,
}

fn control_plane_taint(role: &str) -> Taint {
    Taint {
        key: format!("node-role.kubernetes.io/{role}"),
        value: String::new(),
        effect: "NoSchedule".to_owned(),
    }
}

/// The entries of a list that is nested in `--kubelet-extra-args`.
fn nested_list<'a>(flags: &'a Flags, argument: &str) -> Option<Vec<&'a str>> {
    let entries = flags.kubelet_arg(argument)?.split(',');
    Some(entries.filter(|entry| !entry.is_empty()).collect())
}

impl Registration {
    pub fn of(flags: &Flags, role: Role) -> Self {
        // A nested argument replaces what k0s would have passed.
        let labels: Vec<(&str, &str)> = match nested_list(flags, "--node-labels") {
            Some(entries) => entries
                .into_iter()
                .map(|entry| entry.split_once('=').unwrap_or((entry, "")))
                .collect(),
            None => flags.pairs("labels").collect(),
        };
        let nested_taints = nested_list(flags, "--register-with-taints");
        let control_plane =
            role == Role::ControllerWorker && !flags.is_on("no-taints") && nested_taints.is_none();
        let taints = nested_taints.unwrap_or_else(|| flags.list("taints").collect());
        Self {
            format_version: FORMAT,
            labels: labels
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            taints: taints
                .iter()
                .filter_map(|taint| taint.parse().ok())
                .collect(),
            control_plane,
        }
    }

    /// Brings `node` in line, touching only keys that are ours. `before` is what the flags said
    /// last, for a Node that has no record of it.
    ///
    /// A taint is added only when it is new in the flags: some, such as Cilium's, are meant to be
    /// taken off by another party once the node is up.
    pub fn apply_to(&self, node: &mut Node, before: &Self, version: Option<&Version>) {
        let recorded: Option<Self> = node
            .metadata
            .annotations
            .get(MANAGED)
            .and_then(|text| serde_json::from_str(text).ok());
        let before = recorded.as_ref().unwrap_or(before);
        node.metadata
            .labels
            .retain(|key, _| !before.labels.contains_key(key));
        node.metadata.labels.extend(self.labels.clone());
        for taint in before.taints.difference(&self.taints) {
            node.remove_taint(&taint.id());
        }
        for taint in self.taints.difference(&before.taints) {
            node.set_taint(taint);
        }
        match (before.control_plane, self.control_plane) {
            (true, false) => {
                node.remove_taint(&control_plane_taint("master").id());
                node.remove_taint(&control_plane_taint("control-plane").id());
            }
            (false, true) if version.is_some_and(|version| version.line() < (1, 33)) => {
                node.set_taint(&control_plane_taint("master"))
            }
            (false, true) => node.set_taint(&control_plane_taint("control-plane")),
            _ => {}
        }
        node.metadata
            .annotations
            .insert(MANAGED.to_owned(), serde_json::json!(self).to_string());
    }
}
