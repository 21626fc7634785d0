//! Where an edit of hosts' settings is made: in their groups, or in their own entries.

use std::collections::BTreeSet;

use crate::config::select::Selector;
use crate::config::{Cluster, HostId, groups};

/// An entry of the file that holds host settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingsOwner {
    /// By its position in `spec.hosts`.
    Host(usize),
    Group(String),
}

/// The entries that an edit changes.
#[derive(Default)]
pub struct PatchScope {
    /// Where something is added.
    pub holders: Vec<SettingsOwner>,
    /// The hosts that it is for. A flag is taken from their own entries too.
    pub hosts: Vec<usize>,
}

/// In a file without groups there are none, so that it stays valid for k0sctl.
fn group_called(name: &str, cluster: &Cluster) -> Option<SettingsOwner> {
    let defined = cluster.groups.iter().find(|own| own.to_lowercase() == name);
    let is_implied = !cluster.groups.is_empty() && groups::is_implied(name);
    let name = defined.cloned().or(is_implied.then(|| name.to_owned()))?;
    Some(SettingsOwner::Group(name))
}

impl PatchScope {
    pub fn of_hosts(hosts: Vec<usize>) -> Self {
        Self {
            holders: hosts.iter().copied().map(SettingsOwner::Host).collect(),
            hosts,
        }
    }

    /// The groups, if `selector` names groups and nothing else.
    pub fn of(selector: &Selector, picked: &BTreeSet<HostId>, cluster: &Cluster) -> Self {
        let mut scope = Self::of_hosts(picked.iter().map(|id| id.position()).collect());
        if let Some(names) = selector.plain_names()
            && let Some(groups) = names
                .iter()
                .map(|name| group_called(name, cluster))
                .collect()
        {
            scope.holders = groups;
        }
        scope
    }
}
