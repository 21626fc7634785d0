//! ssh_config text, as `vagrant ssh-config` prints it.

use std::collections::{BTreeMap, BTreeSet};

use super::{InventoryHost, lines, port, suggested_role};

/// The ssh_config settings that become a host's `ssh.options`.
const CARRIED: [&str; 7] = [
    "StrictHostKeyChecking",
    "UserKnownHostsFile",
    "IdentitiesOnly",
    "ProxyJump",
    "ProxyCommand",
    "HostKeyAlias",
    "CertificateFile",
];

/// A `Host` line of ssh_config, and the settings under it.
struct HostBlock<'a> {
    patterns: Vec<&'a str>,
    /// By lower-case name, each with the first value that the block gives it.
    settings: BTreeMap<String, &'a str>,
}

fn glob_matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

impl<'a> HostBlock<'a> {
    fn new(patterns: &'a str) -> Self {
        Self {
            patterns: patterns.split_whitespace().collect(),
            settings: BTreeMap::new(),
        }
    }

    /// The first pattern that names one host.
    fn alias(&self) -> Option<&'a str> {
        self.patterns
            .iter()
            .copied()
            .find(|pattern| !pattern.contains(['*', '?', '!']))
    }

    fn applies_to(&self, alias: &str) -> bool {
        let mut negated = self
            .patterns
            .iter()
            .filter_map(|pattern| pattern.strip_prefix('!'));
        if negated.any(|pattern| glob_matches(pattern, alias)) {
            return false;
        }
        self.patterns
            .iter()
            .any(|pattern| glob_matches(pattern, alias))
    }
}

fn unquote(value: &str) -> &str {
    let inside = value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inside.unwrap_or(value)
}

fn host_blocks(text: &str) -> Result<Vec<HostBlock<'_>>, String> {
    let mut blocks = Vec::new();
    let mut block = HostBlock::new("*");
    for (number, line) in lines(text) {
        let Some((key, value)) = line.split_once([' ', '\t', '=']) else {
            return Err(format!("line {number} has no value"));
        };
        let value = value.trim_start_matches([' ', '\t', '=']);
        match key.to_lowercase().as_str() {
            "host" => {
                blocks.push(block);
                block = HostBlock::new(value);
            }
            "match" | "include" => {
                return Err(format!(
                    "line {number}: `{key}` cannot be followed here; give the aliases as addresses, and ssh resolves them"
                ));
            }
            key => {
                block
                    .settings
                    .entry(key.to_owned())
                    .or_insert(unquote(value));
            }
        }
    }
    blocks.push(block);
    Ok(blocks)
}

/// As in ssh, the first value wins.
fn setting(blocks: &[&HostBlock], key: &str) -> Option<String> {
    let key = key.to_lowercase();
    let value = blocks.iter().find_map(|block| block.settings.get(&key))?;
    Some((*value).to_owned())
}

fn ssh_config_entry(alias: &str, all: &[HostBlock]) -> Result<InventoryHost, String> {
    let blocks: Vec<&HostBlock> = all.iter().filter(|block| block.applies_to(alias)).collect();
    let address = match setting(&blocks, "HostName") {
        Some(address) => address.replace("%h", alias),
        None => alias.to_owned(),
    };
    let mut options = BTreeMap::new();
    for key in CARRIED {
        if let Some(value) = setting(&blocks, key) {
            options.insert(key.to_owned(), value);
        }
    }
    Ok(InventoryHost {
        address,
        user: setting(&blocks, "User"),
        port: setting(&blocks, "Port").as_deref().map(port).transpose()?,
        key_path: setting(&blocks, "IdentityFile"),
        options,
        role: suggested_role(&[alias]),
        ..InventoryHost::default()
    })
}

/// Reads ssh_config text: one host for each `Host` line that names one.
pub fn ssh_config(text: &str) -> Result<Vec<InventoryHost>, String> {
    let blocks = host_blocks(text)?;
    let mut seen = BTreeSet::new();
    let mut entries = Vec::new();
    for block in &blocks {
        if let Some(alias) = block.alias()
            && seen.insert(alias)
        {
            entries.push(ssh_config_entry(alias, &blocks)?);
        }
    }
    Ok(entries)
}
