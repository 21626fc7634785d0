//! One layer of host settings over another: maps merge by key, lists add up, and of two values
//! the later wins.

use super::flags;
use crate::config::host_k0s_yaml;
use crate::config::tree::{Body, YamlNode};

/// Keys of which a host has one. A layer that gives one replaces the others.
const ALTERNATIVES: [&[&str]; 2] = [
    &["ssh", "openSSH", "localhost"],
    &["useExistingK0s", "k0sBinaryPath", "k0sDownloadURL"],
];

/// Keys that stand for a flag, to which they would otherwise yield.
const AS_FLAGS: [(&str, &str); 3] = [
    ("dataDir", "data-dir"),
    ("kubeletRootDir", "kubelet-root-dir"),
    ("noTaints", "no-taints"),
];

fn gives(layer: &YamlNode, key: &str) -> bool {
    layer
        .get(key)
        .is_some_and(|value| !value.is_null() && value.to_value() != false)
}

/// What tells a `files` entry from one that goes elsewhere.
fn destination(file: &YamlNode) -> String {
    let name = match (file.text_at("dst"), file.text_at("data")) {
        (dst, _) if dst.starts_with('/') => return dst.to_owned(),
        // It may be a directory, whose files add to those of another.
        ("", "") => file.text_at("src"),
        ("", _) => file.text_at("name"),
        (dst, _) => dst,
    };
    format!("{}/{name}", file.text_at("dstDir").trim_end_matches('/'))
}

/// Takes out of `base` what `layer` says in another way.
fn drop_overridden(base: &mut YamlNode, layer: &YamlNode) {
    for keys in ALTERNATIVES {
        if keys.iter().any(|key| gives(layer, key)) {
            for key in keys.iter().filter(|key| !gives(layer, key)) {
                base.remove(key);
            }
        }
    }
    if gives(layer, "useExistingK0s") {
        base.remove("uploadBinary");
    } else if gives(layer, "uploadBinary") {
        base.remove("useExistingK0s");
    }
    for (key, flag) in AS_FLAGS {
        let is_given = layer.get(key).is_some_and(|value| !value.is_null());
        if is_given && let Some(items) = base.get_mut("installFlags") {
            items.retain_items(|item| flags::parts(item).is_none_or(|(name, _)| name != flag));
        }
    }
    if let (Some(variables), Some(items)) = (base.get_mut("environment"), layer.get("installFlags"))
    {
        for name in flags::variables(items.items()) {
            variables.remove(&name);
        }
    }
    if let (Some(files), Some(later)) = (base.get_mut("files"), layer.get("files")) {
        let taken: Vec<String> = later.items().iter().map(destination).collect();
        files.retain_items(|file| !taken.contains(&destination(file)));
    }
}

/// Keys of k0s.yaml merge as its documents do: a list replaces the one before, and a null stays, to
/// take the key out of the cluster's.
fn overlaid(mut base: YamlNode, layer: &YamlNode) -> YamlNode {
    let (Body::Map(entries), true) = (&mut base.body, layer.is_map()) else {
        return layer.clone();
    };
    for later in layer.entries() {
        match entries.iter_mut().find(|old| old.key == later.key) {
            Some(old) => old.value = overlaid(old.value.clone(), &later.value),
            None => entries.push(later.clone()),
        }
    }
    base
}

fn merged(key: &str, base: YamlNode, layer: &YamlNode) -> YamlNode {
    if key == host_k0s_yaml::KEY {
        return overlaid(base, layer);
    }
    let body = match (base.body, &layer.body) {
        (Body::Map(mut entries), Body::Map(later)) => {
            for entry in later {
                let mut entry = entry.clone();
                if let Some(i) = entries.iter().position(|old| old.key == entry.key) {
                    let old = entries.remove(i);
                    // An empty variable is a value, and any other empty key gives none.
                    let is_variable = matches!(key, "environment" | "downloadEnvironment");
                    if entry.value.is_null() && !is_variable {
                        entry = old;
                    } else {
                        entry.value = merged(&entry.key, old.value, &entry.value);
                    }
                }
                entries.push(entry);
            }
            Body::Map(entries)
        }
        (Body::List(items), Body::List(later)) if key == "installFlags" => {
            Body::List(flags::added_up(items, later.clone()))
        }
        (Body::List(items), Body::List(later)) => Body::List([items, later.clone()].concat()),
        (_, later) => later.clone(),
    };
    YamlNode {
        place: layer.place.clone(),
        body,
    }
}

pub fn over(mut base: YamlNode, layer: &YamlNode) -> YamlNode {
    if !layer.is_map() {
        return base;
    }
    drop_overridden(&mut base, layer);
    merged("", base, layer)
}
