//! What a rebuild carries from the old cluster to the new: objects annotated orphan and, on request,
//! the CA. They are in a local file from before the reset until the rebuild has succeeded.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::manifests;
use crate::host::Site;
use crate::k0s::config::merge;
use crate::kube::objects::{ObjectId, Objects, uid};
use crate::observe::local::{LocalError, at};
use crate::render::{File, Kind};
use crate::rollout::{Fault, Fleet};

const FORMAT: u32 = 1;
/// With these, old kubeconfigs and service account tokens stay valid.
pub const AUTHORITY_FILES: [&str; 4] = ["ca.crt", "ca.key", "sa.key", "sa.pub"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keepsakes {
    format_version: u32,
    pub objects: Vec<Value>,
    /// By file name under `pki`.
    pub authority: BTreeMap<String, String>,
}

impl Keepsakes {
    /// What an interrupted rebuild left at `path`, or else nothing.
    pub fn read(path: &Path) -> Result<Self, LocalError> {
        match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self {
                format_version: FORMAT,
                objects: Vec::new(),
                authority: BTreeMap::new(),
            }),
            read => {
                let kept = serde_json::from_slice::<Self>(&read.map_err(at(path))?)
                    .ok()
                    .filter(|kept| kept.format_version == FORMAT);
                kept.ok_or_else(|| {
                    at(path)(std::io::Error::other(
                        "it is damaged, or a newer muster wrote it",
                    ))
                })
            }
        }
    }

    /// Adds objects, in place of any earlier copies of them.
    pub fn add(&mut self, objects: Vec<Value>) {
        let all = std::mem::take(&mut self.objects)
            .into_iter()
            .chain(objects)
            .filter(|object| object["kind"] != "Node");
        self.objects = all
            .map(|object| (ObjectId::of(&object).key(), object))
            .collect::<BTreeMap<_, Value>>()
            .into_values()
            .collect();
    }

    pub fn write(&self, path: &Path) -> Result<(), LocalError> {
        let directory = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(directory).map_err(at(directory))?;
        file.write_all(json!(self).to_string().as_bytes())
            .and_then(|()| file.as_file().sync_all())
            .map_err(at(path))?;
        file.persist(path)
            .map(drop)
            .map_err(|error| at(path)(error.error))
    }
}

pub(super) fn authority_files(kept: &Keepsakes, site: &Site) -> Vec<File> {
    let file = |(name, text): (&String, &String)| {
        File::text(
            Kind::Upkeep,
            &format!("{}/pki/{name}", site.data_dir),
            if name.ends_with(".key") { 0o640 } else { 0o644 },
            text.as_str(),
        )
    };
    kept.authority
        .iter()
        .filter(|(name, _)| AUTHORITY_FILES.contains(&name.as_str()))
        .map(file)
        .collect()
}

fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
}

pub(super) struct Restorer<'a> {
    fleet: &'a Fleet,
    objects: &'a Objects<'a>,
    waiting: Vec<&'a Value>,
    /// New UIDs by old.
    uids: BTreeMap<&'a str, String>,
}

impl<'a> Restorer<'a> {
    pub fn new(fleet: &'a Fleet, objects: &'a Objects<'a>, kept: Option<&'a Keepsakes>) -> Self {
        let mut waiting: Vec<&Value> = kept.iter().flat_map(|kept| &kept.objects).collect();
        waiting.sort_by_key(|object| ObjectId::of(object).rank());
        Self {
            fleet,
            objects,
            waiting,
            uids: BTreeMap::new(),
        }
    }

    pub fn remaining(&self) -> usize {
        self.waiting.len()
    }

    /// The object without what belonged to the old cluster. An owner that is gone would have it collected.
    fn portable(&self, object: &Value) -> Value {
        let relinked = owners(object).filter_map(|owner| {
            let mut owner = owner.clone();
            owner["uid"] = self.uids.get(owner["uid"].as_str()?)?.as_str().into();
            Some(owner)
        });
        let mut copy = object.clone();
        let stale = json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null});
        merge(&mut copy, &json!({"status": null, "metadata": stale}));
        // A volume's claim gets a new UID, and the old one would keep the two apart.
        copy.pointer_mut("/spec/claimRef")
            .into_iter()
            .for_each(|claim| merge(claim, &stale));
        copy["metadata"]["ownerReferences"] = relinked.collect();
        copy
    }

    /// Owners go before their children. Without `insist`, kinds that the API lacks as yet are left for later.
    pub async fn put_back(&mut self, insist: bool) -> Result<(), Fault> {
        let mut later: Vec<&Value> = Vec::new();
        while !self.waiting.is_empty() {
            let is_free = |object: &&Value| {
                !owners(object)
                    .any(|owner| self.waiting.iter().any(|other| owner["uid"] == uid(other)))
            };
            let object = self
                .waiting
                .remove(self.waiting.iter().position(is_free).unwrap_or(0));
            let id = ObjectId::of(object);
            if !insist && self.objects.locate(&id).await?.is_none() {
                later.push(object);
                continue;
            }
            if !id.namespace.is_empty()
                && self
                    .fleet
                    .api
                    .get::<Value>(&format!("/api/v1/namespaces/{}", id.namespace))
                    .await?
                    .is_none()
            {
                manifests::apply(
                    self.fleet,
                    self.objects,
                    &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": id.namespace}}),
                )
                .await?;
            }
            let (_, restored) =
                manifests::apply(self.fleet, self.objects, &self.portable(object)).await?;
            self.uids.insert(uid(object), uid(&restored).to_owned());
            self.fleet.note(None, format!("put back {id}"));
        }
        self.waiting = later;
        Ok(())
    }
}
