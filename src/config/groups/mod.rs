//! `spec.groups`: settings that hosts share. Each host's entry is filled in with those of its
//! groups before it is given meaning, so nothing after this knows where a setting came from.

mod flags;
mod merge;

use std::collections::BTreeSet;

use super::diagnostic::Diagnostics;
use super::tree::{MapEntry, YamlNode};
use crate::k0s::Role;
use crate::text::did_you_mean;

/// The group that every host is in.
pub const ALL: &str = "all";

/// The settings that no two hosts can share, and the one that would nest groups.
const OF_ONE_HOST: [&[&str]; 5] = [
    &["groups"],
    &["hostname"],
    &["privateAddress"],
    &["ssh", "address"],
    &["openSSH", "address"],
];

/// The groups that a host is in without listing them, widest first.
pub fn implied_by(role: Role) -> Vec<&'static str> {
    let mut names = vec![ALL, role.command(), role.name()];
    names.dedup();
    names
}

pub fn is_implied(name: &str) -> bool {
    name == ALL || Role::named(name).is_some()
}

fn check_group(group: &MapEntry, found: &mut Diagnostics) {
    let is_word = |c: char| c.is_alphanumeric() || "-_.+".contains(c);
    if group.key.is_empty() || !group.key.chars().all(is_word) {
        let problem = "a group's name holds only letters, digits and `-_.+`";
        found.error(&group.place, problem);
    }
    for path in OF_ONE_HOST {
        if let Some(node) = group.value.below(path) {
            let problem = format!("`{}` belongs to a host, not to a group", path.join("."));
            found.error(&node.place, problem);
        }
    }
    if let Some(role) = group.value.get("role")
        && is_implied(&group.key)
        && role.text() != Some(&group.key)
    {
        let problem = format!(
            "`{}` selects hosts by their role, so it cannot set one",
            group.key
        );
        found.error(&role.place, problem);
    }
}

fn listed<'a>(host: &'a YamlNode, groups: &YamlNode, found: &mut Diagnostics) -> Vec<&'a str> {
    let mut names = Vec::new();
    for item in host.get("groups").map_or(&[][..], YamlNode::items) {
        let name = item.text().unwrap_or_default();
        if groups.get(name).is_some() {
            names.push(name);
        } else if !name.is_empty() {
            let hint = did_you_mean(name, groups.keys(), "");
            found.error(&item.place, format!("`spec.groups` has no `{name}`{hint}"));
        }
    }
    names
}

/// The names of a host's groups, from the one that yields to all to the one that wins.
fn membership<'a>(host: &'a YamlNode, groups: &YamlNode, found: &mut Diagnostics) -> Vec<&'a str> {
    let listed = listed(host, groups, found);
    let of_groups = listed.iter().rev().filter_map(|name| groups.get(name));
    let mut layers = std::iter::once(host).chain(of_groups);
    let role = layers.find_map(|layer| layer.get("role")?.text());
    let mut names = role.and_then(Role::named).map_or(vec![ALL], implied_by);
    names.retain(|name| groups.get(name).is_some() && !listed.contains(name));
    names.extend(listed);
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(*name));
    names
}

fn filled_in(host: &YamlNode, names: &[&str], groups: &YamlNode) -> YamlNode {
    let mut settings = YamlNode::empty_map(&host.place);
    for group in names.iter().filter_map(|name| groups.get(name)) {
        settings = merge::over(settings, group);
    }
    merge::over(settings, host)
}

/// A cluster's document in which every host has its groups' settings.
pub fn flatten(root: &YamlNode, found: &mut Diagnostics) -> YamlNode {
    let mut flat = root.clone();
    let none = YamlNode::empty_map(&root.place);
    let groups = root.below(&["spec", "groups"]).unwrap_or(&none);
    let mut unused: Vec<&MapEntry> = groups.entries().iter().collect();
    for group in &unused {
        check_group(group, found);
    }
    let originals = root
        .below(&["spec", "hosts"])
        .map_or(&[][..], YamlNode::items);
    let hosts = flat.get_mut("spec").and_then(|spec| spec.get_mut("hosts"));
    for (host, original) in hosts
        .map_or(&mut [][..], YamlNode::items_mut)
        .iter_mut()
        .zip(originals)
    {
        let names = membership(original, groups, found);
        unused.retain(|group| !names.contains(&group.key.as_str()));
        if !names.is_empty() && original.is_map() {
            *host = filled_in(original, &names, groups);
        }
    }
    for group in unused.iter().filter(|group| !is_implied(&group.key)) {
        let hint = did_you_mean(&group.key, Role::ALL.map(Role::name), "");
        let problem = format!("no host is in `{}`{hint}", group.key);
        // Its settings are then meant for the hosts of a role, which would go without them.
        if hint.is_empty() {
            found.warn(&group.place, problem);
        } else {
            found.error(&group.place, problem);
        }
    }
    flat
}
