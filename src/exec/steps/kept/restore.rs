//! Puts kept objects into the new cluster. One that fails holds up no other, and fails the run at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{self, ApiError, Objects};
use crate::exec::context::{Context, StepError};
use crate::exec::steps::manifests::may_pass;
use crate::k8s::objects::{ObjectId, is_orphan, owners, uid};
use crate::k8s::portable::Portable;
use crate::observe::local;
use crate::retry::{self, Progress};

/// Why an object is not back.
struct RestoreError {
    why: String,
    may_pass: bool,
}

impl RestoreError {
    fn of(error: &ApiError, id: &ObjectId) -> Self {
        Self {
            why: error.to_string(),
            may_pass: may_pass(error, id) || error.is_server_error(),
        }
    }
}

/// The restoring steps of one phase.
pub struct Restorer<'a> {
    context: &'a Context,
    objects: Objects<'a>,
    restored: BTreeSet<ObjectId>,
    /// With why each is not back.
    failed: BTreeMap<ObjectId, String>,
    /// Restored objects that lack an owner which they had.
    unlinked: Vec<Value>,
}

fn has_owner_among(object: &Value, uids: &BTreeSet<&str>) -> bool {
    owners(object).any(|owner| uids.contains(owner["uid"].as_str().unwrap_or_default()))
}

/// Orders the objects, each after its owners. A controller would otherwise not know its children.
fn owners_first(objects: &[Value]) -> Vec<&Value> {
    let mut waiting: Vec<&Value> = objects.iter().collect();
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let uids: BTreeSet<&str> = waiting.iter().map(|object| uid(object)).collect();
        let (later, mut now): (Vec<&Value>, Vec<&Value>) = waiting
            .into_iter()
            .partition(|object| has_owner_among(object, &uids));
        waiting = later;
        if now.is_empty() {
            now = std::mem::take(&mut waiting);
        }
        ordered.append(&mut now);
    }
    ordered
}

impl<'a> Restorer<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            objects: Objects::new(&context.api),
            restored: BTreeSet::new(),
            failed: BTreeMap::new(),
            unlinked: Vec::new(),
        }
    }

    /// The references to those of its owners that exist. Any other would have the child collected.
    async fn live_owners(&self, saved: &Value) -> Result<Vec<Value>, ApiError> {
        let mut references = Vec::new();
        for reference in owners(saved) {
            if let Some(owner) = self
                .objects
                .get(&ObjectId::of_owner(saved, reference))
                .await?
            {
                let mut reference = reference.clone();
                reference["uid"] = uid(&owner).into();
                references.push(reference);
            }
        }
        Ok(references)
    }

    /// Creates a namespace that the rebuild file does not hold.
    async fn ensure_namespace(&self, name: &str) -> Result<(), ApiError> {
        let id = ObjectId::core("Namespace", "", name);
        if !name.is_empty()
            && let Some(location) = self.objects.locate(&id).await?
            && self.objects.get(&id).await?.is_none()
        {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            self.objects.create(&location.path, &namespace).await?;
        }
        Ok(())
    }

    async fn write(&self, path: &str, object: &Value, exists: bool) -> Result<Value, ApiError> {
        if exists {
            self.context.api.merge(path, object).await
        } else {
            self.objects.create(path, object).await
        }
    }

    async fn put(&mut self, path: &str, saved: &Value) -> Result<(), ApiError> {
        let api = &self.context.api;
        let exists = api.get::<Value>(path).await?.is_some();
        // It was kept only for another's sake, and the new cluster has its own.
        if exists && !is_orphan(saved) {
            return Ok(());
        }
        self.ensure_namespace(&ObjectId::of(saved).namespace)
            .await?;
        let references = self.live_owners(saved).await?;
        let Portable {
            mut object,
            fallback,
            status,
            finish,
        } = Portable::of(saved);
        object["metadata"]["ownerReferences"] = references.as_slice().into();
        match (self.write(path, &object, exists).await, fallback) {
            (Err(error), Some(mut fallback)) if error.is(422) => {
                fallback["metadata"] = object["metadata"].clone();
                self.write(path, &fallback, exists).await?
            }
            (written, _) => written?,
        };
        if let Some(status) = status {
            api::found(
                api.merge(&format!("{path}/status"), &json!({"status": status}))
                    .await,
            )?;
        }
        // A finished Job may be past its time to live, and gone at once.
        api::found(api.merge(path, &finish).await)?;
        if references.len() < owners(saved).count() {
            self.unlinked.push(saved.clone());
        }
        Ok(())
    }

    async fn attempt(&mut self, id: &ObjectId, saved: &Value) -> Result<(), RestoreError> {
        let failed = |error| RestoreError::of(&error, id);
        match self.objects.locate(id).await.map_err(failed)? {
            Some(location) => self.put(&location.path, saved).await.map_err(failed),
            None => Err(RestoreError {
                why: format!("the API has no kind {} in {}", id.kind, id.api_version),
                may_pass: true,
            }),
        }
    }

    /// Tries each object that is not back yet.
    async fn round(&mut self, objects: &[Value]) -> Result<Progress, StepError> {
        // A group that was down a moment ago may be up.
        self.objects = Objects::new(&self.context.api);
        let mut progress = Progress::Done;
        for saved in owners_first(objects) {
            let id = ObjectId::of(saved);
            if self.restored.contains(&id) {
                continue;
            }
            self.context.may_proceed().await?;
            match self.attempt(&id, saved).await {
                Ok(()) => {
                    self.context.note(None, format!("restored {id}"));
                    self.failed.remove(&id);
                    self.restored.insert(id);
                }
                Err(error) => {
                    if error.may_pass {
                        progress = Progress::Waiting(format!("{id}: {}", error.why));
                    }
                    self.failed.insert(id, error.why);
                }
            }
        }
        Ok(progress)
    }

    async fn rounds(&mut self, objects: &[Value], patience: Duration) -> Result<(), StepError> {
        if matches!(self.round(objects).await?, Progress::Done) || patience.is_zero() {
            return Ok(());
        }
        match retry::until(patience, async || self.round(objects).await, |_| {}).await {
            Err(StepError::GaveUp(_)) => Ok(()),
            other => other,
        }
    }

    /// Restores what it can within `patience`, and notes that in the rebuild's file.
    pub async fn restore(
        &mut self,
        file: &Path,
        objects: &[Value],
        patience: Duration,
    ) -> Result<(), StepError> {
        let before = self.restored.len();
        let result = self.rounds(objects, patience).await;
        if self.restored.len() > before
            && let Some(mut kept) = local::read_kept(file)?
        {
            kept.found_in(
                &self.objects.cluster_uid().await?,
                self.restored.iter().cloned(),
            );
            super::write(&kept, file)?;
        }
        result
    }

    /// Gives children the owners that the manifests have made since, and fails if an object is not back.
    pub async fn finish(&self, file: &Path) -> Result<(), StepError> {
        for saved in &self.unlinked {
            let references = self.live_owners(saved).await?;
            if let Some(location) = self.objects.locate(&ObjectId::of(saved)).await?
                && !references.is_empty()
            {
                let patch = json!({"metadata": {"ownerReferences": references}});
                api::found(self.context.api.merge(&location.path, &patch).await)?;
            }
        }
        if self.failed.is_empty() {
            return Ok(());
        }
        let problems = self.failed.iter().map(|(id, why)| format!("{id}: {why}"));
        Err(StepError::NotRestored {
            problems: problems.collect(),
            file: file.to_owned(),
        })
    }
}
