//! Edits a config's text. The edits are made to its data, and the text is then changed in as few
//! places as make it read as that data; all else stays byte for byte.

mod case;
pub mod diff;
pub mod effect;
mod emit;
mod error;
mod flags;
pub mod flat;
mod layers;
mod layout;
mod scope;
mod splice;

use serde_json::{Value, json};

use crate::config::file::{is_cluster, is_k0s_config};
use crate::k0s::flags::FlagError;
pub use error::PatchError;
use layout::{LayoutNode, Placeholders};
pub use scope::PatchScope;
use scope::SettingsOwner;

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
    /// A path within each host's own entry, and its new value.
    SetOnHosts(String, String),
    /// A path within each host's own entry.
    UnsetOnHosts(String),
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

/// Whether a path starts at the top of the file, and not within a host's entry.
pub fn is_from_top(path: &str) -> bool {
    let first = steps(path).unwrap_or_default().into_iter().next();
    first.is_none_or(|key| {
        ["apiVersion", "kind", "metadata", "spec"].contains(&key.as_str())
            || key.starts_with("x-")
            || key.starts_with('.')
    })
}

fn within_host(host: usize, path: &str) -> String {
    format!("spec.hosts[{host}].{}", path.trim_start_matches('.'))
}

fn unreachable(path: &str, problem: &'static str) -> PatchError {
    PatchError::Unreachable {
        path: path.to_owned(),
        problem,
    }
}

fn set(root: &mut Value, path: &str, value: Value) -> Result<(), PatchError> {
    let mut steps = steps(path)?;
    case::respell_path(&mut steps, root);
    let mut slot = root;
    for step in steps {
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
    case::respell_path(&mut steps, root);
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

fn parse_argument(text: &str, variables: &mut Placeholders) -> Result<Value, PatchError> {
    let parsed = layout::parse(&variables.mask_argument(text));
    let mut documents = parsed.map_err(|error| match error {
        PatchError::Syntax(why) => PatchError::Argument(why),
        other => other,
    })?;
    match documents.pop() {
        Some(document) => Ok(document.value),
        None => Ok("".into()),
    }
}

/// The entry of a host or a group, in which `key` has to be absent or of the shape that the edit
/// needs. A role's group is made if it is not there.
fn entry_of<'a>(
    data: &'a mut Value,
    holder: &SettingsOwner,
    key: &str,
    has_shape: fn(&Value) -> bool,
) -> Result<&'a mut Value, PatchError> {
    let (entry, path) = match holder {
        SettingsOwner::Host(host) => (
            data.pointer_mut(&format!("/spec/hosts/{host}")),
            format!("spec.hosts[{host}].{key}"),
        ),
        SettingsOwner::Group(name) => (
            data.pointer_mut("/spec/groups")
                .and_then(Value::as_object_mut)
                .map(|groups| groups.entry(name).or_insert(Value::Null)),
            format!("spec.groups.{name}.{key}"),
        ),
    };
    match entry {
        Some(entry) if entry.is_null() => Ok(entry),
        Some(entry)
            if entry.is_object()
                && entry
                    .get(key)
                    .is_none_or(|value| value.is_null() || has_shape(value)) =>
        {
            Ok(entry)
        }
        _ => Err(unreachable(
            &path,
            "it comes from a variable, so change that",
        )),
    }
}

fn set_variable(
    data: &mut Value,
    holder: &SettingsOwner,
    name: &str,
    value: &str,
) -> Result<(), PatchError> {
    let slot = &mut entry_of(data, holder, "environment", Value::is_object)?["environment"][name];
    if layout::text(slot) != Some(value) {
        *slot = value.into();
    }
    Ok(())
}

fn edit_flags(
    data: &mut Value,
    holder: &SettingsOwner,
    change: fn(&mut Vec<Value>, &str) -> Result<(), FlagError>,
    flag: &str,
) -> Result<(), PatchError> {
    let entry = entry_of(data, holder, "installFlags", Value::is_array)?;
    let old = entry.get("installFlags").and_then(Value::as_array);
    let (had_list, mut items) = (old.is_some(), old.cloned().unwrap_or_default());
    change(&mut items, flag)?;
    if had_list || !items.is_empty() {
        entry["installFlags"] = items.into();
    }
    Ok(())
}

fn is_in_file(holder: &SettingsOwner, data: &Value) -> bool {
    match holder {
        SettingsOwner::Host(_) => true,
        SettingsOwner::Group(name) => data["spec"]["groups"].get(name).is_some(),
    }
}

fn edit_data(
    edit: &Edit,
    data: &mut Value,
    scope: &PatchScope,
    variables: &mut Placeholders,
) -> Result<(), PatchError> {
    match edit {
        Edit::Set(path, value) => set(data, path, parse_argument(value, variables)?)?,
        Edit::Unset(path) => unset(data, path)?,
        Edit::SetOnHosts(path, value) => {
            let value = parse_argument(value, variables)?;
            for host in &scope.hosts {
                set(data, &within_host(*host, path), value.clone())?;
            }
        }
        Edit::UnsetOnHosts(path) => {
            for host in &scope.hosts {
                unset(data, &within_host(*host, path))?;
            }
        }
        Edit::Merge(patch) => {
            let mut patch = parse_argument(patch, variables)?;
            case::respell_patch(&mut patch, data);
            crate::k0s::config::merge(data, &patch);
        }
        Edit::Env(name, value) => {
            let value = variables.mask_argument(value);
            for holder in &scope.holders {
                set_variable(data, holder, name, &value)?;
            }
        }
        Edit::AddFlag(flag) => {
            let flag = variables.mask_argument(flag);
            for holder in &scope.holders {
                edit_flags(data, holder, flags::add, &flag)?;
            }
        }
        Edit::RemoveFlag(flag) => {
            let flag = variables.mask_argument(flag);
            let own = scope.hosts.iter().copied().map(SettingsOwner::Host);
            for holder in scope.holders.iter().cloned().chain(own) {
                if is_in_file(&holder, data) {
                    edit_flags(data, &holder, flags::remove, &flag)?;
                }
            }
        }
    }
    Ok(())
}

/// A document that an edit may change.
struct EditedDocument {
    file: usize,
    /// Among the documents of its file.
    position: usize,
    data: Value,
}

/// The cluster's document, and then the `ClusterConfig` documents; empty if there is no cluster.
fn documents(texts: &[String]) -> Result<Vec<EditedDocument>, FileError> {
    let (mut clusters, mut configs) = (Vec::new(), Vec::new());
    for (file, text) in texts.iter().enumerate() {
        // A file of manifests need not be YAML until its variables are filled in.
        if !text.contains(".k0sproject.io/") {
            continue;
        }
        let parsed = layout::parse(text).map_err(|error| (file, error))?;
        for (position, LayoutNode { value: data, .. }) in parsed.into_iter().enumerate() {
            let api_version = layout::text(&data["apiVersion"]).unwrap_or_default();
            let kind = layout::text(&data["kind"]).unwrap_or_default();
            if is_cluster(api_version, kind) {
                clusters.push(EditedDocument {
                    file,
                    position,
                    data,
                });
            } else if is_k0s_config(api_version, kind) {
                configs.push(EditedDocument {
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

/// The block scalar in which a text stops short, as it is written.
fn open_block(text: &str) -> Option<String> {
    let document = layout::parse(text).ok()?.pop()?;
    let last = document.all().pop()?.bytes.clone();
    layout::ends_in_open_block(text, &document).then(|| text[last].to_owned())
}

/// Sees to it that no block scalar gains or loses a newline, by what now follows it or no longer does.
fn keep_final_newline(text: &mut String, before: Option<String>) -> Result<(), PatchError> {
    match (before, open_block(text)) {
        (Some(before), Some(after)) if before == after => {}
        (_, Some(_)) => *text += if text.contains("\r\n") { "\r\n" } else { "\n" },
        (Some(before), None) if text.contains(&before) => return Err(PatchError::OpenBlock),
        (_, None) => {}
    }
    Ok(())
}

/// Changes `text` until one of its documents reads as `wanted`. Changing an anchor also changes its
/// aliases, and the next round puts back those that should not have.
fn rewrite(text: &mut String, position: usize, wanted: &Value) -> Result<(), PatchError> {
    let block_before = open_block(text);
    for _ in 0..1000 {
        let mut documents = layout::parse(text).unwrap_or_default().into_iter();
        let document = documents.nth(position).ok_or(PatchError::Layout)?;
        if document.value == *wanted {
            return keep_final_newline(text, block_before);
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

/// The files' texts with the edits made.
pub fn apply(
    originals: &[&str],
    edits: &[Edit],
    scope: &PatchScope,
) -> Result<Vec<String>, FileError> {
    let mut variables = Placeholders::default();
    let mut texts: Vec<String> = originals.iter().map(|text| variables.mask(text)).collect();
    let documents = documents(&texts)?;
    let main = documents.first().ok_or((0, PatchError::NoCluster))?.file;
    let mut data: Vec<Value> = documents
        .iter()
        .map(|document| document.data.clone())
        .collect();
    // One at a time, or a removal and an addition would pass for a change, and take over its comment.
    for edit in edits {
        layers::edit(&mut data, |cluster| {
            edit_data(edit, cluster, scope, &mut variables)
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
