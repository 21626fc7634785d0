//! Lists of hosts that `init` reads: plain addresses, ssh_config text and Ansible inventories.

mod ansible;
mod members;
mod ssh_config;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub use ansible::ansible;
pub use ssh_config::ssh_config;

use crate::k0s::Role;

/// One host of a list, with what the list says about reaching it.
#[derive(Clone, Default)]
pub struct InventoryHost {
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_path: Option<String>,
    pub options: BTreeMap<String, String>,
    pub private_address: Option<String>,
    pub bastion: Option<Box<InventoryHost>>,
    /// What its name or its groups suggest.
    pub role: Option<Role>,
    /// Further keys of its entry.
    pub settings: Map<String, Value>,
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("`{text}` is not a port"))
}

/// Reads `[user@]address[:port]`.
pub fn address(text: &str) -> Result<InventoryHost, String> {
    let mut entry = InventoryHost::default();
    let mut rest = text;
    if let Some((user, place)) = rest.rsplit_once('@') {
        entry.user = Some(user.to_owned());
        rest = place;
    }
    if let Some((address, number)) = rest.rsplit_once(':')
        && (!address.contains(':') || address.ends_with(']'))
    {
        entry.port = Some(port(number)?);
        rest = address;
    }
    entry.address = rest.trim_matches(['[', ']']).to_owned();
    Ok(entry)
}

/// The lines that say something, with their numbers.
fn lines(text: &str) -> Vec<(usize, &str)> {
    let mut lines = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let comment = line.find(" #").into_iter().chain(line.find("\t#")).min();
        let line = line[..comment.unwrap_or(line.len())].trim();
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            lines.push((index + 1, line));
        }
    }
    lines
}

/// Reads addresses that white space separates.
pub fn addresses(text: &str) -> Result<Vec<InventoryHost>, String> {
    let mut entries = Vec::new();
    for (_, line) in lines(text) {
        for word in line.split_whitespace() {
            entries.push(address(word)?);
        }
    }
    Ok(entries)
}

fn mentions(names: &[&str], words: &[&str]) -> bool {
    names.iter().any(|name| {
        let name = name.to_lowercase();
        words.iter().any(|word| name.contains(word))
    })
}

fn suggested_role(names: &[&str]) -> Option<Role> {
    let controller = mentions(names, &["control", "master"]);
    let worker = mentions(names, &["worker", "kube_node", "kube-node", "agent"]);
    if controller && worker {
        Some(Role::ControllerWorker)
    } else if controller {
        Some(Role::Controller)
    } else if worker {
        Some(Role::Worker)
    } else {
        None
    }
}
