//! The text of a new config for a list of hosts.

use serde_json::{Value, json};

use super::inventory::InventoryHost;
use super::variables::to_yaml;
use crate::config::file;
use crate::k0s::Role;
use crate::text::indent;

/// What a new file says besides its hosts.
#[derive(Clone)]
pub struct Settings {
    pub cluster_name: String,
    /// With none, the controllers are those whose name or group says so, or else one host.
    pub controller_count: Option<usize>,
    /// For a host that names no user.
    pub user: Option<String>,
    /// For a host that names no key.
    pub key_path: Option<String>,
    /// `spec.k0s`; null for none.
    pub k0s: Value,
    /// `spec.options`; null for none.
    pub options: Value,
}

/// Those that are called controllers are the first to be made one, and those called workers the last.
fn controller_rank(entry: &InventoryHost) -> u8 {
    match entry.role {
        Some(Role::Controller | Role::ControllerWorker | Role::Single) => 0,
        None => 1,
        Some(Role::Worker) => 2,
    }
}

/// The role of each entry, in the same order.
pub fn assign_roles(entries: &[InventoryHost], controller_count: Option<usize>) -> Vec<Role> {
    let named = entries
        .iter()
        .filter(|entry| entry.role.is_some_and(Role::is_controller))
        .count();
    let mut controllers: Vec<usize> = (0..entries.len()).collect();
    controllers.sort_by_key(|&i| controller_rank(&entries[i]));
    controllers.truncate(controller_count.unwrap_or(named.max(1)));

    let mut roles = vec![Role::Worker; entries.len()];
    for i in controllers {
        roles[i] = match entries[i].role {
            Some(role) if role.is_controller() => role,
            _ => Role::Controller,
        };
    }
    roles
}

fn scalar(text: &str) -> String {
    to_yaml(&json!(text))
}

/// The keys of an `ssh` section.
fn login(entry: &InventoryHost, settings: &Settings) -> String {
    let mut lines = vec![format!("address: {}", scalar(&entry.address))];
    if let Some(user) = entry.user.as_ref().or(settings.user.as_ref()) {
        lines.push(format!("user: {}", scalar(user)));
    }
    if let Some(port) = entry.port {
        lines.push(format!("port: {port}"));
    }
    if let Some(path) = entry.key_path.as_ref().or(settings.key_path.as_ref()) {
        lines.push(format!("keyPath: {}", scalar(path)));
    }
    if !entry.options.is_empty() {
        lines.push("options:".to_owned());
    }
    for (key, value) in &entry.options {
        lines.push(format!("  {}: {}", scalar(key), scalar(value)));
    }
    if let Some(bastion) = &entry.bastion {
        lines.push(format!("bastion:\n{}", login(bastion, settings)));
    }
    indent(&lines.join("\n"), "  ")
}

fn host(entry: &InventoryHost, role: Role, settings: &Settings) -> String {
    let mut text = format!("ssh:\n{}", login(entry, settings));
    if let Some(address) = &entry.private_address {
        text += &format!("\nprivateAddress: {}", scalar(address));
    }
    if !entry.settings.is_empty() {
        text += &format!("\n{}", to_yaml(&json!(entry.settings)));
    }
    format!("    - role: {role}\n{}", indent(&text, "      "))
}

pub fn text(entries: &[InventoryHost], settings: &Settings) -> String {
    let roles = assign_roles(entries, settings.controller_count);
    let mut hosts = Vec::new();
    for (entry, role) in entries.iter().zip(roles) {
        hosts.push(host(entry, role, settings));
    }
    let mut text = format!(
        "apiVersion: {}\nkind: Cluster\nmetadata:\n  name: {}\nspec:\n  hosts:\n{}\n",
        file::API_VERSION,
        scalar(&settings.cluster_name),
        hosts.join("\n")
    );
    if !settings.k0s.is_null() {
        text += "  k0s:\n";
    }
    for key in ["version", "dynamicConfig", "config"] {
        if let Some(value) = settings.k0s.get(key) {
            text += &format!("{}\n", indent(&to_yaml(&json!({key: value})), "    "));
        }
    }
    if !settings.options.is_null() {
        text +=
            "  # k0sctl lacks these keys; `muster render --k0sctl` prints the file without them.\n";
        text += &format!(
            "{}\n",
            indent(&to_yaml(&json!({"options": settings.options})), "  ")
        );
    }
    text
}
