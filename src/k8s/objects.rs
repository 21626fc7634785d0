//! Kubernetes objects of any kind, and how those in the file compare with the cluster's.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keep_mark::KeepMark;
use crate::k0s::config::items;

/// muster's name as a manager of fields.
pub const MANAGER: &str = "muster";

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// What names an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    /// Empty for an object outside namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value) -> Self {
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
        }
    }

    pub fn core(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: "v1".to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The owner that one of a child's `ownerReferences` names.
    pub fn of_owner(child: &Value, reference: &Value) -> Self {
        Self {
            api_version: text(&reference["apiVersion"]),
            kind: text(&reference["kind"]),
            namespace: text(&child["metadata"]["namespace"]),
            name: text(&reference["name"]),
        }
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// What tells one object from another, whichever API version names it.
    pub fn key(&self) -> (String, String, String, String) {
        (
            self.group().to_owned(),
            self.kind.clone(),
            self.namespace.clone(),
            self.name.clone(),
        )
    }

    /// Whether this names `object`, though it may lack the default namespace, or have one too many.
    pub fn names(&self, object: &Self) -> bool {
        let is_elsewhere = match (self.namespace.as_str(), object.namespace.as_str()) {
            ("", "default") | (_, "") => false,
            (own, other) => own != other,
        };
        (self.group(), &self.kind, &self.name) == (object.group(), &object.kind, &object.name)
            && !is_elsewhere
    }

    /// Whether its group is not one of Kubernetes's own.
    pub fn is_custom(&self) -> bool {
        // Definitions such as `gateway.networking.k8s.io` have one more word than what is built in.
        match self.group().strip_suffix(".k8s.io") {
            Some(name) => {
                name.contains('.')
                    && !name.ends_with(".apiserver")
                    && !name.ends_with(".authorization")
            }
            None => self.group().contains('.'),
        }
    }

    /// Whether deleting it loses data that its manifest does not hold.
    pub fn holds_data(&self) -> bool {
        let kinds = [
            "Namespace",
            "CustomResourceDefinition",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "Secret",
        ];
        kinds.contains(&self.kind.as_str())
    }

    /// Whether it sends the API's requests to a server, which may not run yet.
    pub fn is_interceptor(&self) -> bool {
        let kinds = [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
            "APIService",
        ];
        kinds.contains(&self.kind.as_str())
    }

    /// Its place in the order of creation: what others need comes first, and what could get in
    /// their way last.
    pub fn rank(&self) -> u8 {
        match self.kind.as_str() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "ServiceAccount" | "ClusterRole" | "Role" | "PriorityClass" | "StorageClass"
            | "ResourceQuota" | "LimitRange" => 1,
            "ClusterRoleBinding"
            | "RoleBinding"
            | "Secret"
            | "ConfigMap"
            | "PersistentVolume"
            | "PersistentVolumeClaim" => 2,
            _ if self.is_interceptor() => 5,
            _ if self.is_custom() => 4,
            _ => 3,
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.kind,
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

pub fn is_orphan(object: &Value) -> bool {
    KeepMark::of_object(object) == KeepMark::Orphan
}

pub fn is_mismarked(object: &Value) -> bool {
    KeepMark::of_object(object) == KeepMark::Mistyped
}

/// Whether this is a ReplicaSet with pods, of one of these Deployments, which makes it again. Under
/// another version of Kubernetes it gets another name, and the old one would run its pods twice.
pub fn is_remade_by(object: &Value, kept: &[Value]) -> bool {
    object["kind"] == "ReplicaSet"
        && object["spec"]["replicas"] != 0
        && (kept.iter()).any(|owner| owner["kind"] == "Deployment" && owns(owner, object))
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// The objects that have to be kept with this one: its namespace, a claim's volume, a token's account.
pub fn prerequisites(object: &Value) -> Vec<ObjectId> {
    let id = ObjectId::of(object);
    let mut needed = vec![ObjectId::core("Namespace", "", &id.namespace)];
    match (id.api_version.as_str(), id.kind.as_str()) {
        ("v1", "PersistentVolumeClaim") => {
            needed.push(ObjectId::core(
                "PersistentVolume",
                "",
                &text(&object["spec"]["volumeName"]),
            ));
        }
        ("v1", "Secret") => {
            let account = &object["metadata"]["annotations"]["kubernetes.io/service-account.name"];
            needed.push(ObjectId::core(
                "ServiceAccount",
                &id.namespace,
                &text(account),
            ));
        }
        _ => {}
    }
    needed.retain(|id| !id.name.is_empty());
    needed
}

pub fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/metadata/ownerReferences").iter()
}

pub fn owns(owner: &Value, child: &Value) -> bool {
    owners(child).any(|reference| reference["uid"] == uid(owner))
}
