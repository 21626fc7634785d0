//! `muster restore` and `muster recover`.

use std::path::PathBuf;

use super::options::{ConnectArgs, Force, Format, Rollout};
use super::session::Session;
use super::{Error, Global, archive, confirmed};
use crate::config::Cluster;
use crate::config::select::Selector;
use crate::observe::scratch;
use crate::plan::{Command, selection};
use crate::report;

#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    target: ConnectArgs,
    /// Go on without these hosts, which are off or gone; may be repeated or comma-separated
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    lost: Vec<String>,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    rollout: Rollout,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A local archive, one that `backup --list` shows, or `latest`
    #[arg(value_name = "ARCHIVE")]
    archive: PathBuf,
    #[command(flatten)]
    identity: archive::Identity,
    #[command(flatten)]
    common: RecoverArgs,
}

impl RecoverArgs {
    fn load(&self) -> Result<Cluster, Error> {
        let mut cluster = self.rollout.load(&self.target)?;
        if !self.lost.is_empty() {
            let lost = selection::select(&Selector::new(&self.lost), &cluster, None);
            let lost = lost.map_err(|_| {
                Error::usage(
                    "--lost names a host that the file lacks; give its address as it is there",
                )
            })?;
            for id in lost {
                cluster.hosts[id.position()].is_lost = true;
            }
        }
        Ok(cluster)
    }

    async fn carry_out(
        &self,
        session: &Session,
        command: Command,
        question: &str,
    ) -> Result<(), Error> {
        confirmed::carry_out(session, command, &self.rollout, self.force, question).await
    }

    async fn run(
        &self,
        global: &Global,
        work: impl AsyncFnOnce(&Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        confirmed::in_session(self.load(), &self.rollout, global, work).await
    }
}

pub async fn restore(args: RestoreArgs, global: &Global) -> Result<(), Error> {
    let work = async |session: &Session| {
        let local = archive::locate(&session.driver, &args.archive, &args.identity).await?;
        let command = Command::Restore {
            archive: local.path.clone(),
        };
        let question = "Put the cluster back to this backup, and undo all that has changed since?";
        args.common.carry_out(session, command, question).await
    };
    args.common.run(global, work).await
}

pub async fn recover(args: RecoverArgs, global: &Global) -> Result<(), Error> {
    let scratch = scratch::directory()?;
    let command = Command::Recover {
        scratch: scratch.path().to_owned(),
    };
    let question = "Recover the cluster in this way?";
    args.run(global, async |session| {
        args.carry_out(session, command, question).await
    })
    .await?;
    if !args.rollout.dry_run.is_on && args.rollout.output.format == Format::Text {
        report::prose("`muster apply` joins any controller that is left out.");
    }
    Ok(())
}
