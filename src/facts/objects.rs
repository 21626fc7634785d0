//! Kubernetes objects of any kind, and how those in the file compare with the cluster's.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keep_mark::KeepMark;
use super::{Cause, Known};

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

    /// The same for every API version of one object.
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

/// How an object came into the inventory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Created,
    /// It was there before muster applied it.
    Adopted,
    /// The inventory does not say.
    #[default]
    Unknown,
}

/// What the inventory has on one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// Empty until it has been applied.
    pub uid: String,
    pub origin: Origin,
}

/// Each object that muster applied.
pub type Inventory = BTreeMap<ObjectId, Listing>;

pub fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
}

pub fn owns(owner: &Value, child: &Value) -> bool {
    owners(child).any(|reference| reference["uid"] == uid(owner))
}

/// How a manifest compares with the object of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    Differs,
    /// The server would refuse the manifest, and says this.
    Rejected(String),
}

/// What a rebuild finds to keep in a cluster.
#[derive(Clone, Default)]
pub struct Kept {
    pub objects: Vec<Value>,
    /// Those that are not kept, though they have something like the annotation.
    pub mismarked: Vec<ObjectId>,
}

/// Each part is read on its own, so that one that cannot be read hides no other.
#[derive(Clone)]
pub struct ObjectFacts {
    /// One for each manifest, in the file's order.
    pub manifests: Vec<(ObjectId, Known<Comparison>)>,
    pub inventory: Known<Inventory>,
    /// The inventory's objects that are no longer in the config.
    pub abandoned: Vec<(ObjectId, Known<Value>)>,
    /// Every object with the annotation that keeps it, or something like that; looked for only when something is abandoned.
    pub orphans: Known<Vec<Value>>,
    /// The same with their prerequisites; looked for only by a rebuild.
    pub kept: Known<Kept>,
}

impl ObjectFacts {
    /// The facts of a cluster that does not exist.
    pub fn absent(manifests: &[Value]) -> Self {
        Self {
            manifests: manifests
                .iter()
                .map(|one| (ObjectId::of(one), Known::Absent))
                .collect(),
            inventory: Known::Absent,
            abandoned: Vec::new(),
            orphans: Known::Absent,
            kept: Known::Absent,
        }
    }

    /// The facts of a cluster that cannot be asked.
    pub fn unknown(manifests: &[Value], cause: &Cause) -> Self {
        Self {
            manifests: manifests
                .iter()
                .map(|one| (ObjectId::of(one), Known::Unknown(cause.clone())))
                .collect(),
            inventory: Known::Unknown(cause.clone()),
            abandoned: Vec::new(),
            orphans: Known::Unknown(cause.clone()),
            kept: Known::Unknown(cause.clone()),
        }
    }
}
