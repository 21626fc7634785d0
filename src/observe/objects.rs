//! How the manifests in the file compare with the cluster's objects.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{known, refused};
use crate::facts::Known;
use crate::facts::objects::{Comparison, ObjectFacts, ObjectId, uid};
use crate::kube::{Api, ApiError, Objects};
use crate::plan::ownership;

/// An object without what the server changes by itself.
fn content(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| {
            !matches!(
                key.as_str(),
                "managedFields" | "resourceVersion" | "generation"
            )
        });
    }
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    object
}

async fn compare_at(objects: &Objects<'_>, path: &str, manifest: &Value) -> Known<Comparison> {
    let live = match objects.api.get::<Value>(path).await {
        Ok(Some(live)) => live,
        Ok(None) => return Known::Absent,
        Err(error) => return Known::Unknown(error.cause()),
    };
    match objects
        .preview(path, &ownership::as_applied(manifest))
        .await
    {
        Ok(applied) if ownership::drops_fields(&live, manifest, &applied) => {
            Known::Is(Comparison::Differs)
        }
        Ok(applied) if content(&applied) == content(&live) => Known::Is(Comparison::Same),
        Ok(_) => Known::Is(Comparison::Differs),
        // The dry run still has the fields that a takeover would remove, which may rule the new ones out.
        Err(error) if error.is(422) && ownership::takeover(&live, manifest).is_some() => {
            Known::Is(Comparison::Differs)
        }
        Err(error) => refused(error),
    }
}

async fn compare(objects: &Objects<'_>, manifest: &Value) -> (ObjectId, Known<Comparison>) {
    let named = ObjectId::of(manifest);
    match objects.locate(&named).await {
        Ok(Some(location)) => (
            location.id,
            compare_at(objects, &location.path, manifest).await,
        ),
        Ok(None) => (named, Known::Absent),
        Err(error) => (named, Known::Unknown(error.cause())),
    }
}

/// The object that an entry of the inventory stands for, if it still exists.
async fn listed_object(
    objects: &Objects<'_>,
    id: &ObjectId,
    listed_uid: &str,
) -> Result<Option<Value>, ApiError> {
    let Some(live) = objects.get(id).await? else {
        return Ok(None);
    };
    // Another UID means that someone else has made an object of that name since.
    let is_ours = listed_uid.is_empty() || uid(&live) == listed_uid;
    Ok((is_ours && live["metadata"]["deletionTimestamp"].is_null()).then_some(live))
}

pub(super) async fn observe(api: &Api, manifests: &[Value]) -> ObjectFacts {
    let objects = Objects::new(api);
    let comparisons = stream::iter(manifests)
        .map(|manifest| compare(&objects, manifest))
        .buffered(4);
    let (manifests, inventory) = tokio::join!(comparisons.collect::<Vec<_>>(), objects.inventory());
    let inventory = known(inventory);
    let in_file: BTreeSet<_> = manifests.iter().map(|(id, _)| id.key()).collect();
    let mut abandoned = Vec::new();
    for (id, listed_uid) in inventory.value().into_iter().flatten() {
        if !in_file.contains(&id.key()) {
            abandoned.push((
                id.clone(),
                known(listed_object(&objects, id, listed_uid).await),
            ));
        }
    }
    let mut orphans = Known::default();
    if abandoned.iter().any(|(_, live)| live.value().is_some()) {
        orphans = known(objects.orphans().await.map(Some));
    }
    ObjectFacts {
        manifests,
        inventory,
        abandoned,
        orphans,
        kept: Known::default(),
    }
}
