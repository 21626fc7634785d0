//! Which fields of an object are the file's. A server-side apply removes a field that has left the
//! manifest only if muster is its one manager, so muster takes over what the file set before.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::k0s::config::{items, merge};
use crate::k8s::objects::MANAGER;

/// The manifest with `stringData` as `data`. The API stores only the latter, and would not know
/// whose a key is.
pub fn as_applied(manifest: &Value) -> Value {
    let mut manifest = manifest.clone();
    let is_secret = manifest["apiVersion"] == "v1" && manifest["kind"] == "Secret";
    if is_secret && let Some(Value::Object(plain)) = manifest.get("stringData").cloned() {
        for (key, value) in plain {
            // The API refuses what is not a string, and says so.
            if let Some(text) = value.as_str() {
                let moved = json!({"data": {&key: BASE64_STANDARD.encode(text)}, "stringData": {&key: null}});
                merge(&mut manifest, &moved);
            }
        }
        if manifest["stringData"] == json!({}) {
            merge(&mut manifest, &json!({"stringData": null}));
        }
    }
    manifest
}

fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/metadata/managedFields").iter()
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

/// muster's entry in an object's `managedFields`.
pub fn own_fields(object: &Value) -> Option<&Value> {
    managers(object).find(|entry| is_ours(entry))
}

/// `kubectl apply`, which is also how k0sctl applies manifests.
fn is_kubectl(entry: &Value) -> bool {
    let is_apply = entry["manager"] == "kubectl-client-side-apply"
        || (entry["manager"] == "kubectl" && entry["operation"] == "Apply");
    is_apply && entry["subresource"].is_null()
}

/// Whether someone set the field at a path such as `/f:spec/f:nodeName`, and not the server.
pub fn was_set(object: &Value, field: &str) -> bool {
    managers(object).any(|entry| entry["fieldsV1"].pointer(field).is_some())
}

/// The fields of one set that another lacks. A map or an item that the other reaches into goes with
/// its last field.
fn without(fields: &Value, other: &Value) -> Value {
    let mut left = serde_json::Map::new();
    for (name, below) in fields.as_object().into_iter().flatten() {
        let rest = match other.get(name) {
            Some(shared) => Some(without(below, shared)).filter(|rest| !is_empty(rest)),
            None => Some(below.clone()),
        };
        left.extend(rest.map(|rest| (name.clone(), rest)));
    }
    left.into()
}

fn is_empty(fields: &Value) -> bool {
    fields
        .as_object()
        .is_none_or(|fields| fields.keys().all(|name| name == "."))
}

/// A Secret or a ConfigMap that the file only names, for someone else to fill in.
fn is_stub(manifest: &Value) -> bool {
    let is_empty = |key: &&str| manifest[key].as_object().is_none_or(|map| map.is_empty());
    matches!(manifest["kind"].as_str(), Some("Secret" | "ConfigMap"))
        && ["data", "stringData", "binaryData"].iter().all(is_empty)
}

/// muster's entry, with all that it is to manage.
fn own_entry(live: &Value, manifest: &Value) -> Option<Value> {
    if let Some(ours) = own_fields(live) {
        let mut ours = ours.clone();
        // A Secret that was applied with `stringData` has its keys listed under that.
        let plain = ours["fieldsV1"]["f:stringData"].clone();
        if plain.is_object() && live["kind"] == "Secret" {
            merge(
                &mut ours["fieldsV1"],
                &json!({"f:data": plain, "f:stringData": null}),
            );
        }
        return Some(ours);
    }
    if is_stub(manifest) {
        return None;
    }
    let mut theirs = managers(live).filter(|entry| is_kubectl(entry));
    let mut ours = theirs.next()?.clone();
    for entry in theirs {
        merge(&mut ours["fieldsV1"], &entry["fieldsV1"]);
    }
    merge(
        &mut ours,
        &json!({"manager": MANAGER, "operation": "Apply"}),
    );
    Some(ours)
}

/// The `managedFields` that an object needs before it is applied; `None` if it has them.
///
/// The first time, muster takes the place of `kubectl apply`. From then on it takes only what the
/// two share: whatever else kubectl has set since is someone's own addition.
pub fn takeover(live: &Value, manifest: &Value) -> Option<Value> {
    let ours = own_entry(live, manifest)?;
    let mut entries = Vec::new();
    for entry in managers(live) {
        if is_ours(entry) {
            entries.push(ours.clone());
        } else if is_kubectl(entry) {
            let mut entry = entry.clone();
            entry["fieldsV1"] = without(&entry["fieldsV1"], &ours["fieldsV1"]);
            entries.extend((!is_empty(&entry["fieldsV1"])).then_some(entry));
        } else {
            entries.push(entry.clone());
        }
    }
    if !entries.contains(&ours) {
        entries.push(ours);
    }
    let entries = Value::from(entries);
    (entries != live["metadata"]["managedFields"]).then_some(entries)
}

/// Whether an apply would remove fields after a takeover. `applied`, its dry run, comes before one.
pub fn drops_fields(live: &Value, manifest: &Value, applied: &Value) -> bool {
    let (Some(before), Some(after)) = (own_entry(live, manifest), own_entry(applied, manifest))
    else {
        return false;
    };
    takeover(live, manifest).is_some()
        && !is_empty(&without(&before["fieldsV1"], &after["fieldsV1"]))
}
