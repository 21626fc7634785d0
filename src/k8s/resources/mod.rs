//! The few fields of Kubernetes objects that a rollout reads. A whole Node, with its list of images,
//! is a hundred times the size.

macro_rules! fields {
    ($($name:ident { $($body:tt)* })*) => {$(
        /// Part of the Kubernetes type of this name.
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($body)* }
    )*};
}

mod lease;
mod node;
mod pod;
mod pod_times;
mod quantity;
mod scheduling;
mod selector;
mod storage;
mod workload;

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

pub use lease::{Lease, Tenure};
pub use node::{Node, NodeName};
pub use pod::{Eligibility, Pod};
pub use quantity::Amounts;
pub use selector::{HOSTNAME_LABEL, Selector, SpreadConstraint};
pub use storage::{Claim, PersistentVolume};
pub use workload::{
    ControllerRevision, DaemonSet, DisruptionBudget, NetworkPolicy, ReplicationController, Scale,
    Service, Workload, WorkloadId, WorkloadKind,
};

pub type Labels = BTreeMap<String, String>;

/// The generation of each of some workloads, by its kind and name. Every edit of a spec raises it.
pub type Generations = BTreeMap<String, u64>;

fields! {
    Metadata {
        pub name: String,
        pub namespace: String,
        pub uid: String,
        pub resource_version: String,
        pub generation: u64,
        pub creation_timestamp: Option<String>,
        pub deletion_timestamp: Option<String>,
        pub labels: Labels,
        pub annotations: BTreeMap<String, String>,
        pub owner_references: Vec<Owner>,
        pub managed_fields: Vec<Manager>,
    }
    // Of the fields that each manager has set, only those of a cordon are read.
    Manager { pub fields_v1: ManagedFields }
    ManagedFields {
        #[serde(rename = "f:metadata")]
        pub metadata: ManagedMetadata,
        #[serde(rename = "f:spec")]
        pub spec: ManagedSpec,
    }
    ManagedMetadata {
        #[serde(rename = "f:annotations")]
        pub annotations: ManagedAnnotations,
    }
    ManagedAnnotations {
        #[serde(rename = "f:muster/cordoned")]
        pub cordoned: Option<IgnoredAny>,
        #[serde(rename = "f:muster/held")]
        pub held: Option<IgnoredAny>,
    }
    ManagedSpec {
        #[serde(rename = "f:unschedulable")]
        pub unschedulable: Option<IgnoredAny>,
    }
    Owner { pub api_version: String, pub kind: String, pub name: String, pub uid: String, pub controller: bool }
    Condition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub last_transition_time: Option<String>,
    }
}

/// One of the API's timestamps, in seconds since 1970.
fn seconds(timestamp: Option<&String>) -> Option<i64> {
    Some(timestamp?.parse::<jiff::Timestamp>().ok()?.as_second())
}

impl Metadata {
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
