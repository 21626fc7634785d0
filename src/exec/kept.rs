//! Saves what a rebuild keeps of the old cluster, and restores it in the new one.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Context;
use super::error::StepError;
use super::manifests::Applier;
use crate::facts::kept::{CA_FILES, KeptObjects};
use crate::facts::objects::{ObjectId, owners, owns, uid};
use crate::host::{Op, answer};
use crate::k0s::config::merge;
use crate::kube::Objects;
use crate::observe::local::{self, LocalError, at};
use crate::plan::SaveKept;
use crate::text::count;

fn write(kept: &KeptObjects, path: &Path) -> Result<(), LocalError> {
    let directory = path.parent().unwrap_or(Path::new("."));
    local::make_private_directory(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory).map_err(at(directory))?;
    file.write_all(json!(kept).to_string().as_bytes())
        .map_err(at(path))?;
    file.as_file().sync_all().map_err(at(path))?;
    file.persist(path).map_err(|error| at(path)(error.error))?;
    Ok(())
}

/// Adds to what an interrupted rebuild has saved.
pub async fn save(context: &Context, save: &SaveKept) -> Result<(), StepError> {
    let mut kept = local::read_kept(&save.file)?.unwrap_or_default();
    if save.objects {
        kept.add(Objects::new(&context.api).orphans().await?);
    }
    if let Some((host, data_dir)) = &save.ca {
        let paths = CA_FILES.map(|name| format!("{data_dir}/pki/{name}"));
        let texts = answer::texts(&context.run(*host, Op::Read(paths.to_vec())).await?);
        kept.ca = CA_FILES
            .into_iter()
            .zip(texts)
            .map(|(name, (_, text))| (name.to_owned(), text))
            .collect();
    }
    write(&kept, &save.file)?;
    let number = count(kept.objects.len(), "object");
    context.note(
        None,
        format!("{number} annotated orphan saved to {}", save.file.display()),
    );
    Ok(())
}

/// Takes the first object that has no owner among the others.
fn take_next(waiting: &mut Vec<Value>) -> Option<Value> {
    if waiting.is_empty() {
        return None;
    }
    let free = waiting
        .iter()
        .position(|object| !waiting.iter().any(|other| owns(other, object)));
    Some(waiting.remove(free.unwrap_or(0)))
}

/// Restores kept objects, owners before their children.
#[derive(Default)]
pub struct Restorer {
    /// Objects whose kinds the API lacked.
    set_aside: Vec<Value>,
    /// New UIDs by old.
    uids: BTreeMap<String, String>,
}

impl Restorer {
    /// `None` for an owner that is gone, which would have its child collected.
    fn relinked(&self, owner: &Value) -> Option<Value> {
        let mut owner = owner.clone();
        owner["uid"] = self.uids.get(owner["uid"].as_str()?)?.as_str().into();
        Some(owner)
    }

    /// The object without what belonged to the old cluster.
    fn portable(&self, object: &Value) -> Value {
        let stale = json!({
            "uid": null,
            "resourceVersion": null,
            "generation": null,
            "creationTimestamp": null,
            "managedFields": null,
        });
        let mut copy = object.clone();
        merge(&mut copy, &json!({"status": null, "metadata": stale}));
        // A volume's claim gets a new UID, and the old one would keep the two apart.
        if let Some(claim) = copy.pointer_mut("/spec/claimRef") {
            merge(claim, &stale);
        }
        copy["metadata"]["ownerReferences"] = owners(object)
            .filter_map(|owner| self.relinked(owner))
            .collect();
        copy
    }

    async fn restore(
        &mut self,
        applier: &Applier<'_>,
        object: &Value,
        patience: Duration,
    ) -> Result<(), StepError> {
        let id = ObjectId::of(object);
        if !id.namespace.is_empty() && !applier.objects.has_namespace(&id.namespace).await? {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": id.namespace}});
            applier.apply(&namespace, patience).await?;
        }
        let restored = applier.apply(&self.portable(object), patience).await?;
        self.uids.insert(uid(object).to_owned(), restored.uid);
        applier.context.note(None, format!("restored {id}"));
        Ok(())
    }

    pub async fn restore_served(
        &mut self,
        applier: &Applier<'_>,
        objects: &[Value],
        patience: Duration,
    ) -> Result<(), StepError> {
        let mut waiting = objects.to_vec();
        while let Some(object) = take_next(&mut waiting) {
            if applier
                .objects
                .locate(&ObjectId::of(&object))
                .await?
                .is_some()
            {
                self.restore(applier, &object, patience).await?;
            } else {
                self.set_aside.push(object);
            }
        }
        Ok(())
    }

    pub async fn restore_rest(
        &mut self,
        applier: &Applier<'_>,
        patience: Duration,
    ) -> Result<(), StepError> {
        while let Some(object) = take_next(&mut self.set_aside) {
            self.restore(applier, &object, patience).await?;
        }
        Ok(())
    }
}
