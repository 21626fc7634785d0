//! `muster render`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Error;
use super::options::Files;
use super::private_file::write_private;
use crate::config::{self, Cluster, Host, Invalid, source};
use crate::edit::patch::flat;
use crate::facts::LocalFacts;
use crate::k0s::keyring::Keyring;
use crate::observe::local;
use crate::render::keys::{Keys, Wanted};
use crate::render::worker_profiles::WorkerProfiles;
use crate::render::{
    self, Addresses, ClusterInputs, File, FileKind, HostInputs, Source, arguments,
};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The directory to write into, with one below it for each host
    #[arg(long, value_name = "DIR", required_unless_present = "k0sctl")]
    out: Option<PathBuf>,
    /// Print the file in the form that k0sctl accepts, with its groups written out on each host
    #[arg(long, conflicts_with_all = ["out", "k0s_version"])]
    k0sctl: bool,
}

/// The host's address, with its port where hosts share one.
fn directory_name(cluster: &Cluster, host: &Host) -> String {
    let is_shared = cluster
        .hosts
        .iter()
        .any(|other| other.id != host.id && other.address() == host.address());
    if is_shared {
        format!("{}_{}", host.address(), host.port().unwrap_or(22))
    } else {
        host.address().to_owned()
    }
}

fn write(root: &Path, file: &File) -> Result<(), Error> {
    let Source::Text(text) = &file.source else {
        return Ok(());
    };
    let path = root.join(file.path.trim_start_matches('/'));
    std::fs::create_dir_all(path.parent().unwrap_or(root)).map_err(Error::io(root.display()))?;
    write_private(&path, text.as_bytes())?;
    std::fs::set_permissions(&path, Permissions::from_mode(file.access.mode))
        .map_err(Error::io(path.display()))?;
    report::out(path.display());
    Ok(())
}

fn is_derived(host: &Host, file: &File) -> bool {
    host.files
        .iter()
        .any(|upload| upload.is_derived && upload.path == file.path)
}

/// A key's place, for the argument that names its file. No key is written here.
fn offline_keys(cluster: &Cluster) -> Keys {
    let mut keys = Keys::default();
    if cluster.options.encrypt_secrets {
        keys.keyring = Wanted::ByNew(Keyring::only(Keyring::default().next_key(String::new())));
    }
    keys
}

/// The arguments without which k0sctl would turn the encryption and the audit log off.
fn settings_for_k0sctl(cluster: &Cluster) -> Option<Value> {
    let (given, data_dir) = (
        cluster.k0s_config.as_ref()?,
        cluster.controllers().next()?.flags.data_dir(),
    );
    let mut config = given.clone();
    if cluster.options.encrypt_secrets {
        arguments::add_encryption(&mut config, data_dir);
    }
    if cluster.options.audit_log {
        arguments::add_audit_log(&mut config, data_dir);
    }
    let mut added = config.pointer("/spec/api/extraArgs")?.as_object()?.clone();
    added.retain(|name, _| given["spec"]["api"]["extraArgs"].get(name).is_none());
    (!added.is_empty()).then(|| json!({"spec": {"api": {"extraArgs": added}}}))
}

fn write_hosts(cluster: &Cluster, out: &Path) -> Result<(), Error> {
    for mistake in &cluster.mistakes {
        report::err(mistake.diagnostic(false));
    }
    let shared = ClusterInputs {
        cluster,
        local: &LocalFacts {
            files: local::describe_all(local::paths(cluster))?,
            ..LocalFacts::default()
        },
        addresses: Addresses::new(cluster, &Default::default()),
        dynamic_config: cluster.dynamic_config,
        dynamic: None,
        profiles: WorkerProfiles::default(),
        keys: offline_keys(cluster),
        joined_controller: None,
    };
    let bootstrap = cluster.serving_controllers().next().map(|host| host.id);
    for host in cluster.hosts.iter().filter(|host| !host.reset) {
        let root = out.join(directory_name(cluster, host));
        let inputs = HostInputs {
            host,
            facts: None,
            version: cluster.version.clone(),
            is_bootstrap: bootstrap == Some(host.id),
        };
        for file in render::host(&shared, &inputs).files.iter().filter(|file| {
            matches!(file.kind, FileKind::Service | FileKind::Config) || is_derived(host, file)
        }) {
            write(&root, file)?;
        }
    }
    Ok(())
}

fn own_paths(host: &Host) -> Vec<String> {
    let own = host.files.iter().filter(|file| !file.is_derived);
    own.map(|file| file.path.clone()).collect()
}

fn k0sctl_hooks(host: &Host) -> impl PartialEq + use<> {
    let mut known_to_k0sctl = host.hooks.clone();
    known_to_k0sctl.retain(|point, _| !point.name().starts_with("restart."));
    known_to_k0sctl
}

fn is_alike(a: &Host, b: &Host) -> bool {
    (a.role, &a.connection, &a.flags) == (b.role, &b.connection, &b.flags)
        && (&a.environment, k0sctl_hooks(a), own_paths(a))
            == (&b.environment, k0sctl_hooks(b), own_paths(b))
}

fn print_for_k0sctl(files: &Files) -> Result<(), Error> {
    let mut sources = source::read_all(&files.paths.config)?;
    let cluster = files.load_from(&sources)?;
    let texts: Vec<&str> = sources.iter().map(|source| source.text.as_str()).collect();
    let flat = flat::for_k0sctl(&texts, settings_for_k0sctl(&cluster).as_ref())
        .map_err(|(file, error)| Invalid::file(&sources[file].name, error.to_string()))?;
    for (source, text) in sources.iter_mut().zip(&flat.texts) {
        source.text.clone_from(text);
    }
    let is_faithful = config::load(&sources, &files.context()).is_ok_and(|again| {
        let mut pairs = cluster.hosts.iter().zip(&again.cluster.hosts);
        pairs.all(|(before, after)| is_alike(before, after))
    });
    if !is_faithful {
        return Err(Error::usage(
            "a variable decides a host's groups, role or flags, so the groups cannot be written out; fill it in first",
        ));
    }
    for key in flat.left_out {
        report::warning(format!(
            "`spec.{key}` is left out, as k0sctl has no such key"
        ));
    }
    report::out_unmasked(&flat.texts.join("\n---\n"));
    Ok(())
}

pub fn run(args: &Args) -> Result<(), Error> {
    match &args.out {
        Some(out) => write_hosts(&args.files.load()?, out),
        None => print_for_k0sctl(&args.files),
    }
}
