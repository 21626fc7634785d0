//! What muster lays over the dynamic configuration, and its record of which settings were the file's.
//!
//! The record is an annotation on the ClusterConfig. It tells a setting that has left the file from
//! one that `config edit` has made, for as long as that setting is there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::k0s::dynamic_config::{self, NAMED_LISTS};

const ANNOTATION: &str = "muster/settings";
const FORMAT: u32 = 1;

/// The keys that lead to a setting. A profile, a chart or a repository is known by its name.
pub type Path = Vec<String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedPaths {
    format_version: u32,
    paths: BTreeSet<Path>,
}

fn is_named_list(path: &[String]) -> bool {
    NAMED_LISTS.contains(&path.join(".").as_str())
}

fn collect(value: &Value, path: &mut Path, all: &mut BTreeSet<Path>) {
    let children: Vec<(&str, &Value)> = match value {
        Value::Null => return,
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.as_str(), value))
            .collect(),
        Value::Array(entries) if is_named_list(path) => entries
            .iter()
            .filter_map(|entry| Some((entry["name"].as_str()?, entry)))
            .collect(),
        _ => return all.extend([path.clone()]),
    };
    for (key, child) in children {
        path.push(key.to_owned());
        collect(child, path, all);
        path.pop();
    }
}

/// The path of every setting.
pub fn paths(config: &Value) -> BTreeSet<Path> {
    let mut all = BTreeSet::new();
    collect(&config["spec"], &mut vec!["spec".to_owned()], &mut all);
    all
}

/// The settings that a configuration is on record to have got from the file.
pub fn recorded(live: &Value) -> BTreeSet<Path> {
    let text = live["metadata"]["annotations"][ANNOTATION]
        .as_str()
        .unwrap_or_default();
    let record = serde_json::from_str::<RecordedPaths>(text).ok();
    record.map(|record| record.paths).unwrap_or_default()
}

/// Removes what `rest` leads to. An entry of a list goes with its name, and an image with either half.
fn remove(value: &mut Value, rest: &[String]) {
    match (value, rest) {
        (Value::Array(entries), [name, key]) if key == "name" => {
            entries.retain(|entry| entry["name"] != **name)
        }
        (Value::Array(entries), [name, rest @ ..]) => {
            for entry in entries.iter_mut().filter(|entry| entry["name"] == **name) {
                remove(entry, rest);
            }
        }
        (Value::Object(map), [key]) => drop(map.remove(key)),
        (Value::Object(map), [key, rest @ ..]) => {
            let Some(inner) = map.get_mut(key) else {
                return;
            };
            let is_image = inner["image"].is_string() && inner["version"].is_string();
            remove(inner, rest);
            if *inner == json!({}) || (is_image && rest.len() == 1) {
                map.remove(key);
            }
        }
        _ => {}
    }
}

/// One edit of the dynamic configuration.
#[derive(Clone, Default)]
pub struct Overlay {
    /// The file's cluster-wide settings.
    pub settings: Value,
    /// The settings that the file gave and no longer gives.
    pub abandoned: BTreeSet<Path>,
    /// Whether those are removed, or else stay on record.
    pub prunes: bool,
}

impl Overlay {
    pub fn applied_to(&self, live: &Value) -> Value {
        let mut config = live.clone();
        if self.prunes {
            for path in &self.abandoned {
                remove(&mut config["spec"], &path[1..]);
            }
        }
        dynamic_config::overlaid(&config, &self.settings)
    }

    /// Lays the settings over `live`, and brings its record of them up to date.
    pub fn recorded_in(&self, live: &Value) -> Value {
        let mut record = RecordedPaths {
            format_version: FORMAT,
            paths: paths(&self.settings),
        };
        if !self.prunes {
            record.paths.extend(self.abandoned.iter().cloned());
        }
        let mut config = self.applied_to(live);
        config["metadata"]["annotations"][ANNOTATION] = json!(record).to_string().into();
        config
    }
}
