//! How the manifests in the file compare with the cluster's objects.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::answers::{known, refused};
use crate::api::{Api, ApiError, Location, Objects};
use crate::facts::Known;
use crate::facts::objects::{Comparison, ObjectFacts};
use crate::k8s::objects::{ObjectId, uid};
use crate::k8s::{ownership, unchanged};

const REQUESTS_AT_ONCE: usize = 4;
/// Fewer objects of a kind than this are read one by one.
const WORTH_A_LIST: usize = 4;
/// A list is cut off at this many objects for each that the file has, as a cluster may hold a
/// hundred thousand others. The rest are read one by one.
const LISTED_FOR_EACH: usize = 4;

/// A manifest's object as the API would name it, and where; `Absent` while its kind is not served.
type Located = (ObjectId, Known<Location>);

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
    if unchanged::is_certain(&live, manifest) {
        return Known::Is(Comparison::Same);
    }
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

async fn locate(objects: &Objects<'_>, manifest: &Value) -> Located {
    let named = ObjectId::of(manifest);
    match objects.locate(&named).await {
        Ok(Some(location)) => (location.id.clone(), Known::Is(location)),
        unplaced => (named, known(unplaced)),
    }
}

/// A list that fails only leaves its objects to be read one by one.
async fn list_kind(objects: &Objects<'_>, locations: Vec<&Location>) -> Vec<Value> {
    let first = locations[0];
    let path = if (locations.iter()).all(|location| location.collection == first.collection) {
        &first.collection
    } else {
        &first.kind
    };
    let listing = objects.first_of(path, &first.id, locations.len() * LISTED_FOR_EACH);
    listing.await.unwrap_or_default()
}

/// What one list call for each kind finds.
async fn list(objects: &Objects<'_>, located: &[Located]) -> BTreeMap<ObjectId, Value> {
    let mut kinds: BTreeMap<&str, Vec<&Location>> = BTreeMap::new();
    for location in located.iter().filter_map(|(_, location)| location.value()) {
        kinds.entry(&location.kind).or_default().push(location);
    }
    kinds.retain(|_, locations| locations.len() >= WORTH_A_LIST);
    let lists = stream::iter(kinds.into_values()).map(|locations| list_kind(objects, locations));
    let found = lists.buffer_unordered(REQUESTS_AT_ONCE).concat().await;
    found
        .into_iter()
        .map(|object| (ObjectId::of(&object), object))
        .collect()
}

async fn compare(
    objects: &Objects<'_>,
    listed: &BTreeMap<ObjectId, Value>,
    manifest: &Value,
    (id, location): Located,
) -> (ObjectId, Known<Comparison>) {
    let comparison = match (location, listed.get(&id)) {
        (Known::Absent, _) => Known::Absent,
        (Known::Unknown(cause), _) => Known::Unknown(cause),
        (_, Some(live)) if unchanged::is_certain(live, manifest) => Known::Is(Comparison::Same),
        (Known::Is(location), _) => compare_at(objects, &location.path, manifest).await,
    };
    (id, comparison)
}

async fn compare_all(
    objects: &Objects<'_>,
    manifests: &[Value],
) -> Vec<(ObjectId, Known<Comparison>)> {
    let locations = stream::iter(manifests).then(|manifest| locate(objects, manifest));
    let located: Vec<Located> = locations.collect().await;
    let listed = list(objects, &located).await;
    stream::iter(manifests.iter().zip(located))
        .map(|(manifest, located)| compare(objects, &listed, manifest, located))
        .buffered(REQUESTS_AT_ONCE)
        .collect()
        .await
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
    let (manifests, inventory) =
        tokio::join!(compare_all(&objects, manifests), objects.inventory());
    let inventory = known(inventory);
    let in_file: BTreeSet<_> = manifests.iter().map(|(id, _)| id.key()).collect();
    let mut abandoned = Vec::new();
    for (id, listing) in inventory.value().into_iter().flatten() {
        if !in_file.contains(&id.key()) {
            abandoned.push((
                id.clone(),
                known(listed_object(&objects, id, &listing.uid).await),
            ));
        }
    }

    ObjectFacts {
        manifests,
        inventory,
        abandoned,
        orphans: Known::default(),
        kept: Known::default(),
    }
}
