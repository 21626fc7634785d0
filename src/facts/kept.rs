//! What a rebuild carries from the old cluster to the new: objects annotated orphan and, on request,
//! the CA. They are in a local file from before the reset until the rebuild has succeeded.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::objects::{ObjectId, is_orphan, uid};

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
    /// The UID of the cluster that objects were last saved from, or restored in.
    #[serde(default)]
    cluster: Option<String>,
    /// Those objects. The cluster's copies of them are as good as these, or newer.
    #[serde(default)]
    in_cluster: BTreeSet<ObjectId>,
}

impl Default for KeptObjects {
    fn default() -> Self {
        Self {
            format_version: FORMAT,
            objects: Vec::new(),
            ca: BTreeMap::new(),
            cluster: None,
            in_cluster: BTreeSet::new(),
        }
    }
}

impl KeptObjects {
    /// `None` if the file is damaged, or a newer muster wrote it.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let kept: Self = serde_json::from_slice(bytes).ok()?;
        (kept.format_version == FORMAT).then_some(kept)
    }

    /// Notes that `cluster` has these objects whole.
    pub fn found_in(&mut self, cluster: &str, ids: impl IntoIterator<Item = ObjectId>) {
        if self.cluster.as_deref() != Some(cluster) {
            self.cluster = Some(cluster.to_owned());
            self.in_cluster.clear();
        }
        self.in_cluster.extend(ids);
    }

    /// Adds a cluster's objects. An earlier copy that has yet to be restored there stays: what the
    /// cluster has under its name may be a stub from the file, or something that a controller made up.
    /// Where two such copies differ, the one that is not kept is returned.
    pub fn add(&mut self, cluster: &str, objects: Vec<Value>) -> Vec<Value> {
        // A file that does not say what was restored may be months old.
        let knows_restored = self.cluster.is_some();
        self.found_in(cluster, []);
        let mut by_key = BTreeMap::new();
        for object in self.objects.drain(..) {
            by_key.insert(ObjectId::of(&object).key(), object);
        }
        let mut set_aside = Vec::new();
        for object in objects {
            let id = ObjectId::of(&object);
            if let Some(earlier) = by_key.get(&id.key())
                && uid(earlier) != uid(&object)
                && !self.in_cluster.contains(&ObjectId::of(earlier))
            {
                if is_orphan(&object) && has_other_content(earlier, &object) {
                    set_aside.push(if knows_restored { &object } else { earlier }.clone());
                }
                if knows_restored {
                    continue;
                }
            }
            by_key.insert(id.key(), object);
            self.in_cluster.insert(id);
        }
        self.objects = by_key.into_values().collect();
        set_aside
    }
}

/// A Job's template has the Job's UID in it, and cannot be edited.
fn has_other_content(a: &Value, b: &Value) -> bool {
    let keys = [a, b]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|object| object.keys());
    let mut content = keys.filter(|key| !matches!(key.as_str(), "metadata" | "status"));
    a["kind"] != "Job" && content.any(|key| a[key] != b[key])
}
