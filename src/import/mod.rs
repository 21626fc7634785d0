//! From the facts of a running cluster to the file that describes it. Each look at the hosts tells of
//! more, so the file is made again until it stays the same.

mod entry;
mod k0s_yaml;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::config::HostId;
use crate::edit::inventory::InventoryHost;
use crate::edit::variables::Variables;
use crate::facts::{BACKUP_SCRIPT, Observed};
use crate::k0s::{Role, registries};
use crate::k8s::resources::Node;
use crate::render::arguments;
use crate::render::ledger::Ledger;
use crate::script;

/// The parts of the file.
#[derive(Default)]
pub struct Imported {
    pub hosts: Vec<InventoryHost>,
    /// `spec.k0s`.
    pub k0s: Value,
    /// `spec.options`.
    pub options: Value,
    pub variables: Variables,
}

fn address_of<'a>(node: &'a Node, kind: &str) -> Option<&'a str> {
    let mut addresses = node.status.addresses.iter();
    Some(&addresses.find(|address| address.r#type == kind)?.address)
}

/// The hosts that the cluster names and the file does not yet. They are reached as the first is.
fn unlisted(
    listed: &[InventoryHost],
    observed: &Observed,
    api_servers: &[String],
) -> Vec<InventoryHost> {
    let is_listed = |address: &str| {
        listed.iter().any(|host| host.address == address)
            || observed
                .reached()
                .any(|(_, facts)| facts.has_address(address))
    };
    let members = observed.control_plane.members.iter().flatten();
    let peers = members.map(|member| member.address());
    let controllers = peers.chain(api_servers.iter().map(String::as_str));
    let mut found = Vec::from_iter(controllers.map(|address| (address, Role::Controller)));

    let is_outside = observed
        .facts(HostId::at(0))
        .is_some_and(|facts| facts.has_lost(&listed[0].address));
    for (name, node) in observed.nodes.value().into_iter().flatten() {
        let mut reached = observed
            .reached()
            .filter(|(_, facts)| facts.role().is_some_and(Role::runs_pods));
        let is_known = reached.any(|(_, facts)| facts.joined_as().as_ref() == Some(name));
        let internal = address_of(node, "InternalIP");
        if is_known || found.iter().any(|(address, _)| Some(*address) == internal) {
            continue;
        }
        let external = if is_outside {
            address_of(node, "ExternalIP")
        } else {
            None
        };
        found.push((external.or(internal).unwrap_or(name), Role::Worker));
    }
    found.retain(|(address, _)| !is_listed(address));
    let entries = found.into_iter().map(|(address, role)| InventoryHost {
        address: address.to_owned(),
        role: Some(role),
        user: listed[0].user.clone(),
        port: listed[0].port,
        ..InventoryHost::default()
    });
    entries.collect()
}

/// Adds the options that a controller's script for scheduled backups was made from.
fn add_backups(imported: &mut Imported, text: &str) {
    let value = |name| script::value_in(text, name).filter(|value| !value.is_empty());
    let number = |name| value(name)?.parse::<u64>().ok();
    let (Some(every), Some(keep)) = (number("every"), number("keep")) else {
        return;
    };
    let every = humantime::format_duration(Duration::from_secs(every)).to_string();
    imported.options["backups"] = json!({"every": every, "keep": keep});
    // Any command may hold a secret.
    if let Some(copy) = value("copy") {
        imported.options["backups"]["copy"] = imported.variables.hide("BACKUP_COPY", &copy).into();
    }
    if let Some(recipients) = value("recipients") {
        imported.options["encryptBackupsTo"] = recipients.lines().collect();
    }
}

/// Whether a host has the files of `spec.options.registries`, which are not read back.
pub fn has_registries(observed: &Observed) -> bool {
    let mut ledgers = observed
        .reached()
        .flat_map(|(_, facts)| Ledger::read(facts));
    ledgers.any(|ledger| ledger.files.contains_key(registries::DROP_IN))
}

/// `listed` are the hosts of the file that was `observed`. `api_servers` are the addresses of
/// controllers that have no etcd to name them.
pub fn file(listed: &[InventoryHost], observed: &Observed, api_servers: &[String]) -> Imported {
    let mut imported = Imported::default();
    let controllers = Vec::from_iter(observed.joined_controllers());
    let flags = || controllers.iter().filter_map(|(_, facts)| facts.flags());
    let is_dynamic = flags().any(|flags| flags.is_on("enable-dynamic-config"));
    let version = controllers
        .iter()
        .filter_map(|(_, facts)| facts.version())
        .max();
    imported.k0s = json!({});
    if let Some(version) = version {
        imported.k0s["version"] = json!(version);
    }
    for (_, facts) in &controllers {
        if facts.keys().encrypts_secrets() {
            imported.options["encryptSecrets"] = true.into();
        }
        if arguments::has_audit_log(
            facts.k0s_config().unwrap_or_default(),
            &facts.paths.data_dir,
        ) {
            imported.options["auditLog"] = true.into();
        }
    }
    let mut scripts = controllers
        .iter()
        .filter_map(|(_, facts)| facts.text(BACKUP_SCRIPT));
    if let Some(text) = scripts.next() {
        add_backups(&mut imported, text);
    }
    // The settings are then in the API, and one in the file would overwrite an edit there.
    let mut configs = k0s_yaml::Configs::default();
    if is_dynamic {
        imported.k0s["dynamicConfig"] = true.into();
    } else {
        configs = k0s_yaml::Configs::of(&controllers, listed, &mut imported.variables);
    }
    if let Some(shared) = configs.shared {
        imported.k0s["config"] = shared;
    }
    let mut machines = BTreeSet::new();
    for (position, host) in listed.iter().enumerate() {
        let id = HostId::at(position);
        // etcd and the API may each know a machine by another of its addresses.
        if observed
            .facts(id)
            .is_some_and(|facts| !machines.insert(facts.identity()))
        {
            continue;
        }
        let mut entry = match observed.facts(id).filter(|facts| facts.flags().is_some()) {
            Some(facts) => entry::describe(host, facts, &mut imported.variables),
            None => entry::put_aside(host),
        };
        entry.settings.extend(
            configs
                .own
                .remove(&id)
                .map(|own| ("k0sConfig".to_owned(), own)),
        );
        imported.hosts.push(entry);
    }
    imported
        .hosts
        .extend(unlisted(listed, observed, api_servers));
    imported
}
