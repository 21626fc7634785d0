//! How the manifests in the file compare with the cluster's objects.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::kube::objects::{self, Inventory, ObjectId, Objects};
use crate::kube::{Api, ApiError};

#[derive(Clone)]
pub enum Standing {
    Absent,
    Same,
    Differs,
    /// The server would refuse the manifest, and says this.
    Rejected(String),
}

#[derive(Clone, Default)]
pub struct ObjectFacts {
    /// One for each manifest, in the file's order.
    pub wanted: Vec<(ObjectId, Standing)>,
    pub inventory: Inventory,
    /// Objects that muster applied, that still exist, and that have left the file.
    pub abandoned: Vec<Value>,
    /// Every object annotated to be kept; looked for only when something is abandoned.
    pub orphans: Vec<Value>,
}

fn content(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| {
            !matches!(
                key.as_str(),
                "managedFields" | "resourceVersion" | "generation"
            )
        });
    }
    object.as_object_mut().map(|object| object.remove("status"));
    object
}

async fn standing(
    objects: &Objects<'_>,
    manifest: &Value,
) -> Result<(ObjectId, Standing), ApiError> {
    let named = ObjectId::of(manifest);
    let Some((id, path)) = objects.locate(&named).await? else {
        return Ok((named, Standing::Absent));
    };
    let Some(live) = objects.api.get::<Value>(&path).await? else {
        return Ok((id, Standing::Absent));
    };
    match objects.preview(&path, manifest).await {
        Ok(applied) if content(applied.clone()) == content(live) => Ok((id, Standing::Same)),
        Ok(_) => Ok((id, Standing::Differs)),
        Err(ApiError::Refused { message, .. }) => Ok((id, Standing::Rejected(message))),
        Err(error) => Err(error),
    }
}

pub async fn observe(api: &Api, manifests: &[Value]) -> Result<ObjectFacts, ApiError> {
    let objects = Objects::new(api);
    let standings = stream::iter(manifests)
        .map(|manifest| standing(&objects, manifest))
        .buffered(4)
        .try_collect();
    let (wanted, inventory): (Vec<(ObjectId, Standing)>, Inventory) =
        tokio::try_join!(standings, objects.inventory())?;
    let in_file: BTreeSet<_> = wanted.iter().map(|(id, _)| id.key()).collect();
    let mut abandoned = Vec::new();
    for (id, uid) in inventory
        .iter()
        .filter(|(id, _)| !in_file.contains(&id.key()))
    {
        if let Some((_, path)) = objects.locate(id).await? {
            // Another UID means that someone else has made an object of that name since.
            let ours = |live: &Value| {
                (uid.is_empty() || objects::uid(live) == uid)
                    && live["metadata"]["deletionTimestamp"].is_null()
            };
            abandoned.extend(api.get::<Value>(&path).await?.filter(ours));
        }
    }
    let orphans = if abandoned.is_empty() {
        Vec::new()
    } else {
        objects.orphans().await?
    };
    Ok(ObjectFacts {
        wanted,
        inventory,
        abandoned,
        orphans,
    })
}
