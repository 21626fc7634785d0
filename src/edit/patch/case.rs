//! k0s ignores the letter case of its keys, so an edit goes to a key however the file spells it.

use serde_json::Value;

use crate::config::K0S_YAML;

fn spelling(key: &str, existing: &Value) -> String {
    let mut keys = existing.as_object().into_iter().flat_map(|map| map.keys());
    match keys.find(|own| own.eq_ignore_ascii_case(key)) {
        Some(own) if existing.get(key).is_none() => own.clone(),
        _ => key.to_owned(),
    }
}

/// Gives the steps of a path that lead into k0s.yaml the spelling of the file.
pub fn respell_path(steps: &mut [String], cluster: &Value) {
    if steps.iter().take(K0S_YAML.len()).ne(K0S_YAML) {
        return;
    }
    let mut value = cluster;
    for step in steps {
        *step = spelling(step, value);
        value = match step.parse::<usize>() {
            Ok(position) if value.is_array() => &value[position],
            _ => &value[step.as_str()],
        };
    }
}

fn respelt(patch: &Value, existing: &Value) -> Value {
    let Value::Object(map) = patch else {
        return patch.clone();
    };
    let entries = map.iter().map(|(key, value)| {
        let key = spelling(key, existing);
        let value = respelt(value, &existing[&key]);
        (key, value)
    });
    entries.collect()
}

/// Gives a merge patch's keys the letter case that they have in the file.
pub fn respell_patch(patch: &mut Value, cluster: &Value) {
    let pointer = format!("/{}", K0S_YAML.join("/"));
    if let (Some(config), Some(existing)) = (patch.pointer_mut(&pointer), cluster.pointer(&pointer))
    {
        *config = respelt(config, existing);
    }
}
