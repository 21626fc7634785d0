//! `muster restore` and `muster recover`.

use std::path::PathBuf;

use super::options::{ConnectArgs, Force, Format, Rollout};
use super::session::{self, Session};
use super::{Error, Global, archive, plan, reset};
use crate::config::Cluster;
use crate::config::select::Selector;
use crate::observe::local;
use crate::plan::{Approval, Command, Request, selection};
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
    common: RecoverArgs,
}

impl RecoverArgs {
    fn load(&self) -> Result<Cluster, Error> {
        let mut cluster = self.rollout.load(&self.target)?;
        if !self.lost.is_empty() {
            for id in selection::select(&Selector::new(&self.lost), &cluster, None)? {
                cluster.hosts[id.position()].is_lost = true;
            }
        }
        Ok(cluster)
    }

    /// Shows the plan, asks, and runs it.
    async fn carry_out(
        &self,
        session: &Session,
        command: Command,
        question: &str,
    ) -> Result<(), Error> {
        let request = Request::on_all_hosts(command).allowing(self.rollout.allow.consents());
        if self.rollout.dry_run.is_on {
            let plan = reset::preview(session, &request).await?;
            session.reporter.clear();
            return plan::print(&plan, self.rollout.output);
        }
        let first = session
            .driver
            .prepare(&request, Approval::Unlimited)
            .await?;
        if !first.phases.is_empty() && !self.force.is_on {
            reset::confirm(session, &first, question.to_owned()).await?;
        }
        let holder = session::holder();
        Ok(session
            .driver
            .execute(&request, first, Approval::Unlimited, &holder)
            .await?)
    }

    async fn run(
        &self,
        global: &Global,
        work: impl AsyncFnOnce(&Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.rollout.dry_run.is_on {
            session::look(self.load()?, global, work).await
        } else {
            session::change(self.load(), self.rollout.output.mode()?, global, work).await
        }
    }
}

pub async fn restore(args: RestoreArgs, global: &Global) -> Result<(), Error> {
    let work = async |session: &Session| {
        let local = archive::locate(&session.driver, &args.archive).await?;
        let command = Command::Restore {
            archive: local.path.clone(),
        };
        let question = "Put the cluster back to this backup, and undo all that has changed since?";
        args.common.carry_out(session, command, question).await
    };
    args.common.run(global, work).await
}

pub async fn recover(args: RecoverArgs, global: &Global) -> Result<(), Error> {
    let scratch = local::scratch_directory()?;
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
