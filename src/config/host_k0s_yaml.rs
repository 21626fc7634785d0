//! `k0sConfig`: the keys of k0s.yaml that one controller has of its own.

use serde_json::Value;

use super::diagnostic::Diagnostics;
use super::k0s_yaml::remember_secrets;
use super::tree::YamlNode;
use super::{Cluster, Host};
use crate::k0s::{effects, schema};

pub const KEY: &str = "k0sConfig";

/// Null where the entry has none.
pub fn read(host: &YamlNode) -> Value {
    let Some(own) = host.get(KEY).filter(|own| !own.entries().is_empty()) else {
        return Value::Null;
    };
    let config = schema::normalised(&own.to_value());
    remember_secrets(&config);
    config
}

/// Finds the keys below `path` that have to be the same on every controller.
fn check_keys(node: &YamlNode, path: &str, is_dynamic: bool, found: &mut Diagnostics) {
    for entry in node.entries() {
        let path = format!("{path}{}", entry.key);
        let lower = path.to_lowercase();
        let mut allowed = effects::of_one_controller(is_dynamic).map(str::to_lowercase);
        if allowed.clone().any(|key| key == lower) {
            continue;
        }
        if entry.value.is_map() && allowed.any(|key| effects::is_under(&key, &lower)) {
            check_keys(&entry.value, &format!("{path}."), is_dynamic, found);
        } else if !["apiVersion", "kind"].contains(&path.as_str()) {
            let problem = format!(
                "`{path}` is not a setting of one controller; the cluster's go under `spec.k0s.config`"
            );
            found.error(&entry.place, problem);
        }
    }
}

pub fn check(cluster: &Cluster, host: &Host, node: &YamlNode, found: &mut Diagnostics) {
    if host.k0s_config.is_null() {
        return;
    }
    let own = node.at(KEY);
    let problem = if !host.role.is_controller() {
        "a worker reads no k0s.yaml; give `k0sConfig` to controllers, or to the group `controller`"
    } else if host.uploads(host.flags.config_path()) {
        "`files` gives this host its whole k0s.yaml, so `k0sConfig` would have no effect"
    } else if cluster.k0s_config.is_none() {
        "`k0sConfig` goes over `spec.k0s.config`, which the file lacks"
    } else {
        return check_keys(own, "", cluster.dynamic_config, found);
    };
    found.error(&own.place, problem);
}
