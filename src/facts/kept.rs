//! What a rebuild carries from the old cluster to the new: objects annotated orphan and, on request,
//! the CA. They are in a local file from before the reset until the rebuild has succeeded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::objects::ObjectId;

const FORMAT: u32 = 1;
/// With these, old kubeconfigs and service account tokens stay valid.
pub const CA_FILES: [&str; 4] = ["ca.crt", "ca.key", "sa.key", "sa.pub"];

/// The content of a rebuild file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptObjects {
    format_version: u32,
    pub objects: Vec<Value>,
    /// By file name under `pki`.
    #[serde(rename = "authority")]
    pub ca: BTreeMap<String, String>,
}

impl Default for KeptObjects {
    fn default() -> Self {
        Self {
            format_version: FORMAT,
            objects: Vec::new(),
            ca: BTreeMap::new(),
        }
    }
}

impl KeptObjects {
    /// `None` if the file is damaged, or a newer muster wrote it.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let kept: Self = serde_json::from_slice(bytes).ok()?;
        (kept.format_version == FORMAT).then_some(kept)
    }

    /// Adds objects, in place of any earlier copies of them.
    pub fn add(&mut self, objects: Vec<Value>) {
        let mut by_key = BTreeMap::new();
        for object in self.objects.drain(..).chain(objects) {
            if object["kind"] != "Node" {
                by_key.insert(ObjectId::of(&object).key(), object);
            }
        }
        self.objects = by_key.into_values().collect();
    }
}
