//! Adding a flag to, and taking one from, a list of `installFlags` items, by what the items mean.

use serde_json::Value;

use super::layout::text;
use crate::k0s::Flags;
use crate::k0s::flags::{FlagError, split_item};
use crate::k0s::table::{self, Kind};

/// What separates the entries of a flag that has several.
fn separator(name: &str) -> Option<&'static str> {
    match table::kind(name) {
        Some(Kind::List | Kind::Map) => Some(","),
        Some(Kind::Args) => Some(" "),
        // Each `--env` is one entry, whatever it holds.
        _ => (name == "env").then_some("\0"),
    }
}

/// The positions and values of the items that are the flag `name`.
fn occurrences(items: &[Value], name: &str) -> Vec<(usize, Option<String>)> {
    let parsed = items
        .iter()
        .enumerate()
        .filter_map(|(i, item)| Some((i, split_item(text(item)?).ok()?)));
    parsed
        .filter(|(_, (own, _))| own == name)
        .map(|(i, (_, value))| (i, value))
        .collect()
}

fn key(entry: &str) -> &str {
    entry.split('=').next().unwrap_or(entry)
}

fn item(name: &str, entries: &[&str], separator: &str) -> Value {
    let quote = if entries.len() > 1 && separator == " " {
        "\""
    } else {
        ""
    };
    format!("--{name}={quote}{}{quote}", entries.join(separator)).into()
}

/// Takes out the entries that `unwanted` picks, and the items that are then empty.
fn strike(items: &mut Vec<Value>, name: &str, separator: &str, unwanted: impl Fn(&str) -> bool) {
    for (i, value) in occurrences(items, name).into_iter().rev() {
        let value = value.unwrap_or_default();
        let mut follows_struck = false;
        let (struck, kept): (Vec<&str>, Vec<&str>) = value
            .split(separator)
            .filter(|entry| !entry.is_empty())
            .partition(|entry| {
                // The value in `--name value` goes with its name.
                follows_struck = unwanted(entry)
                    || (follows_struck && separator == " " && !entry.starts_with('-'));
                follows_struck
            });
        match (struck.is_empty(), kept.is_empty()) {
            (true, _) => {}
            (false, true) => drop(items.remove(i)),
            (false, false) => items[i] = item(name, &kept, separator),
        }
    }
}

fn same_value(name: &str, a: Option<&str>, b: Option<&str>) -> bool {
    let parsed = |value: Option<&str>| {
        let mut flags = Flags::default();
        flags.add(name, value, None).ok().map(|()| flags)
    };
    a == b || parsed(a).is_some_and(|a| Some(a) == parsed(b))
}

pub fn add(items: &mut Vec<Value>, flag: &str) -> Result<(), FlagError> {
    let (name, value) = split_item(flag)?;
    let Some(separator) = separator(&name) else {
        match occurrences(items, &name).pop() {
            Some((_, present)) if same_value(&name, present.as_deref(), value.as_deref()) => {}
            Some((i, _)) => items[i] = flag.into(),
            None => items.push(flag.into()),
        }
        return Ok(());
    };
    let value = value.ok_or_else(|| FlagError::NoValue(name.clone()))?;
    let new: Vec<&str> = value
        .split(separator)
        .filter(|entry| !entry.is_empty())
        .collect();
    if table::kind(&name) != Some(Kind::List) {
        strike(items, &name, separator, |entry| {
            !new.contains(&entry) && new.iter().any(|new| key(new) == key(entry))
        });
    }
    // k0s heeds only the last of these, so an entry has to join it.
    let takes_last = table::kind(&name) == Some(Kind::Args)
        || matches!(name.as_str(), "logging" | "feature-gates");
    let mut present = occurrences(items, &name);
    present.drain(
        ..if takes_last {
            present.len().saturating_sub(1)
        } else {
            0
        },
    );
    let had: Vec<&str> = present
        .iter()
        .flat_map(|(_, value)| value.as_deref().unwrap_or_default().split(separator))
        .filter(|entry| !entry.is_empty())
        .collect();
    let missing: Vec<&str> = new
        .into_iter()
        .filter(|entry| !had.contains(entry))
        .collect();
    match present.last().filter(|_| takes_last) {
        _ if missing.is_empty() => {}
        Some((i, _)) => items[*i] = item(&name, &[had, missing].concat(), separator),
        None => items.push(flag.into()),
    }
    Ok(())
}

pub fn remove(items: &mut Vec<Value>, flag: &str) -> Result<(), FlagError> {
    let (name, value) = split_item(flag)?;
    if let Some((value, separator)) = value.as_deref().zip(separator(&name)) {
        strike(items, &name, separator, |entry| {
            value
                .split(separator)
                .any(|named| named == entry || named == key(entry))
        });
        return Ok(());
    }
    for (i, present) in occurrences(items, &name).into_iter().rev() {
        if value.is_none() || same_value(&name, present.as_deref(), value.as_deref()) {
            items.remove(i);
        }
    }
    Ok(())
}
