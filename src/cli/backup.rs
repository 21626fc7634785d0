//! `muster backup`.

use std::path::PathBuf;

use super::options::Target;
use super::{Error, Global, plan, session};
use crate::observe::unix_time;
use crate::plan::{Approval, Command, PhaseName, Request};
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
    let request = Request::on_all_hosts(Command::Backup { path: path.clone() });
    session::change(
        args.target.load(),
        Mode::Progress,
        global,
        async |session| {
            if !args.target.dry_run {
                session
                    .driver
                    .run(&request, Approval::Unlimited, &session::holder())
                    .await?;
                report::out(path.display());
                return Ok(());
            }
            let plan = plan::preview(session, &request).await?.plan;
            for warning in plan.notes.warnings.lines() {
                report::warning(warning);
            }
            for task in plan
                .phases
                .iter()
                .filter(|phase| phase.name == PhaseName::BackUp)
                .flat_map(|phase| phase.tasks())
            {
                let source = session.driver.name(task.host);
                report::out(format!(
                    "A backup from {source} would be saved as {}.",
                    path.display()
                ));
            }
            Ok(())
        },
    )
    .await
}
