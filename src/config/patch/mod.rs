//! Edits a config's text. The edits are made to its data, and the text is then changed in as few
//! places as make it read as that data; all else stays byte for byte.

pub mod diff;
mod emit;
mod flags;
mod layers;
mod layout;
mod splice;

use serde_json::{Value, json};

use super::cluster::{is_cluster, is_k0s_config};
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
    #[error("no document in it is a k0sctl `Cluster`")]
    NoCluster,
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

/// A host's entry, in which `key` has to be absent or of the shape that the edit needs.
fn host_entry<'a>(
    data: &'a mut Value,
    host: usize,
    key: &str,
    has_shape: fn(&Value) -> bool,
) -> Result<&'a mut Value, PatchError> {
    match data.pointer_mut(&format!("/spec/hosts/{host}")) {
        Some(entry) if entry.is_object() && (entry[key].is_null() || has_shape(&entry[key])) => {
            Ok(entry)
        }
        _ => Err(unreachable(
            &format!("spec.hosts[{host}].{key}"),
            "it comes from a variable, so change that",
        )),
    }
}

fn set_variable(data: &mut Value, host: usize, name: &str, value: &str) -> Result<(), PatchError> {
    let slot = &mut host_entry(data, host, "environment", Value::is_object)?["environment"][name];
    if layout::text(slot) != Some(value) {
        *slot = value.into();
    }
    Ok(())
}

fn edit_flags(
    data: &mut Value,
    host: usize,
    change: fn(&mut Vec<Value>, &str) -> Result<(), FlagError>,
    flag: &str,
) -> Result<(), PatchError> {
    let host = host_entry(data, host, "installFlags", Value::is_array)?;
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
                set_variable(data, *host, name, &value)?;
            }
        }
        Edit::AddFlag(flag) => {
            let flag = variables.mask_argument(flag);
            for host in hosts {
                edit_flags(data, *host, flags::add, &flag)?;
            }
        }
        Edit::RemoveFlag(flag) => {
            let flag = variables.mask_argument(flag);
            for host in hosts {
                edit_flags(data, *host, flags::remove, &flag)?;
            }
        }
    }
    Ok(())
}

/// A document that an edit may change.
struct Document {
    file: usize,
    /// Among the documents of its file.
    position: usize,
    data: Value,
}

/// The cluster's document, and then the `ClusterConfig` documents; empty if there is no cluster.
fn documents(texts: &[String]) -> Result<Vec<Document>, FileError> {
    let (mut clusters, mut configs) = (Vec::new(), Vec::new());
    for (file, text) in texts.iter().enumerate() {
        // A file of manifests need not be YAML until its variables are filled in.
        if !text.contains(".k0sproject.io/") {
            continue;
        }
        let parsed = layout::parse(text).map_err(|error| (file, error))?;
        for (position, Node { value: data, .. }) in parsed.into_iter().enumerate() {
            let api_version = layout::text(&data["apiVersion"]).unwrap_or_default();
            let kind = layout::text(&data["kind"]).unwrap_or_default();
            if is_cluster(api_version, kind) {
                clusters.push(Document {
                    file,
                    position,
                    data,
                });
            } else if is_k0s_config(api_version, kind) {
                configs.push(Document {
                    file,
                    position,
                    data,
                });
            }
        }
    }
    clusters.truncate(1);
    if !clusters.is_empty() {
        clusters.append(&mut configs);
    }
    Ok(clusters)
}

/// Changes `text` until one of its documents reads as `wanted`. Changing an anchor also changes its
/// aliases, and the next round puts back those that should not have.
fn rewrite(text: &mut String, position: usize, wanted: &Value) -> Result<(), PatchError> {
    for _ in 0..1000 {
        let mut documents = layout::parse(text).unwrap_or_default().into_iter();
        let document = documents.nth(position).ok_or(PatchError::Layout)?;
        if document.value == *wanted {
            return Ok(());
        }
        let next = splice::toward(text, &document, wanted);
        if next == *text {
            break;
        }
        *text = next;
    }
    Err(PatchError::Layout)
}

/// An error, and the position of the file that it is about.
pub type FileError = (usize, PatchError);

/// The files' texts with the edits made. `hosts` are positions in `spec.hosts`.
pub fn apply(
    originals: &[&str],
    edits: &[Edit],
    hosts: &[usize],
) -> Result<Vec<String>, FileError> {
    let mut variables = Variables::default();
    let mut texts: Vec<String> = originals.iter().map(|text| variables.mask(text)).collect();
    let documents = documents(&texts)?;
    let main = documents.first().ok_or((0, PatchError::NoCluster))?.file;
    let mut data: Vec<Value> = documents.iter().map(|one| one.data.clone()).collect();
    // One at a time, or a removal and an addition would pass for a change, and take over its comment.
    for edit in edits {
        layers::edit(&mut data, |cluster| {
            edit_data(edit, cluster, hosts, &mut variables)
        })
        .map_err(|error| (main, error))?;
        for (document, wanted) in documents.iter().zip(&data) {
            rewrite(&mut texts[document.file], document.position, wanted)
                .map_err(|error| (document.file, error))?;
        }
    }
    let mut results: Vec<String> = originals.iter().map(|text| (*text).to_owned()).collect();
    for (document, wanted) in documents.iter().zip(&data) {
        if document.data != *wanted {
            results[document.file] = variables.unmask(&texts[document.file]);
        }
    }
    Ok(results)
}

#[cfg(test)]
mod tests;
