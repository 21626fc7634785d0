//! The manifests' objects as the cluster has them, and muster's inventory of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Cause, Known};
use crate::k8s::objects::ObjectId;

/// How an object came into the inventory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    Created,
    /// It was there before muster applied it.
    Adopted,
    /// The inventory does not say.
    #[default]
    Unknown,
}

/// What the inventory has on one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InventoryEntry {
    /// Empty until it has been applied.
    pub uid: String,
    pub origin: Provenance,
}

/// Each object that muster applied.
pub type Inventory = BTreeMap<ObjectId, InventoryEntry>;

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
    /// The marked objects in full, with their prerequisites. Only a rebuild looks for them.
    pub kept: Known<Kept>,
}

impl ObjectFacts {
    /// The facts of a cluster that does not exist.
    pub fn absent(manifests: &[Value]) -> Self {
        Self {
            manifests: manifests
                .iter()
                .map(|manifest| (ObjectId::of(manifest), Known::Absent))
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
                .map(|manifest| (ObjectId::of(manifest), Known::Unknown(cause.clone())))
                .collect(),
            inventory: Known::Unknown(cause.clone()),
            abandoned: Vec::new(),
            orphans: Known::Unknown(cause.clone()),
            kept: Known::Unknown(cause.clone()),
        }
    }
}
