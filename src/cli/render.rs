//! `muster render`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::options::Files;
use super::{Error, session};
use crate::config::{Cluster, Host};
use crate::facts::LocalFacts;
use crate::observe::local;
use crate::render::profile::Profiles;
use crate::render::{self, Addresses, ClusterInputs, File, HostInputs, Kind, Source};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The directory to write into, with one below it for each host
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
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
    session::write_private(&path, text.as_bytes())?;
    std::fs::set_permissions(&path, Permissions::from_mode(file.access.mode))
        .map_err(Error::io(path.display()))?;
    report::out(path.display());
    Ok(())
}

pub fn run(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    let shared = ClusterInputs {
        cluster: &cluster,
        local: &LocalFacts {
            files: local::describe_all(local::paths(&cluster))?,
            ..LocalFacts::default()
        },
        addresses: Addresses::new(&cluster, &Default::default()),
        dynamic_config: cluster.dynamic_config,
        profiles: Profiles::default(),
        joined_controller: None,
    };
    let bootstrap = cluster
        .controllers()
        .find(|host| !host.reset)
        .map(|host| host.id);
    for host in cluster.hosts.iter().filter(|host| !host.reset) {
        let root = args.out.join(directory_name(&cluster, host));
        let inputs = HostInputs {
            host,
            facts: None,
            version: cluster.version.clone(),
            is_bootstrap: bootstrap == Some(host.id),
        };
        for file in render::host(&shared, &inputs)
            .files
            .iter()
            .filter(|file| file.kind == Kind::Service)
        {
            write(&root, file)?;
        }
    }
    Ok(())
}
