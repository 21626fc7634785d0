//! `muster validate`.

use super::Error;
use super::options::Files;
use crate::config::Invalid;
use crate::config::Mistake;
use crate::report;
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
}

pub fn run(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    // A file with no version describes whatever runs, and only a plan can tell if that has the overlap.
    let is_fatal = |mistake: &Mistake| cluster.version.is_some() || !mistake.is_overlap();
    let diagnostics = cluster
        .mistakes
        .iter()
        .map(|mistake| mistake.diagnostic(is_fatal(mistake)));
    if cluster.mistakes.iter().any(is_fatal) {
        return Err(Invalid(diagnostics.collect()).into());
    }
    diagnostics.for_each(report::err);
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
