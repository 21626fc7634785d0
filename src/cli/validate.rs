//! `muster validate`.

use super::Error;
use super::options::Files;
use crate::config::Invalid;
use crate::report;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    if !cluster.mistakes.is_empty() {
        let errors = cluster
            .mistakes
            .iter()
            .map(|mistake| mistake.diagnostic(true));
        return Err(Invalid(errors.collect()).into());
    }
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
