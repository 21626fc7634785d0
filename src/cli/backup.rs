//! `muster backup`.

use std::path::PathBuf;

use super::session::{self, Target};
use super::{Error, Global};
use crate::config::select::Selector;
use crate::observe::unix_time;
use crate::phase::{RunError, backup, run_hooks, survey};
use crate::report::{self, Mode};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The archive to write [default: k0s_backup_<unix time>.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let path = args
        .output
        .unwrap_or_else(|| format!("k0s_backup_{}.tar.gz", unix_time()).into());
    if path.exists() {
        return Err(Error::usage(format!(
            "{} exists, and a backup overwrites nothing",
            path.display()
        )));
    }
    session::change(args.target.load(), Mode::Text, global, async |fleet| {
        if args.target.dry_run {
            let survey = survey::take(fleet, &Selector::default()).await?;
            let source = &fleet.cluster.hosts[backup::source(fleet, &survey)?].name;
            report::out(format!(
                "A backup from {source} would be saved as {}.",
                path.display()
            ));
            return Ok(());
        }
        run_hooks(fleet, "connect.after", 0..fleet.cluster.hosts.len())
            .await
            .map_err(RunError::from)?;
        backup::save(
            fleet,
            &survey::take(fleet, &Selector::default()).await?,
            &path,
        )
        .await?;
        report::out(path.display());
        Ok(())
    })
    .await
}
