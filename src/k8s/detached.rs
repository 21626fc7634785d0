//! Taking a pod out of its ReplicaSet, and handing it back.
//!
//! Without its hash label a pod is no longer its ReplicaSet's, which starts another, while Services
//! and budgets still select it. The same patch notes where it came from, so that any later run can
//! hand it back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resources::{Pod, WorkloadKind};

pub const HASH_LABEL: &str = "pod-template-hash";
const ANNOTATION: &str = "muster/detached";
const FORMAT: u32 = 1;

/// The ReplicaSet that a pod belongs to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSetRef {
    format_version: u32,
    name: String,
    uid: String,
    hash: String,
}

/// Absent for a pod that is not detached.
pub fn origin(pod: &Pod) -> Option<ReplicaSetRef> {
    serde_json::from_str(pod.metadata.annotations.get(ANNOTATION)?).ok()
}

impl ReplicaSetRef {
    /// For a pod that a ReplicaSet owns now.
    pub fn of(pod: &Pod) -> Option<Self> {
        let owner = pod
            .controller()
            .filter(|owner| WorkloadKind::of(owner) == WorkloadKind::ReplicaSet)?;
        Some(Self {
            format_version: FORMAT,
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            hash: pod.metadata.labels.get(HASH_LABEL)?.clone(),
        })
    }

    pub fn deployment(&self) -> Option<&str> {
        self.name.strip_suffix(&self.hash)?.strip_suffix('-')
    }

    /// A strategic merge patch.
    pub fn detach(&self, pod: &Pod) -> Value {
        json!({"metadata": {
            "uid": pod.metadata.uid,
            "labels": {HASH_LABEL: null},
            "annotations": {ANNOTATION: json!(self).to_string()},
        }})
    }

    /// A strategic merge patch. If the ReplicaSet has gone meanwhile, the garbage collector sees
    /// that by the reference, and deletes the pod.
    pub fn hand_back(&self, pod: &Pod) -> Value {
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": self.name,
            "uid": self.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        });
        json!({"metadata": {
            "uid": pod.metadata.uid,
            "labels": {HASH_LABEL: self.hash},
            "annotations": {ANNOTATION: null},
            "ownerReferences": [owner],
        }})
    }
}
