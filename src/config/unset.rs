//! Variables that have no value, and what the empty text in their place would be used for.
//!
//! The text is parsed a second time with a marker in each one's place. That follows it through
//! anchors and groups, and loses one that is only in a comment.

use super::diagnostic::Diagnostics;
use super::tree::{Body, YamlNode};
use super::{HookPoint, HostId, Unset, Usage, file, groups, subst};

/// Gives `usage` to each variable whose marker is in `node`.
fn note(node: &YamlNode, usage: Usage, unset: &mut [Unset]) {
    let mut note_text = |text: &str| {
        for number in subst::markers_in(text) {
            if let Some(variable) = unset.get_mut(number) {
                variable.usages.insert(usage);
            }
        }
    };
    match &node.body {
        Body::Scalar(..) | Body::Text(_) => note_text(node.text().unwrap_or_default()),
        Body::List(items) => items.iter().for_each(|item| note(item, usage, unset)),
        Body::Map(entries) => {
            node.keys().for_each(note_text);
            for entry in entries {
                note(&entry.value, usage, unset);
            }
        }
    }
}

fn note_hooks(id: HostId, hooks: &YamlNode, unset: &mut [Unset]) {
    for action in hooks.entries() {
        for stage in action.value.entries() {
            let point = HookPoint::named(&format!("{}.{}", action.key, stage.key));
            let usage = point.map_or(Usage::Host(id), |point| Usage::Hook(id, point));
            note(&stage.value, usage, unset);
        }
    }
}

fn note_host(id: HostId, host: &YamlNode, unset: &mut [Unset]) {
    for entry in host.entries() {
        match entry.key.as_str() {
            "ssh" | "openSSH" | "localhost" => note(&entry.value, Usage::Connection(id), unset),
            "hooks" => note_hooks(id, &entry.value, unset),
            "environment" => note(&entry.value, Usage::Environment(id), unset),
            _ => note(&entry.value, Usage::Host(id), unset),
        }
    }
}

fn note_cluster(root: &YamlNode, unset: &mut [Unset]) {
    let root = groups::flatten(root, &mut Diagnostics::default());
    for (position, host) in root.at("spec").at("hosts").items().iter().enumerate() {
        note_host(HostId::at(position), host, unset);
    }
    for path in [&["metadata"][..], &["spec", "k0s"], &["spec", "options"]] {
        if let Some(settings) = root.below(path) {
            note(settings, Usage::Settings, unset);
        }
    }
}

/// Finds the usages of a source's variables in its `marked` documents, which are absent if the
/// markers have broken the YAML. Drops the variables that nothing uses.
pub(super) fn trace(mut unset: Vec<Unset>, marked: Option<Vec<YamlNode>>) -> Vec<Unset> {
    let Some(documents) = marked else {
        for variable in &mut unset {
            variable.usages.insert(Usage::Settings);
        }
        return unset;
    };
    for root in &documents {
        let (api_version, kind) = (root.text_at("apiVersion"), root.text_at("kind"));
        if file::is_cluster(api_version, kind) {
            note_cluster(root, &mut unset);
        } else if file::is_k0s_config(api_version, kind) {
            note(root, Usage::Settings, &mut unset);
        } else {
            note(root, Usage::Manifest, &mut unset);
        }
    }
    unset.retain(|variable| !variable.usages.is_empty());
    unset
}
