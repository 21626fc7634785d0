//! `muster etcd`.

use super::options::{DryRun, Fleet};
use super::{Error, Global, plan, session};
use crate::plan::{Approval, Command, Request};
use crate::report::{self, OutputMode};
use crate::text::some_of;

#[derive(clap::Subcommand)]
pub enum EtcdCommand {
    /// Compact and defragment each member in turn, and clear the alarm NOSPACE
    #[command(after_help = "Example:\n  muster etcd defrag")]
    #[command(args = super::global::flags())]
    Defrag {
        #[command(flatten)]
        target: Fleet,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

pub async fn run(
    EtcdCommand::Defrag { target, dry_run }: EtcdCommand,
    global: &Global,
) -> Result<(), Error> {
    let request = Request::on_all_hosts(Command::Defragment);
    session::change(
        target.load(),
        OutputMode::Progress,
        global,
        async |session| {
            if !dry_run.is_on {
                session
                    .driver
                    .run(&request, Approval::Unlimited, &session::holder())
                    .await?;
                report::out("etcd is defragmented, and accepts writes.");
                return Ok(());
            }
            let plan = plan::preview(session, &request).await?.plan;
            report::print_warnings(&plan.findings);
            let names = plan.tasks().map(|task| session.driver.name(task.host));
            report::out(format!(
                "etcd would be defragmented on {}, one at a time and its leader last.",
                some_of(names, usize::MAX)
            ));
            plan.outage.iter().for_each(report::warning);
            Ok(())
        },
    )
    .await
}
