//! Applies and prunes objects, and keeps the inventory in step with that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{self, ApiError, Objects};
use crate::exec::context::{Context, StepError};
use crate::facts::objects::{Inventory, InventoryEntry, Provenance};
use crate::k8s::objects::{ObjectId, is_mismarked, is_orphan, owners, owns, uid};
use crate::k8s::ownership;
use crate::retry::{self, Progress};

/// An object as the API has it after an apply.
struct Applied {
    id: ObjectId,
    uid: String,
}

/// What became of an object that was to be pruned.
enum Pruned {
    Gone,
    /// Another object has taken its name since the plan.
    Replaced,
    /// It has got a keep mark since the plan, or what seems meant as one.
    Orphaned,
}

/// The manifest steps of one phase.
pub struct Applier<'a> {
    context: &'a Context,
    objects: Objects<'a>,
    inventory: Inventory,
}

/// A namespace or a webhook's server may be on its way, and a pod is forbidden until its new
/// namespace has a service account. A conflict is with someone's write a moment ago.
pub fn may_pass(error: &ApiError, id: &ObjectId) -> bool {
    error.is(404)
        || error.is(409)
        || matches!(error, ApiError::Webhook(_))
        || (error.is(403) && id.kind == "Pod")
}

impl<'a> Applier<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            objects: Objects::new(&context.api),
            inventory: Inventory::new(),
        }
    }

    async fn take_over_and_apply(&self, path: &str, manifest: &Value) -> Result<Value, ApiError> {
        let api = &self.context.api;
        if let Some(live) = api.get::<Value>(path).await?
            && let Some(managers) = ownership::takeover(&live, manifest)
        {
            let version = &live["metadata"]["resourceVersion"];
            let metadata = json!({"resourceVersion": version, "managedFields": managers});
            api.merge(path, &json!({"metadata": metadata})).await?;
        }
        self.objects
            .apply(path, &ownership::as_applied(manifest))
            .await
    }

    async fn try_apply(
        &self,
        object: &Value,
        applied: &mut Option<Applied>,
    ) -> Result<Progress, StepError> {
        self.context.may_proceed().await?;
        let id = ObjectId::of(object);
        let Some(location) = self.objects.locate(&id).await? else {
            return Ok(Progress::Waiting(format!(
                "{id}: the API has no kind {} in {}",
                id.kind, id.api_version
            )));
        };
        match self.take_over_and_apply(&location.path, object).await {
            Ok(live) => {
                *applied = Some(Applied {
                    id: location.id,
                    uid: uid(&live).to_owned(),
                });
                Ok(Progress::Done)
            }
            Err(error) if may_pass(&error, &id) => Ok(Progress::Waiting(format!("{id}: {error}"))),
            Err(source) => Err(StepError::Object {
                id: Box::new(id),
                source,
            }),
        }
    }

    /// Applies an object, waiting for its kind and its namespace to exist.
    async fn apply(&self, object: &Value, patience: Duration) -> Result<Applied, StepError> {
        let mut applied = None;
        retry::until(
            patience,
            async || self.try_apply(object, &mut applied).await,
            |_| {},
        )
        .await?;
        Ok(applied.expect("the wait ends only with an object"))
    }

    /// The inventory is read again here: a cluster that was restored a moment ago has one of its own.
    pub async fn track(
        &mut self,
        add: &[ObjectId],
        forget: &BTreeSet<ObjectId>,
    ) -> Result<(), StepError> {
        self.inventory = self.objects.inventory().await?.unwrap_or_default();
        self.inventory.retain(|id, _| !forget.contains(id));
        let listed: BTreeMap<_, Provenance> = self
            .inventory
            .iter()
            .map(|(id, listing)| (id.key(), listing.origin))
            .collect();
        for id in add {
            let settled = self
                .objects
                .locate(id)
                .await?
                .map_or_else(|| id.clone(), |location| location.id);
            let origin = match listed.get(&settled.key()) {
                Some(origin) => *origin,
                None if self.objects.get(&settled).await?.is_some() => Provenance::Adopted,
                None => Provenance::Created,
            };
            self.inventory.insert(
                settled,
                InventoryEntry {
                    uid: String::new(),
                    origin,
                },
            );
        }
        self.save_inventory().await
    }

    pub async fn apply_tracked(
        &mut self,
        manifest: &Value,
        patience: Duration,
    ) -> Result<(), StepError> {
        let Applied { id, uid } = self.apply(manifest, patience).await?;
        let keys = [ObjectId::of(manifest).key(), id.key()];
        let earlier = self.inventory.extract_if(.., |listed, _| {
            listed.name == id.name && keys.contains(&listed.key())
        });
        let origin = earlier
            .last()
            .map(|(_, listing)| listing.origin)
            .unwrap_or_default();
        self.context.note(None, format!("applied {id}"));
        self.inventory.insert(id, InventoryEntry { uid, origin });
        Ok(())
    }

    /// The garbage collector would delete an orphan along with its owner.
    async fn detach(&self, orphan: &mut Value, owner: &Value) -> Result<(), ApiError> {
        let others: Value = owners(orphan)
            .filter(|reference| reference["uid"] != uid(owner))
            .cloned()
            .collect();
        if let Some(location) = self.objects.locate(&ObjectId::of(orphan)).await? {
            let patch = json!({"metadata": {"ownerReferences": others}});
            api::found(self.context.api.merge(&location.path, &patch).await)?;
        }
        orphan["metadata"]["ownerReferences"] = others;
        Ok(())
    }

    async fn delete(
        &self,
        id: &ObjectId,
        planned_uid: &str,
        orphans: &mut [Value],
    ) -> Result<Pruned, ApiError> {
        let api = &self.context.api;
        let Some(location) = self.objects.locate(id).await? else {
            return Ok(Pruned::Gone);
        };
        let Some(live) = api.get::<Value>(&location.path).await? else {
            return Ok(Pruned::Gone);
        };
        if uid(&live) != planned_uid {
            return Ok(Pruned::Replaced);
        }
        if is_orphan(&live) || is_mismarked(&live) {
            return Ok(Pruned::Orphaned);
        }
        for orphan in orphans.iter_mut().filter(|orphan| owns(&live, orphan)) {
            self.detach(orphan, &live).await?;
        }
        api.delete(&location.path, Some(planned_uid)).await?;
        Ok(Pruned::Gone)
    }

    pub async fn prune(&mut self, objects: &[(ObjectId, String)]) -> Result<(), StepError> {
        // Listed again, as the plan may be as old as a whole rollout.
        let mut orphans = self.objects.marked().await?;
        for (id, planned_uid) in objects {
            self.context.may_proceed().await?;
            let pruned = self.delete(id, planned_uid, &mut orphans).await?;
            if !matches!(pruned, Pruned::Orphaned) {
                self.inventory.retain(|listed, _| listed.key() != id.key());
            }
            let note = match pruned {
                Pruned::Gone => format!("deleted {id}"),
                Pruned::Replaced => format!("kept {id}, which someone else has created anew"),
                Pruned::Orphaned => format!("kept {id}, which has since been marked to keep"),
            };
            self.context.note(None, note);
        }
        Ok(())
    }

    pub async fn save_inventory(&self) -> Result<(), StepError> {
        Ok(self.objects.store_inventory(&self.inventory).await?)
    }
}
