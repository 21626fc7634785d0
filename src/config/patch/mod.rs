//! Edits a config's text. The edits are made to its data, and the text is then changed in as few
//! places as make it read as that data; all else stays byte for byte.

pub mod diff;
mod emit;
mod flags;
mod layout;
mod splice;

use serde_json::{Value, json};

use super::cluster::is_cluster;
use crate::k0s::flags::FlagError;
use layout::{Node, Variables};

/// Why an edit could not be made.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(
        "not valid YAML before its variables are filled in, which is how patch has to read it: {0}"
    )]
    Syntax(String),
    #[error(
        "`{0}` is not a path; write one like spec.hosts[0].ssh.port, with quotes around a key that has dots"
    )]
    Path(String),
    #[error("`{path}`: {problem}")]
    Unreachable { path: String, problem: &'static str },
    #[error(transparent)]
    Flag(#[from] FlagError),
    #[error("this edit cannot be made without disturbing the file's layout; make it by hand")]
    Layout,
}

/// One change to a config.
///
/// Values are YAML, in which `${VAR}` stays a variable and any other `$` is a dollar sign.
#[derive(Clone)]
pub enum Edit {
    /// A path and its new value.
    Set(String, String),
    /// A path.
    Unset(String),
    /// A merge patch for the whole document.
    Merge(String),
    AddFlag(String),
    RemoveFlag(String),
    /// The name and the value of a variable in a host's `environment`.
    Env(String, String),
}

fn steps(path: &str) -> Result<Vec<String>, PatchError> {
    let mut steps = vec![String::new()];
    let mut quote = None;
    let mut chars = path.trim_start_matches('.').chars();
    while let Some(c) = chars.next() {
        let last = steps.len() - 1;
        match (c, quote) {
            ('\\', _) => steps[last].extend(chars.next()),
            ('"' | '\'', None) => quote = Some(c),
            (c, Some(open)) if c == open => quote = None,
            ('.' | '[', None) => steps.push(String::new()),
            (']', None) => {}
            (c, _) => steps[last].push(c),
        }
    }
    if quote.is_some() || steps.iter().any(String::is_empty) {
        Err(PatchError::Path(path.to_owned()))
    } else {
        Ok(steps)
    }
}

fn unreachable(path: &str, problem: &'static str) -> PatchError {
    PatchError::Unreachable {
        path: path.to_owned(),
        problem,
    }
}

fn set(root: &mut Value, path: &str, value: Value) -> Result<(), PatchError> {
    let mut slot = root;
    for step in steps(path)? {
        if slot.is_null() {
            *slot = if step == "0" { json!([]) } else { json!({}) };
        }
        slot = match slot {
            Value::Object(map) => map.entry(step).or_insert(Value::Null),
            Value::Array(items) => {
                let index = match step.parse::<usize>() {
                    Ok(index) if index <= items.len() => index,
                    _ => return Err(unreachable(path, "the list has no such item")),
                };
                if index == items.len() {
                    items.push(Value::Null);
                }
                &mut items[index]
            }
            _ => {
                return Err(unreachable(
                    path,
                    "it leads through a value that is neither a map nor a list",
                ));
            }
        };
    }
    *slot = value;
    Ok(())
}

fn unset(root: &mut Value, path: &str) -> Result<(), PatchError> {
    let mut steps = steps(path)?;
    let last = steps.pop().unwrap_or_default();
    let pointer: String = steps
        .iter()
        .map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1")))
        .collect();
    match root.pointer_mut(&pointer) {
        Some(Value::Object(map)) => {
            map.remove(&last);
        }
        // A second run would take out the item that had moved up.
        Some(Value::Array(_)) => {
            return Err(unreachable(
                path,
                "a list's item cannot be unset; set the whole list",
            ));
        }
        _ => {}
    }
    Ok(())
}

fn parse_argument(text: &str, variables: &mut Variables) -> Result<Value, PatchError> {
    let mut documents = layout::parse(&variables.mask_argument(text))?;
    match documents.pop() {
        Some(document) => Ok(document.value),
        None => Ok("".into()),
    }
}

fn set_variable(host: &mut Value, name: &str, value: &str) {
    let slot = &mut host["environment"][name];
    if layout::text(slot) != Some(value) {
        *slot = value.into();
    }
}

fn edit_flags(
    host: &mut Value,
    change: fn(&mut Vec<Value>, &str) -> Result<(), FlagError>,
    flag: &str,
) -> Result<(), FlagError> {
    let mut items = host["installFlags"].as_array().cloned().unwrap_or_default();
    change(&mut items, flag)?;
    if !items.is_empty() || host["installFlags"].is_array() {
        host["installFlags"] = items.into();
    }
    Ok(())
}

fn edit_data(
    edit: &Edit,
    data: &mut Value,
    hosts: &[usize],
    variables: &mut Variables,
) -> Result<(), PatchError> {
    match edit {
        Edit::Set(path, value) => set(data, path, parse_argument(value, variables)?)?,
        Edit::Unset(path) => unset(data, path)?,
        Edit::Merge(patch) => crate::k0s::config::merge(data, &parse_argument(patch, variables)?),
        Edit::Env(name, value) => {
            let value = variables.mask_argument(value);
            for host in hosts {
                set_variable(&mut data["spec"]["hosts"][host], name, &value);
            }
        }
        Edit::AddFlag(flag) => {
            let flag = variables.mask_argument(flag);
            for host in hosts {
                edit_flags(&mut data["spec"]["hosts"][host], flags::add, &flag)?;
            }
        }
        Edit::RemoveFlag(flag) => {
            let flag = variables.mask_argument(flag);
            for host in hosts {
                edit_flags(&mut data["spec"]["hosts"][host], flags::remove, &flag)?;
            }
        }
    }
    Ok(())
}

fn cluster_document(text: &str) -> Result<Option<Node>, PatchError> {
    for document in layout::parse(text)? {
        let api_version = layout::text(&document.value["apiVersion"]).unwrap_or_default();
        let kind = layout::text(&document.value["kind"]).unwrap_or_default();
        if is_cluster(api_version, kind) {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// Changes `text` until it reads as `wanted`. Changing an anchor also changes its aliases, and the
/// next round puts back those that should not have.
fn rewrite(mut text: String, wanted: &Value) -> Result<String, PatchError> {
    for _ in 0..1000 {
        let Ok(Some(document)) = cluster_document(&text) else {
            return Err(PatchError::Layout);
        };
        if document.value == *wanted {
            return Ok(text);
        }
        let next = splice::toward(&text, &document, wanted);
        if next == text {
            return Err(PatchError::Layout);
        }
        text = next;
    }
    Err(PatchError::Layout)
}

/// The text with the edits made; `None` if the cluster's document is not in it. `hosts` are
/// positions in `spec.hosts`.
pub fn apply(text: &str, edits: &[Edit], hosts: &[usize]) -> Result<Option<String>, PatchError> {
    let mut variables = Variables::default();
    let original = variables.mask(text);
    let Some(document) = cluster_document(&original)? else {
        return Ok(None);
    };
    let mut wanted = document.value.clone();
    let mut edited = original;
    // One at a time, or a removal and an addition would pass for a change, and take over its comment.
    for edit in edits {
        edit_data(edit, &mut wanted, hosts, &mut variables)?;
        edited = rewrite(edited, &wanted)?;
    }
    if wanted == document.value {
        return Ok(Some(text.to_owned()));
    }
    Ok(Some(variables.unmask(&edited)))
}

#[cfg(test)]
mod tests;
