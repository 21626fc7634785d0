//! Edits a config's text. The edits are made to its data, and the text is then changed in as few
//! places as make it read as that data; all else stays byte for byte.

pub mod diff;
mod flags;
mod layout;
mod splice;

use serde_json::{Value, json};

use super::cluster::is_cluster;
use layout::{Node, Variables};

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
    Flag(#[from] crate::k0s::flags::FlagError),
    #[error("this edit cannot be made without disturbing the file's layout; make it by hand")]
    Layout,
}

/// Values are YAML, in which `${VAR}` stays a variable and any other `$` is a dollar sign.
#[derive(Clone)]
pub enum Edit {
    Set(String, String),
    Unset(String),
    Merge(String),
    AddFlag(String),
    RemoveFlag(String),
    Env(String, String),
}

fn steps(path: &str) -> Result<Vec<String>, PatchError> {
    let (mut steps, mut quote, mut chars) = (
        vec![String::new()],
        None,
        path.trim_start_matches('.').chars(),
    );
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

fn set(root: &mut Value, path: &str, value: Value) -> Result<(), PatchError> {
    let unreachable = |problem: &'static str| PatchError::Unreachable {
        path: path.to_owned(),
        problem,
    };
    let mut slot = root;
    for step in steps(path)? {
        if slot.is_null() {
            *slot = if step == "0" { json!([]) } else { json!({}) };
        }
        slot = match slot {
            Value::Object(map) => map.entry(step).or_insert(Value::Null),
            Value::Array(items) => {
                let index = step
                    .parse::<usize>()
                    .ok()
                    .filter(|index| *index <= items.len())
                    .ok_or_else(|| unreachable("the list has no such item"))?;
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            _ => {
                return Err(unreachable(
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
        Some(Value::Object(map)) => drop(map.remove(&last)),
        // A second run would take out the item that had moved up.
        Some(Value::Array(_)) => {
            return Err(PatchError::Unreachable {
                path: path.to_owned(),
                problem: "a list's item cannot be unset; set the whole list",
            });
        }
        _ => {}
    }
    Ok(())
}

fn make(
    edit: &Edit,
    data: &mut Value,
    hosts: &[usize],
    variables: &mut Variables,
) -> Result<(), PatchError> {
    let mut parse = |text: &str| {
        Ok::<Value, PatchError>(
            layout::parse(&variables.mask_argument(text))?
                .pop()
                .map_or_else(|| "".into(), |node| node.value),
        )
    };
    match edit {
        Edit::Set(path, value) => return set(data, path, parse(value)?),
        Edit::Unset(path) => return unset(data, path),
        Edit::Merge(patch) => crate::k0s::config::merge(data, &parse(patch)?),
        Edit::Env(name, value) => {
            for host in hosts {
                let (value, slot) = (
                    variables.mask_argument(value),
                    &mut data["spec"]["hosts"][host]["environment"][name],
                );
                if layout::text(slot) != Some(&value) {
                    *slot = value.into();
                }
            }
        }
        Edit::AddFlag(flag) | Edit::RemoveFlag(flag) => {
            let change = if matches!(edit, Edit::AddFlag(_)) {
                flags::add
            } else {
                flags::remove
            };
            for host in hosts {
                let host = &mut data["spec"]["hosts"][host];
                let mut items: Vec<Value> =
                    host["installFlags"].as_array().cloned().unwrap_or_default();
                change(&mut items, &variables.mask_argument(flag))?;
                if !items.is_empty() || host["installFlags"].is_array() {
                    host["installFlags"] = items.into();
                }
            }
        }
    }
    Ok(())
}

fn cluster_document(text: &str) -> Result<Option<Node>, PatchError> {
    let field = |node: &Node, key: &str| {
        layout::text(&node.value[key])
            .unwrap_or_default()
            .to_owned()
    };
    Ok(layout::parse(text)?
        .into_iter()
        .find(|node| is_cluster(&field(node, "apiVersion"), &field(node, "kind"))))
}

/// Changes `text` until it reads as `wanted`. Changing an anchor also changes its aliases, and the
/// next round puts back those that should not have.
fn rewrite(mut text: String, wanted: &Value) -> Result<String, PatchError> {
    for _ in 0..1000 {
        let document = cluster_document(&text)
            .ok()
            .flatten()
            .ok_or(PatchError::Layout)?;
        if document.value == *wanted {
            return Ok(text);
        }
        text = Some(splice::toward(&text, &document, wanted))
            .filter(|next| *next != text)
            .ok_or(PatchError::Layout)?;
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
    let (mut wanted, mut edited) = (document.value.clone(), original);
    // One at a time, or a removal and an addition would pass for a change, and take over its comment.
    for edit in edits {
        make(edit, &mut wanted, hosts, &mut variables)?;
        edited = rewrite(edited, &wanted)?;
    }
    Ok(Some(if wanted == document.value {
        text.to_owned()
    } else {
        variables.unmask(&edited)
    }))
}

#[cfg(test)]
mod tests;
