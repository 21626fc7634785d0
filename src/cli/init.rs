//! `muster init`: prints a new, valid config for a list of hosts.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Error;
use crate::config::inventory::{self, InventoryHost};
use crate::config::source::SourceText;
use crate::config::{self, LoadContext, file, tree};
use crate::k0s::Role;
use crate::report;
use crate::text::indent;

/// The arguments of `muster init`.
#[derive(clap::Args)]
pub struct Args {
    /// The hosts; they can also be given on standard input
    #[arg(value_name = "[USER@]ADDRESS[:PORT]")]
    addresses: Vec<String>,
    /// Read hosts from ssh_config text, as `vagrant ssh-config` prints it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    from_ssh_config: Option<PathBuf>,
    /// Read hosts from an Ansible inventory, in INI or YAML
    #[arg(long, value_name = "FILE")]
    from_ansible: Option<PathBuf>,
    /// How many of the hosts are controllers [default: those whose name or group says so, or 1]
    #[arg(short = 'C', long, value_name = "N")]
    controller_count: Option<usize>,
    /// The cluster's name
    #[arg(short = 'n', long, value_name = "NAME", default_value = "k0s-cluster")]
    cluster_name: String,
    /// The SSH user, where a host names none
    #[arg(short, long)]
    user: Option<String>,
    /// The SSH key, where a host names none
    #[arg(short = 'i', long, value_name = "FILE")]
    key_path: Option<String>,
    /// Include a k0s configuration to start from
    #[arg(long)]
    k0s: bool,
}

/// The path that stands for standard input.
const STDIN: &str = "-";

fn read(path: &Path) -> Result<String, Error> {
    let source = if path == Path::new(STDIN) {
        SourceText::from_reader("<stdin>".to_owned(), None, std::io::stdin())?
    } else {
        SourceText::read(path)?
    };
    Ok(source.text)
}

fn unusable(path: &Path, problem: &str) -> Error {
    if path == Path::new(STDIN) {
        Error::usage(format!("<stdin>: {problem}"))
    } else {
        Error::usage(format!("{}: {problem}", path.display()))
    }
}

/// A file that an option names has to yield a host.
fn require_hosts(
    path: &Path,
    found: Result<Vec<InventoryHost>, String>,
) -> Result<Vec<InventoryHost>, Error> {
    match found {
        Ok(entries) if entries.is_empty() => Err(unusable(path, "it names no host")),
        Ok(entries) => Ok(entries),
        Err(problem) => Err(unusable(path, &problem)),
    }
}

fn from_ssh_config(path: &Path) -> Result<Vec<InventoryHost>, Error> {
    require_hosts(path, inventory::ssh_config(&read(path)?))
}

fn from_ansible(path: &Path) -> Result<Vec<InventoryHost>, Error> {
    let mut warnings = Vec::new();
    let found = inventory::ansible(&read(path)?, &mut warnings);
    let beside = ["group_vars", "host_vars"].map(|name| path.with_file_name(name));
    for directory in beside
        .iter()
        .filter(|directory| path != Path::new(STDIN) && directory.is_dir())
    {
        warnings.push(format!(
            "{} is not read; check each host's user, port and key",
            directory.display()
        ));
    }
    for warning in warnings {
        report::warning(warning);
    }
    require_hosts(path, found)
}

fn from_pipe() -> Result<Vec<InventoryHost>, Error> {
    let path = Path::new(STDIN);
    inventory::addresses(&read(path)?).map_err(|problem| unusable(path, &problem))
}

fn entries(args: &Args) -> Result<Vec<InventoryHost>, Error> {
    let mut entries = Vec::new();
    for address in &args.addresses {
        entries.push(inventory::address(address).map_err(Error::Usage)?);
    }
    if let Some(path) = &args.from_ssh_config {
        entries.extend(from_ssh_config(path)?);
    }
    if let Some(path) = &args.from_ansible {
        entries.extend(from_ansible(path)?);
        let names_controller = entries
            .iter()
            .any(|entry| entry.role.is_some_and(Role::is_controller));
        if !names_controller && entries.len() > 1 && args.controller_count.is_none() {
            report::warning(
                "no group is named for controllers, so the roles were guessed; check them",
            );
        }
    }
    let names_a_file = args.from_ssh_config.is_some() || args.from_ansible.is_some();
    if !names_a_file && !std::io::stdin().is_terminal() {
        entries.extend(from_pipe()?);
    }
    if entries.is_empty() {
        for address in ["10.0.0.1", "10.0.0.2"] {
            entries.push(InventoryHost {
                address: address.to_owned(),
                ..InventoryHost::default()
            });
        }
    }
    Ok(entries)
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
fn assign_roles(entries: &[InventoryHost], controller_count: Option<usize>) -> Vec<Role> {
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

/// A value as YAML that substitution leaves alone.
fn scalar(text: &str) -> String {
    tree::to_yaml(&json!(text)).trim_end().replace('$', "$$")
}

/// The keys of an `ssh` section.
fn login(entry: &InventoryHost, args: &Args) -> String {
    let mut lines = vec![format!("address: {}", scalar(&entry.address))];
    if let Some(user) = entry.user.as_ref().or(args.user.as_ref()) {
        lines.push(format!("user: {}", scalar(user)));
    }
    if let Some(port) = entry.port {
        lines.push(format!("port: {port}"));
    }
    if let Some(path) = entry.key_path.as_ref().or(args.key_path.as_ref()) {
        lines.push(format!("keyPath: {}", scalar(path)));
    }
    if !entry.options.is_empty() {
        lines.push("options:".to_owned());
    }
    for (key, value) in &entry.options {
        lines.push(format!("  {}: {}", scalar(key), scalar(value)));
    }
    if let Some(bastion) = &entry.bastion {
        lines.push(format!("bastion:\n{}", login(bastion, args)));
    }
    indent(&lines.join("\n"), "  ")
}

fn host(entry: &InventoryHost, role: Role, args: &Args) -> String {
    let mut text = format!("ssh:\n{}", login(entry, args));
    if let Some(address) = &entry.private_address {
        text += &format!("\nprivateAddress: {}", scalar(address));
    }
    format!("    - role: {role}\n{}", indent(&text, "      "))
}

pub fn run(args: &Args) -> Result<(), Error> {
    let entries = entries(args)?;
    let roles = assign_roles(&entries, args.controller_count);
    let mut hosts = Vec::new();
    for (entry, role) in entries.iter().zip(roles) {
        hosts.push(host(entry, role, args));
    }
    let mut text = format!(
        "apiVersion: {}\nkind: Cluster\nmetadata:\n  name: {}\nspec:\n  hosts:\n{}\n",
        file::API_VERSION,
        scalar(&args.cluster_name),
        hosts.join("\n")
    );
    if args.k0s {
        text += &format!(
            "  k0s:\n    config:\n{}\n",
            indent(include_str!("../../templates/k0s.yaml"), "      ")
        );
    }
    let source = SourceText::from_reader("the new file".to_owned(), None, text.as_bytes())?;
    config::load(&[source], &LoadContext::from_environment(None))?;
    report::out_unmasked(&text);
    Ok(())
}
