//! Taking a pod out of its ReplicaSet, and handing it back.
//!
//! Without its hash label a pod is no longer its ReplicaSet's, which starts another, while Services
//! and budgets still select it. The same patch notes where it came from, so that any later run can
//! hand it back, and makes its Deployment an owner, as policies refuse or prune a pod that has none.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resources::{Owner, Pod, WorkloadId, WorkloadKind};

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
    /// The UID of the Deployment, where that has been made an owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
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
            owner: None,
        })
    }

    pub fn deployment(&self) -> Option<&str> {
        self.name.strip_suffix(&self.hash)?.strip_suffix('-')
    }

    pub fn id(&self, pod: &Pod) -> WorkloadId {
        WorkloadId::new(
            WorkloadKind::ReplicaSet,
            &pod.metadata.namespace,
            &self.name,
        )
    }

    /// A strategic merge patch. `deployment` is the ReplicaSet's controller, and does not become the pod's.
    pub fn detach(&mut self, pod: &Pod, deployment: &Owner) -> Value {
        self.owner = Some(deployment.uid.clone());
        let owner = json!({
            "apiVersion": deployment.api_version,
            "kind": deployment.kind,
            "name": deployment.name,
            "uid": deployment.uid,
        });
        json!({"metadata": {
            "uid": pod.metadata.uid,
            "labels": {HASH_LABEL: null},
            "annotations": {ANNOTATION: json!(self).to_string()},
            "ownerReferences": [owner],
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
        let dropped = self
            .owner
            .iter()
            .map(|uid| json!({"$patch": "delete", "uid": uid}));
        json!({"metadata": {
            "uid": pod.metadata.uid,
            "labels": {HASH_LABEL: self.hash},
            "annotations": {ANNOTATION: null},
            "ownerReferences": Vec::from_iter(dropped.chain([owner])),
        }})
    }
}
