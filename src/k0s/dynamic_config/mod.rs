//! A dynamic configuration: which settings live in the API, and how the file's are laid over them.

pub mod overlay;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::effects::is_under;
use super::{Version, config, schema};

/// Each controller reads these from its k0s.yaml, and the API has none of them.
const IN_THE_FILE: [&str; 7] = [
    "spec.api",
    "spec.installConfig",
    "spec.network.clusterDomain",
    "spec.network.controlPlaneLoadBalancing",
    "spec.network.primaryAddressFamily",
    "spec.network.serviceCIDR",
    "spec.storage",
];

/// The API server and konnectivity's server read these from the file, and the rest from the API.
pub const IN_BOTH: [&str; 3] = [
    "spec.featureGates",
    "spec.konnectivity",
    "spec.network.dualStack",
];

/// The lists whose entries are told apart by their `name`.
pub(super) const NAMED_LISTS: [&str; 3] = [
    "spec.extensions.helm.charts",
    "spec.extensions.helm.repositories",
    "spec.workerProfiles",
];

pub fn stays_in_the_file(path: &str) -> bool {
    IN_THE_FILE.iter().any(|key| is_under(path, key))
}

pub fn is_in_both(path: &str) -> bool {
    IN_BOTH.iter().any(|key| is_under(path, key))
}

/// Whether a controller has to restart to get the setting at `path`.
pub fn is_read_at_start(path: &str) -> bool {
    stays_in_the_file(path) || is_in_both(path) || path.starts_with("spec.api.sans ")
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

/// The part of a k0s.yaml that the API of `version` takes.
pub fn cluster_wide(config: &Value, version: Option<&Version>) -> Value {
    let mut part = json!({"spec": schema::known_part(config, version)["spec"]});
    for path in IN_THE_FILE {
        let (section, key) = path.rsplit_once('.').unwrap_or_default();
        if let Some(Value::Object(map)) = part.pointer_mut(&pointer(section)) {
            map.remove(key);
        }
    }
    part
}

/// Whether the API means `value` where it has nothing at `path`.
fn goes_without_saying(path: &str, value: &Value) -> bool {
    let is_kept_as_written = [".values.", ".extraArgs.", ".envVars."]
        .iter()
        .any(|key| path.contains(key));
    match path {
        "spec.konnectivity.adminPort" => value == 8133,
        "spec.konnectivity.agentPort" => value == 8132,
        "spec.images.default_pull_policy" => value == "IfNotPresent",
        "spec.network.kuberouter.autoMTU" | "spec.extensions.helm.charts.forceUpgrade" => {
            value == true
        }
        // Its default depends on the version.
        "spec.telemetry.enabled" => false,
        _ if is_kept_as_written => false,
        _ => [json!(false), json!(0), json!(""), json!([])].contains(value),
    }
}

/// The API spells a duration in Go's way.
fn is_same(path: &str, live: &Value, value: &Value) -> bool {
    let duration = |value: &Value| humantime::parse_duration(value.as_str()?).ok();
    match live {
        Value::Null => value.is_null() || goes_without_saying(path, value),
        _ => live == value || (duration(live).is_some() && duration(live) == duration(value)),
    }
}

/// The API takes an image only with both its name and its version.
fn is_half_an_image(path: &str, map: &Map<String, Value>) -> bool {
    path.starts_with("spec.images.") && map.contains_key("image") != map.contains_key("version")
}

fn lay_over(path: &str, live: &mut Value, value: &Value) {
    match value {
        Value::Object(map) if live.is_null() && is_half_an_image(path, map) => {}
        Value::Object(map) => {
            for (key, value) in map {
                let mut slot = live.get(key).cloned().unwrap_or_default();
                lay_over(&format!("{path}.{key}"), &mut slot, value);
                if !slot.is_null() {
                    if !live.is_object() {
                        *live = json!({});
                    }
                    live[key] = slot;
                }
            }
        }
        Value::Array(entries) if NAMED_LISTS.contains(&path) && !entries.is_empty() => {
            let mut list = live.as_array().cloned().unwrap_or_default();
            for entry in entries {
                match list.iter_mut().find(|old| old["name"] == entry["name"]) {
                    Some(old) => lay_over(path, old, entry),
                    None => list.push(entry.clone()),
                }
            }
            *live = list.into();
        }
        Value::Array(_) if NAMED_LISTS.contains(&path) => {}
        Value::Array(gates) if path == "spec.featureGates" && has_gates(live, gates) => {}
        Value::Null => {}
        _ if is_same(path, live, value) => {}
        _ => *live = value.clone(),
    }
}

/// The API fills in a gate's `components`, and leaves out an `enabled` that is false.
fn gate_meaning(gate: &Value) -> Value {
    const ALL: [&str; 5] = [
        "kube-apiserver",
        "kube-controller-manager",
        "kubelet",
        "kube-scheduler",
        "kube-proxy",
    ];
    let mut components = config::strings(gate, "/components");
    if components.is_empty() {
        components = ALL.to_vec();
    }
    components.sort_unstable();
    json!([gate["name"], gate["enabled"] == true, components])
}

fn has_gates(live: &Value, gates: &[Value]) -> bool {
    config::items(live, "")
        .iter()
        .map(gate_meaning)
        .eq(gates.iter().map(gate_meaning))
}

/// k0s leaves its default for telemetry out of the API. That is on up to v1.32.
pub fn with_telemetry_spelt_out(live: &Value, version: Option<&Version>) -> Value {
    const TELEMETRY: &str = "/spec/telemetry/enabled";
    let mut config = live.clone();
    if live.pointer(TELEMETRY).is_none() {
        let is_on = version.is_some_and(|version| !version.has(&[(33, 0)]));
        config::set(&mut config, TELEMETRY, is_on.into());
    }
    config
}

/// The API's configuration with the [`cluster_wide`] settings of the file. All else is left alone.
pub fn overlaid(live: &Value, settings: &Value) -> Value {
    let mut config = live.clone();
    lay_over("spec", &mut config["spec"], &settings["spec"]);
    config
}

/// The settings that the file gives, and that [`overlaid`] cannot put into the API.
pub fn left_out(live: &Value, settings: &Value) -> Vec<String> {
    let stored = config::settings(&overlaid(live, settings));
    let mut paths: Vec<String> = config::settings(settings).into_keys().collect();
    paths.retain(|path| path.ends_with(".image") || path.ends_with(".version"));
    paths.retain(|path| path.starts_with("spec.images.") && !stored.contains_key(path));
    paths
}

/// Every setting by its path, in which a profile, a chart or a repository has its name.
pub fn settings(config: &Value) -> BTreeMap<String, String> {
    let mut config = config.clone();
    for list in NAMED_LISTS {
        if let Some(entries @ Value::Array(_)) = config.pointer_mut(&pointer(list)) {
            let each = config::items(entries, "").iter();
            *entries = each
                .map(|entry| {
                    (
                        entry["name"].as_str().unwrap_or_default().to_owned(),
                        entry.clone(),
                    )
                })
                .collect();
        }
    }
    config::settings(&config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_laid_over_what_it_sets_and_no_more() {
        let live = json!({"spec": {
            "scheduler": {"extraArgs": {"v": "2"}},
            "featureGates": [{"name": "A", "components": ["kubelet"]}],
            "workerProfiles": [{"name": "by-hand"}, {"name": "big", "values": {"maxPods": 9, "podPidsLimit": 1}}],
            "extensions": {"helm": {"charts": [{"name": "c", "timeout": "10m0s"}]}},
        }});
        let same = json!({"spec": {
            "api": {"port": 7443},
            "network": {"serviceCIDR": "10.1.0.0/16", "podCIRD": "x", "kubeProxy": {"disabled": false}},
            "konnectivity": {"agentPort": 8132},
            "featureGates": [{"name": "A", "enabled": false, "components": ["kubelet"]}],
            "images": {"pause": {"version": "3"}},
            "workerProfiles": [],
            "extensions": {"helm": {"charts": [{"name": "c", "timeout": "10m", "order": 0}]}},
        }});
        let same = cluster_wide(&same, None);
        assert_eq!(overlaid(&live, &same), live);
        assert_eq!(left_out(&live, &same), ["spec.images.pause.version"]);

        let profiles = json!([{"name": "new"}, {"name": "big", "values": {"maxPods": 200, "failSwapOn": false}}]);
        let edited = overlaid(&live, &json!({"spec": {"workerProfiles": profiles}}));
        let big = json!({"name": "big", "values": {"maxPods": 200, "podPidsLimit": 1, "failSwapOn": false}});
        assert_eq!(
            edited["spec"]["workerProfiles"],
            json!([{"name": "by-hand"}, big, {"name": "new"}])
        );
        assert_eq!(edited["spec"]["scheduler"], live["spec"]["scheduler"]);
        assert_eq!(
            settings(&edited)["spec.workerProfiles.big.values.maxPods"],
            "200"
        );
    }
}
