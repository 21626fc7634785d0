//! k0s.yaml may be spread over `spec.k0s.config` and `ClusterConfig` documents, each merged over
//! those before it. An edit is made to what they add up to, and lands where it wins.

use serde_json::{Value, json};

use crate::config::K0S_YAML;
use crate::k0s::config::{merge, set_below as set};

fn get<'a>(root: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(root, |value, key| &value[key])
}

fn remove(root: &mut Value, path: &[&str]) {
    match (path, root) {
        ([last], Value::Object(map)) => drop(map.remove(*last)),
        ([first, rest @ ..], Value::Object(map)) if map.contains_key(*first) => {
            remove(&mut map[*first], rest)
        }
        _ => {}
    }
}

/// Whether a layer hides what the earlier ones have at `path`.
fn decides(layer: &Value, path: &[&str]) -> bool {
    match (path, layer) {
        ([first, rest @ ..], Value::Object(map)) => {
            map.get(*first).is_some_and(|value| decides(value, rest))
        }
        _ => true,
    }
}

/// Makes the layers, which add up to `old` at `path`, add up to `new`.
fn distribute(layers: &mut [Value], path: &[&str], old: &Value, new: &Value) {
    if old == new {
        return;
    }
    if let (Value::Object(old_keys), Value::Object(new_keys)) = (old, new) {
        let added = new_keys.keys().filter(|key| !old_keys.contains_key(*key));
        for key in old_keys.keys().chain(added) {
            distribute(layers, &[path, &[key]].concat(), &old[key], &new[key]);
        }
    } else if new.is_null() {
        for layer in layers {
            remove(layer, path);
        }
    } else {
        // A key that no layer has goes beside its nearest relatives.
        let mut prefixes = (1..=path.len()).rev().map(|length| &path[..length]);
        let winner =
            prefixes.find_map(|prefix| layers.iter().rposition(|layer| decides(layer, prefix)));
        set(
            &mut layers[winner.unwrap_or(layers.len() - 1)],
            path,
            new.clone(),
        );
    }
}

/// `documents` are the cluster and then its `ClusterConfig` documents. `change` edits a cluster
/// that has all of k0s.yaml in `spec.k0s.config`.
pub fn edit<E>(
    documents: &mut [Value],
    change: impl FnOnce(&mut Value) -> Result<(), E>,
) -> Result<(), E> {
    let (cluster, configs) = documents.split_first_mut().expect("there is a cluster");
    if configs.is_empty() {
        return change(cluster);
    }
    let inline = get(cluster, &K0S_YAML).clone();
    let mut layers = vec![if inline.is_object() {
        inline.clone()
    } else {
        json!({})
    }];
    layers.extend_from_slice(configs);
    let mut old = json!({});
    for layer in &layers {
        merge(&mut old, layer);
    }

    let mut whole = cluster.clone();
    set(&mut whole, &K0S_YAML, old.clone());
    change(&mut whole)?;
    let first = layers[0].clone();
    distribute(
        &mut layers,
        &["spec"],
        &old["spec"],
        &get(&whole, &K0S_YAML)["spec"],
    );

    if layers[0] != first {
        set(&mut whole, &K0S_YAML, layers[0].clone());
    } else if cluster.pointer("/spec/k0s/config").is_some() {
        set(&mut whole, &K0S_YAML, inline);
    } else {
        remove(&mut whole, &K0S_YAML);
        if whole["spec"]["k0s"] == json!({}) && cluster["spec"]["k0s"] != json!({}) {
            remove(&mut whole, &K0S_YAML[..2]);
        }
    }
    *cluster = whole;
    configs.clone_from_slice(&layers[1..]);
    Ok(())
}
