//! A file as k0sctl takes it: its groups written out on each host, and muster's own keys gone.
//! Comments and variables stay as they are written.

use serde_json::{Value, json};

use super::layout::{self, Placeholders};
use super::{FileError, PatchError, documents, rewrite};
use crate::config::diagnostic::{Diagnostics, Place};
use crate::config::groups;
use crate::config::tree::{Body, MapEntry, YamlNode};
use crate::k0s::config as k0s_config;

/// Below `spec`; `*` is each item of a list.
const OWN_KEYS: [&str; 17] = [
    "hosts.*.files.*.deleteStrategy",
    "hosts.*.downloadEnvironment",
    "hosts.*.hooks.restart",
    "hosts.*.k0sConfig",
    "hosts.*.maintenance",
    "options.airgap",
    "options.auditLog",
    "options.backups",
    "options.concurrency.workerDisruptionCount",
    "options.drain.full",
    "options.drain.jobTimeout",
    "options.drain.strategy",
    "options.encryptBackupsTo",
    "options.encryptSecrets",
    "options.registries",
    "options.rollout",
    "options.upgrade",
];

/// The files' texts, and the keys that k0sctl has no way to say.
pub struct Flat {
    pub texts: Vec<String>,
    pub left_out: Vec<&'static str>,
}

fn to_node(data: &Value) -> YamlNode {
    let place = Place::file("");
    let body = match data {
        Value::Array(items) => Body::List(items.iter().map(to_node).collect()),
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| MapEntry {
                key: key.clone(),
                place: place.clone(),
                value: to_node(value),
            });
            Body::Map(entries.collect())
        }
        scalar => match layout::bare_text(scalar) {
            Some(text) => Body::Scalar(Value::Bool(!is_false(text)), text.to_owned()),
            None => match scalar {
                Value::String(text) => Body::Text(text.as_str().into()),
                other => Body::Scalar(other.clone(), String::new()),
            },
        },
    };
    YamlNode { place, body }
}

fn is_false(text: &str) -> bool {
    crate::config::tree::value(text) == Some(Value::Bool(false))
}

fn to_data(node: &YamlNode) -> Value {
    match &node.body {
        Body::List(items) => items.iter().map(to_data).collect(),
        Body::Map(entries) => {
            let each = entries.iter();
            each.map(|entry| (entry.key.clone(), to_data(&entry.value)))
                .collect()
        }
        Body::Scalar(Value::Bool(_), text) => layout::bare(text),
        Body::Scalar(..) | Body::Text(_) => node.to_value(),
    }
}

/// Returns whether there was anything to take out.
fn take_out(data: &mut Value, path: &str) -> bool {
    match (path.split_once('.'), data) {
        (None, Value::Object(map)) => map.remove(path).is_some(),
        (Some((key, rest)), Value::Object(map)) => {
            map.get_mut(key).is_some_and(|value| take_out(value, rest))
        }
        (Some(("*", rest)), Value::Array(items)) => {
            let each = items.iter_mut().map(|item| take_out(item, rest));
            each.filter(|was_there| *was_there).count() > 0
        }
        _ => false,
    }
}

/// `settings` are those of k0s.yaml that stand for keys which are left out.
pub fn for_k0sctl(originals: &[&str], settings: Option<&Value>) -> Result<Flat, FileError> {
    let mut variables = Placeholders::default();
    let mut texts: Vec<String> = originals.iter().map(|text| variables.mask(text)).collect();
    let documents = documents(&texts)?;
    let cluster = documents.first().ok_or((0, PatchError::NoCluster))?;
    let mut data = to_data(&groups::flatten(
        &to_node(&cluster.data),
        &mut Diagnostics::default(),
    ));
    if let Value::Object(top) = &mut data {
        top.retain(|key, _| !key.starts_with('.') && !key.starts_with("x-"));
    }
    take_out(&mut data, "spec.groups");
    take_out(&mut data, "spec.hosts.*.groups");
    let mut left_out = OWN_KEYS.to_vec();
    left_out.retain(|path| take_out(&mut data["spec"], path));
    if let Some(settings) = settings {
        k0s_config::merge(&mut data["spec"], &json!({"k0s": {"config": settings}}));
    }
    rewrite(&mut texts[cluster.file], cluster.position, &data)
        .map_err(|error| (cluster.file, error))?;
    Ok(Flat {
        texts: texts.iter().map(|text| variables.unmask(text)).collect(),
        left_out,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_the_manual_marks_as_ours_is_left_out() {
        let rows = include_str!("../../../docs/config.md").lines();
        let marked = rows.filter_map(|row| row.strip_prefix("| `")?.split_once("`† |"));
        let keys = Vec::from_iter(marked.filter_map(|(cell, _)| cell.rsplit('`').next()));
        assert!(keys.len() > 15, "{keys:?}");
        for key in keys.into_iter().filter(|key| *key != "groups") {
            let table = key.split('.').next().unwrap();
            let is_ours = |own: &&str| own.ends_with(key) || *own == format!("options.{table}");
            assert!(OWN_KEYS.iter().any(is_ours), "{key}");
        }
    }
}
