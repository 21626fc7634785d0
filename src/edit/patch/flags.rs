//! Adding a flag to, and taking one from, a list of `installFlags` items, by what the items mean.

use serde_json::Value;

use super::layout::text;
use crate::k0s::Flags;
use crate::k0s::flags::{FlagError, entry_key, last_wins, separator, split_entries, split_item};

/// The positions and values of the items that are the flag `name`.
fn occurrences(items: &[Value], name: &str) -> Vec<(usize, Option<String>)> {
    let mut found = Vec::new();
    for (i, item) in items.iter().enumerate() {
        if let Some(item) = text(item)
            && let Ok((own_name, value)) = split_item(item)
            && own_name == name
        {
            found.push((i, value));
        }
    }
    found
}

/// An entry is named in full, or by what comes before its value.
fn is_named(entry: &str, named: &str) -> bool {
    entry == named || entry.split('=').next() == Some(named)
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
        let entries = split_entries(&value, separator);
        let mut kept = Vec::new();
        let mut struck = false;
        for &entry in &entries {
            // The value in `--name value` goes with its name.
            let belongs_to_struck = struck && separator == " " && !entry.starts_with('-');
            struck = unwanted(entry) || belongs_to_struck;
            if !struck {
                kept.push(entry);
            }
        }
        if kept.len() == entries.len() {
            continue;
        }
        if kept.is_empty() {
            items.remove(i);
        } else {
            items[i] = item(name, &kept, separator);
        }
    }
}

fn parse_one(name: &str, value: Option<&str>) -> Option<Flags> {
    let mut flags = Flags::default();
    flags.add(name, value, None).ok()?;
    Some(flags)
}

fn same_value(name: &str, a: Option<&str>, b: Option<&str>) -> bool {
    match (parse_one(name, a), parse_one(name, b)) {
        (Some(a), Some(b)) => a == b,
        _ => a == b,
    }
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
    let new = split_entries(&value, separator);
    let keys: Vec<String> = new.iter().map(|entry| entry_key(&name, entry)).collect();
    strike(items, &name, separator, |entry| {
        !new.contains(&entry) && keys.contains(&entry_key(&name, entry))
    });
    let mut heeded = occurrences(items, &name);
    if last_wins(&name)
        && let Some(last) = heeded.pop()
    {
        heeded = vec![last];
    }
    let mut had = Vec::new();
    for (_, value) in &heeded {
        had.extend(split_entries(
            value.as_deref().unwrap_or_default(),
            separator,
        ));
    }
    let mut missing = new;
    missing.retain(|entry| !had.contains(entry));
    if missing.is_empty() {
        return Ok(());
    }
    if last_wins(&name)
        && let Some((i, _)) = heeded.last()
    {
        items[*i] = item(&name, &[had, missing].concat(), separator);
    } else {
        items.push(flag.into());
    }
    Ok(())
}

pub fn remove(items: &mut Vec<Value>, flag: &str) -> Result<(), FlagError> {
    let (name, value) = split_item(flag)?;
    if let Some(value) = &value
        && let Some(separator) = separator(&name)
    {
        strike(items, &name, separator, |entry| {
            value.split(separator).any(|named| is_named(entry, named))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taint_replaces_the_one_with_its_key_and_effect() {
        let mut items = vec!["--taints=a=1:NoSchedule,a=1:NoExecute".into()];
        add(&mut items, "--taints=a=2:NoSchedule").unwrap();
        assert_eq!(items, ["--taints=a=1:NoExecute", "--taints=a=2:NoSchedule"]);
    }
}
