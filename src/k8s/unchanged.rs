//! Telling from an object alone that applying its manifest again would change nothing.
//!
//! That is so if muster manages exactly the fields that the manifest has, and each has the
//! manifest's value. Whatever the server rewrites, such as `cpu: 0.5` to `500m`, fails this test,
//! and is left to a dry run.

use serde_json::{Map, Value};

use super::ownership;

/// The members of a `fieldsV1` set, without the `.` that stands for their parent.
fn members(fields: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let all = fields.as_object().into_iter().flatten();
    all.filter(|(name, _)| *name != ".")
}

fn map_matches(desired: &Map<String, Value>, live: &Value, fields: &Value) -> bool {
    members(fields).count() == desired.len()
        && desired.iter().all(|(name, value)| {
            fields
                .get(format!("f:{name}"))
                .is_some_and(|below| matches(value, &live[name], below))
        })
}

/// Where `live` has the item that a member names, by its keys (`k:`) or by its value (`v:`).
fn position(member: &str, live: &[Value]) -> Option<usize> {
    let (form, text) = member.split_once(':')?;
    let named: Value = serde_json::from_str(text).ok()?;
    live.iter().position(|item| match (form, &named) {
        ("k", Value::Object(keys)) => keys.iter().all(|(name, value)| item[name] == *value),
        _ => *item == named,
    })
}

/// Others may have items of their own in the list. muster's have to be in the manifest's order.
fn list_matches(desired: &[Value], live: &[Value], fields: &Value) -> bool {
    let ours: Option<Vec<(usize, &Value)>> = members(fields)
        .map(|(member, below)| Some((position(member, live)?, below)))
        .collect();
    let Some(mut ours) = ours else { return false };
    ours.sort_by_key(|(at, _)| *at);
    ours.len() == desired.len()
        && (desired.iter().zip(ours)).all(|(item, (at, below))| matches(item, &live[at], below))
}

fn matches(desired: &Value, live: &Value, fields: &Value) -> bool {
    match (desired, live) {
        _ if members(fields).next().is_none() => desired == live,
        (Value::Object(desired), _) => map_matches(desired, live, fields),
        (Value::Array(desired), Value::Array(live)) => list_matches(desired, live, fields),
        _ => false,
    }
}

/// A manifest without what names its object, which has no manager.
fn managed_part(manifest: &Value) -> Map<String, Value> {
    let mut part = manifest.as_object().cloned().unwrap_or_default();
    part.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind"));
    if let Some(Value::Object(mut metadata)) = part.remove("metadata") {
        metadata
            .retain(|name, _| !matches!(name.as_str(), "name" | "namespace" | "creationTimestamp"));
        if !metadata.is_empty() {
            part.insert("metadata".to_owned(), metadata.into());
        }
    }
    part
}

/// `false` leaves it open whether the two differ.
pub fn is_certain(live: &Value, manifest: &Value) -> bool {
    let desired = managed_part(&ownership::as_applied(manifest));
    let is_same = match ownership::own_fields(live) {
        Some(ours) => {
            ours["apiVersion"] == manifest["apiVersion"]
                && map_matches(&desired, live, &ours["fieldsV1"])
        }
        // The server lists no manager that has no field, as with a bare Namespace.
        None => desired.is_empty(),
    };
    is_same && ownership::takeover(live, manifest).is_none()
}
