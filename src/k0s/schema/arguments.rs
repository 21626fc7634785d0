//! Holds the value of a command-line flag to a [`Shape`], as Go's programs read their flags.

use serde_json::Value;

use super::values::{fits, in_words};
use super::{Shape, each_key, kubelet_flags};
use crate::k0s::Version;
use crate::k0s::flags::{entries, go_bool};
use crate::text::did_you_mean;

/// Why `text` is no value for what `subject` names. It does not quote the value.
pub fn argument_problem(subject: &str, text: &str, shape: Shape) -> Option<String> {
    let value = match shape {
        Shape::List(of_item) => {
            return entries(text).find_map(|item| argument_problem(subject, item, *of_item));
        }
        Shape::Map(_) | Shape::MapOf(_) => {
            return entries(text).find_map(|entry| entry_problem(subject, entry, shape));
        }
        Shape::Bool => go_bool(text).map(Value::from),
        Shape::Integer(..) => text.parse::<i64>().ok().map(Value::from),
        Shape::OneOf(_) if text.is_empty() => return None,
        _ => None,
    };
    let value = value.unwrap_or_else(|| text.into());
    (!fits(&value, shape)).then(|| format!("{subject} takes {}", in_words(shape, &value)))
}

/// Why `entry` cannot stand in a flag that holds a map.
fn entry_problem(subject: &str, entry: &str, map: Shape) -> Option<String> {
    let Some((key, text)) = entry.split_once(['=', '<']) else {
        return Some(format!("each entry of {subject} needs a name and a value"));
    };
    let key = key.trim();
    let shape = match map {
        Shape::Map(known) => match each_key(known).find(|(name, _)| *name == key) {
            Some((_, keys)) => keys.shape,
            None => {
                let hint = did_you_mean(key, each_key(known).map(|(name, _)| name), "");
                return Some(format!("{subject} has no `{key}`{hint}"));
            }
        },
        Shape::MapOf(of_value) => *of_value,
        _ => Shape::Any,
    };
    argument_problem(&format!("`{key}` in {subject}"), text.trim(), shape)
}

pub fn is_kubelet_flag(name: &str) -> bool {
    each_key(kubelet_flags::FLAGS).any(|(known, _)| known == name)
}

/// Whether the kubelet's flags and k0s's feature gates are known in full for `version`.
pub fn lists_arguments(version: &Version) -> bool {
    kubelet_flags::LISTED.contains(&version.minor)
}

/// Why the kubelet would not start with `--name=text`.
pub fn kubelet_flag_problem(name: &str, text: &str, version: Option<&Version>) -> Option<String> {
    let flags = || each_key(kubelet_flags::FLAGS).filter(|(_, keys)| keys.exist_in(version));
    if matches!(name, "eviction-hard" | "eviction-soft") && text.contains('=') {
        return Some(format!(
            "the kubelet's `--{name}` is written with `<`, as in memory.available<500Mi"
        ));
    }
    match flags().find(|(known, _)| *known == name) {
        Some((_, keys)) => argument_problem(&format!("the kubelet's `--{name}`"), text, keys.shape),
        None => {
            let hint = did_you_mean(name, flags().map(|(known, _)| known), "--");
            Some(format!("the kubelet has no flag `--{name}`{hint}"))
        }
    }
}
