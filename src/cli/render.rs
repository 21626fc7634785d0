//! `muster render`.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::Error;
use super::session::{self, Files};
use crate::observe::local::{self, Local};
use crate::render::{self, Addresses, Kind, Setting, Source, Subject};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The directory to write into, with one below it for each host
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    let local = Local {
        files: local::describe_all(local::paths(&cluster))?,
        ..Local::default()
    };
    let addresses = Addresses::new(&cluster, |_| None);
    let setting = Setting {
        cluster: &cluster,
        local: &local,
        addresses: &addresses,
        dynamic_config: cluster.dynamic_config,
        model: None,
    };
    let founder = cluster
        .hosts
        .iter()
        .position(|host| host.role.is_controller() && !host.reset);
    let mut sharing: BTreeMap<&str, usize> = BTreeMap::new();
    cluster
        .hosts
        .iter()
        .for_each(|host| *sharing.entry(host.address()).or_default() += 1);

    for (index, host) in cluster
        .hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| !host.reset)
    {
        let port = if sharing[host.address()] > 1 {
            format!("_{}", host.port().unwrap_or(22))
        } else {
            String::new()
        };
        let root = args.out.join(format!("{}{port}", host.address()));
        let wanted = render::host(
            &setting,
            &Subject {
                index,
                facts: None,
                version: cluster.version.clone(),
                founder: founder == Some(index),
            },
        );
        for file in wanted
            .files
            .iter()
            .filter(|file| file.kind == Kind::Service)
        {
            let (path, Source::Text(text)) =
                (root.join(file.path.trim_start_matches('/')), &file.source)
            else {
                continue;
            };
            std::fs::create_dir_all(path.parent().unwrap_or(&root))
                .map_err(Error::io(root.display()))?;
            session::write_private(&path, text.as_bytes())?;
            std::fs::set_permissions(&path, Permissions::from_mode(file.access.mode))
                .map_err(Error::io(path.display()))?;
            report::out(path.display());
        }
    }
    Ok(())
}
