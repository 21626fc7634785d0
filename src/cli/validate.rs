//! `muster validate`.

use super::Error;
use super::options::Files;
use crate::report;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    let controllers = cluster
        .hosts
        .iter()
        .filter(|host| host.role.is_controller())
        .count();
    let version = cluster
        .version
        .map(|version| format!(", k0s {version}"))
        .unwrap_or_default();
    report::out(format!(
        "{} is valid: {}, {}{version}.",
        cluster.name,
        count(controllers, "controller"),
        count(cluster.hosts.len() - controllers, "worker")
    ));
    Ok(())
}
