//! The controllers' k0s.yaml files, as the settings that they share and those of each.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::config::HostId;
use crate::edit::inventory::InventoryHost;
use crate::edit::variables::Variables;
use crate::facts::HostFacts;
use crate::k0s::config::{self as k0s_config, API_ADDRESS, PEER_ADDRESS, SANS, remove};
use crate::k0s::effects;
use crate::mask;
use crate::render::arguments;

/// `spec.k0s.config`, and each controller's `k0sConfig`.
#[derive(Default)]
pub struct Configs {
    pub shared: Option<Value>,
    pub own: BTreeMap<HostId, Value>,
}

/// A controller's settings, without the addresses and arguments that muster fills in.
fn settings(facts: &HostFacts, is_controller: impl Fn(&str) -> bool) -> Option<Value> {
    let mut config = json!({"spec": facts.k0s_config()?.get("spec")?});
    arguments::take_out(&mut config, &facts.paths.data_dir);
    for key in [PEER_ADDRESS, API_ADDRESS] {
        if k0s_config::text(&config, key).is_some_and(|address| facts.has_address(address)) {
            remove(&mut config, key);
        }
    }
    let mut sans = k0s_config::strings(&config, SANS);
    sans.retain(|name| !is_controller(name) && *name != "127.0.0.1");
    match json!(sans) {
        Value::Array(names) if names.is_empty() => remove(&mut config, SANS),
        names => k0s_config::set(&mut config, SANS, names),
    }
    Some(config)
}

/// A text of several lines, such as a chart's values, is hidden whole if it so much as speaks of a secret.
fn may_be_secret(path: &str, key: &str, text: &str) -> bool {
    if !k0s_config::is_free_form(path) {
        return !mask::credentials_in(text).is_empty();
    }
    (mask::names_secret(key) && !mask::harmless_as(key, text))
        || (text.contains(['\n', '{']) && mask::names_secret(text))
        || text.lines().any(mask::suggests_secret)
}

fn hide_secrets(value: &mut Value, path: &str, variables: &mut Variables) {
    let key = path.rsplit('.').next().unwrap_or_default();
    match value {
        Value::Object(map) => {
            for (name, value) in map {
                hide_secrets(value, &format!("{path}.{name}"), variables);
            }
        }
        Value::Array(items) => {
            // In a list of arguments, a value may follow its flag.
            let mut flag = String::new();
            for item in items {
                let text = item.as_str().unwrap_or_default().to_owned();
                if mask::names_secret(&flag)
                    && !text.starts_with("--")
                    && !mask::harmless_as(&flag, &text)
                {
                    *item = variables.hide(&flag, &text).into();
                } else {
                    hide_secrets(item, path, variables);
                }
                let is_bare_flag = text.starts_with('-') && !text.contains('=');
                flag = if is_bare_flag { text } else { String::new() };
            }
        }
        Value::String(text) if may_be_secret(path, key, text) => *text = variables.hide(key, text),
        _ => {}
    }
}

impl Configs {
    pub fn of(
        controllers: &[(HostId, &HostFacts)],
        listed: &[InventoryHost],
        variables: &mut Variables,
    ) -> Self {
        let is_controller = |name: &str| {
            let mut each = controllers.iter();
            each.any(|(id, facts)| listed[id.position()].address == name || facts.has_address(name))
        };
        let each = controllers.iter();
        let mut each = Vec::from_iter(
            each.filter_map(|(id, facts)| Some((*id, settings(facts, is_controller)?))),
        );
        for (_, config) in &mut each {
            hide_secrets(&mut config["spec"], "spec", variables);
        }
        let Some((_, mut shared)) = each.first().cloned() else {
            return Self::default();
        };
        let mut own: BTreeMap<HostId, Value> = BTreeMap::new();
        for key in effects::of_one_controller(false) {
            let pointer = format!("/{}", key.replace('.', "/"));
            if each
                .iter()
                .all(|(_, config)| config.pointer(&pointer) == shared.pointer(&pointer))
            {
                continue;
            }
            remove(&mut shared, &pointer);
            for (id, config) in &each {
                if let Some(value) = config.pointer(&pointer) {
                    k0s_config::set(own.entry(*id).or_default(), &pointer, value.clone());
                }
            }
        }
        Self {
            shared: Some(shared),
            own,
        }
    }
}
