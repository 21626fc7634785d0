//! `muster init`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Error;
use super::inventory::{self, Entry};
use crate::config::source::Source;
use crate::config::{self, Context, file, tree};
use crate::k0s::Role;
use crate::report;
use crate::text::indent;

#[derive(clap::Args)]
pub struct Args {
    /// Hosts, which may also come on standard input
    #[arg(value_name = "[USER@]ADDRESS[:PORT]")]
    addresses: Vec<String>,
    /// Take hosts from ssh_config text, as `vagrant ssh-config` prints it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    from_ssh_config: Option<PathBuf>,
    /// Take hosts from an Ansible inventory, in INI or YAML
    #[arg(long, value_name = "FILE", alias = "from-inventory")]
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

fn read(path: &Path) -> Result<String, Error> {
    Ok(if path == Path::new("-") {
        Source::from_reader("<stdin>".to_owned(), None, std::io::stdin())
    } else {
        Source::read(path)
    }?
    .text)
}

fn entries(args: &Args) -> Result<Vec<Entry>, Error> {
    let mut entries: Vec<Entry> = args
        .addresses
        .iter()
        .map(|address| inventory::address(address))
        .collect::<Result<_, _>>()
        .map_err(Error::Usage)?;
    type Reader = fn(&str) -> Result<Vec<Entry>, String>;
    let piped = (args.from_ssh_config.is_none()
        && args.from_ansible.is_none()
        && !std::io::stdin().is_terminal())
    .then(|| "-".into());
    let readers: [(&Option<PathBuf>, Reader); 3] = [
        (&args.from_ssh_config, inventory::ssh_config),
        (&args.from_ansible, inventory::ansible),
        (&piped, inventory::addresses),
    ];
    for (path, reader) in readers
        .into_iter()
        .filter_map(|(path, reader)| Some((path.as_ref()?, reader)))
    {
        let found = reader(&read(path)?).and_then(|found| {
            if found.is_empty() && piped.is_none() {
                Err("it names no host".to_owned())
            } else {
                Ok(found)
            }
        });
        entries.extend(found.map_err(|problem| {
            Error::usage(format!(
                "{}: {problem}",
                if path == Path::new("-") {
                    "<stdin>".as_ref()
                } else {
                    path.as_path()
                }
                .display()
            ))
        })?);
    }
    if entries.is_empty() {
        entries.extend(["10.0.0.1", "10.0.0.2"].map(|address| Entry {
            address: address.to_owned(),
            ..Entry::default()
        }));
    }
    Ok(entries)
}

/// A value as YAML that substitution leaves alone.
fn scalar(text: &str) -> String {
    tree::to_yaml(&json!(text)).trim_end().replace('$', "$$")
}

fn host(entry: &Entry, role: Role, args: &Args) -> String {
    let mut lines = vec![
        format!("- role: {role}"),
        "  ssh:".to_owned(),
        format!("    address: {}", scalar(&entry.address)),
    ];
    lines.extend(
        entry
            .user
            .as_ref()
            .or(args.user.as_ref())
            .map(|user| format!("    user: {}", scalar(user))),
    );
    lines.extend(entry.port.map(|port| format!("    port: {port}")));
    lines.extend(
        entry
            .key_path
            .as_ref()
            .or(args.key_path.as_ref())
            .map(|path| format!("    keyPath: {}", scalar(path))),
    );
    lines.extend((!entry.options.is_empty()).then(|| "    options:".to_owned()));
    lines.extend(
        entry
            .options
            .iter()
            .map(|(key, value)| format!("      {}: {}", scalar(key), scalar(value))),
    );
    indent(&lines.join("\n"), "    ")
}

pub fn run(args: &Args) -> Result<(), Error> {
    let entries = entries(args)?;
    // Those that are called controllers are the first to be made one, and those called workers the last.
    let mut ranked: Vec<usize> = (0..entries.len()).collect();
    ranked.sort_by_key(|&i| {
        entries[i]
            .role
            .map_or(1, |role| if role.is_controller() { 0 } else { 2 })
    });
    let named = entries
        .iter()
        .filter(|entry| entry.role.is_some_and(Role::is_controller))
        .count();
    ranked.truncate(args.controller_count.unwrap_or(named.max(1)));
    let role = |i: usize| {
        if ranked.contains(&i) {
            entries[i]
                .role
                .filter(|role| role.is_controller())
                .unwrap_or(Role::Controller)
        } else {
            Role::Worker
        }
    };
    let hosts: Vec<String> = entries
        .iter()
        .enumerate()
        .map(|(i, entry)| host(entry, role(i), args))
        .collect();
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
    config::load(
        &[Source::from_reader(
            "the new file".to_owned(),
            None,
            text.as_bytes(),
        )?],
        &Context::from_environment(None),
    )?;
    report::out(text);
    Ok(())
}
