//! `muster init`: prints a new, valid config for a list of hosts, or for a running cluster.

mod from_cluster;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Error, Global};
use crate::config::source::SourceText;
use crate::config::{self, Cluster, LoadContext, tree};
use crate::edit::balancing::{self, Front};
use crate::edit::inventory::{self, InventoryHost};
use crate::edit::new_file::{self, Settings};
use crate::edit::variables::Variables;
use crate::k0s::{Role, Version, config as k0s_config};
use crate::{digest, report};

/// The arguments of `muster init`.
#[derive(clap::Args)]
pub struct Args {
    /// The hosts; they can also be given on standard input
    #[arg(value_name = "[USER@]ADDRESS[:PORT]")]
    addresses: Vec<String>,
    /// Read hosts from ssh_config text, as `vagrant ssh-config` prints it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    from_ssh_config: Option<PathBuf>,
    /// Read hosts from an Ansible inventory, or from the output of `ansible-inventory --list`
    #[arg(long, value_name = "FILE")]
    from_ansible: Option<PathBuf>,
    /// Describe the running cluster that this controller is part of; other hosts may be given too
    #[arg(long, value_name = "[USER@]ADDRESS[:PORT]", conflicts_with_all = ["from_ssh_config", "from_ansible", "controller_count", "k0s", "k0s_version", "virtual_ip", "external_address"])]
    from_cluster: Option<String>,
    /// Save the values of that cluster's secrets in this file, as a script that exports them
    #[arg(long, value_name = "FILE", requires = "from_cluster")]
    env_out: Option<PathBuf>,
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
    /// The k0s version
    #[arg(long, value_name = "VERSION")]
    k0s_version: Option<Version>,
    /// An unused address on the controllers' network, which they pass among them
    #[arg(
        long,
        value_name = "ADDRESS/PREFIX",
        conflicts_with = "external_address"
    )]
    virtual_ip: Option<IpNet>,
    /// The address of your load balancer in front of the controllers
    #[arg(long, value_name = "ADDRESS")]
    external_address: Option<String>,
}

/// The path that stands for standard input.
const STDIN: &str = "-";

fn read(path: &Path) -> Result<String, Error> {
    let source = if path == Path::new(STDIN) {
        SourceText::from_reader("<stdin>".to_owned(), None, std::io::stdin())?
    } else {
        SourceText::read(path)?
    };
    match config::wrapping(&source) {
        Some(problem) => Err(unusable(path, &problem)),
        None => Ok(source.unix_text()),
    }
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
            "{} is not read; to include it, run `ansible-inventory -i FILE --list | muster init --from-ansible -`",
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

fn front(args: &Args) -> Front {
    match (args.virtual_ip, &args.external_address) {
        (Some(address), _) => Front::VirtualIp {
            address,
            password: digest::nonce()[..8].to_owned(),
        },
        (None, Some(address)) => Front::External(address.clone()),
        (None, None) => Front::None,
    }
}

/// `spec.k0s` for a new cluster; null if it needs none.
fn k0s_section(args: &Args, hosts: &[InventoryHost]) -> Result<Value, Error> {
    let mut k0s = Value::Null;
    if args.k0s {
        k0s["config"] = json!(tree::value(include_str!("../../../templates/k0s.yaml")));
    }
    if let Some(version) = &args.k0s_version {
        k0s["version"] = json!(version);
    }
    let (front, roles) = (
        front(args),
        new_file::assign_roles(hosts, args.controller_count),
    );
    let controllers = roles.into_iter().filter(|role| role.is_controller());
    if controllers.count() > 1 || !matches!(front, Front::None) {
        let settings = balancing::settings(&front, args.k0s_version.as_ref()).ok_or_else(|| {
            Error::usage(
                "before k0s v1.36, the workers need a load balancer to outlive a controller. \
                 Give its address with --external-address, or leave --k0s-version out",
            )
        })?;
        k0s_config::merge(&mut k0s, &settings);
    }
    Ok(k0s)
}

fn load(text: &str, variables: &Variables) -> Result<Cluster, Error> {
    let source = SourceText::from_reader("the new file".to_owned(), None, text.as_bytes())?;
    let context = LoadContext {
        variable: &|name| variables.0.get(name).cloned(),
        version: None,
    };
    Ok(config::load(&[source], &context)?.cluster)
}

pub async fn run(args: &Args, global: &Global) -> Result<(), Error> {
    let mut settings = Settings {
        cluster_name: args.cluster_name.clone(),
        controller_count: args.controller_count,
        user: args.user.clone(),
        key_path: args.key_path.clone(),
        k0s: Value::Null,
        options: json!({"backups": {"every": "12h", "keep": 10}, "encryptSecrets": true}),
    };
    let text = if let Some(controller) = &args.from_cluster {
        let addresses = [controller].into_iter().chain(&args.addresses);
        let hosts: Result<Vec<_>, _> = addresses.map(|text| inventory::address(text)).collect();
        from_cluster::file(
            hosts.map_err(Error::Usage)?,
            &settings,
            args.env_out.as_deref(),
            global,
        )
        .await?
    } else {
        let hosts = entries(args)?;
        settings.k0s = k0s_section(args, &hosts)?;
        let text = new_file::text(&hosts, &settings);
        for mistake in load(&text, &Variables::default())?.mistakes {
            report::warning(mistake.message);
        }
        text
    };
    report::out_unmasked(&text);
    Ok(())
}
