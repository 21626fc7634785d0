//! `muster drain` and `muster uncordon`.

use std::num::NonZeroUsize;
use std::time::SystemTime;

use super::options::{Allow, DryRun, Files, Hosts, Output};
use super::{Error, Global, origin, plan, session};
use crate::config::{Budget, Cluster};
use crate::k8s::hold::Holder;
use crate::plan::{Approval, Command, Request};

#[derive(clap::Args)]
#[command(mut_arg("hosts", |hosts| hosts.required(true)))]
pub struct DrainArgs {
    #[command(flatten)]
    common: CommonArgs,
    /// Why the nodes are held, for `muster status` to show
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Workers that may be out of service at once, held ones included [default: the file's budget]
    #[arg(long, value_name = "N")]
    max_unavailable: Option<NonZeroUsize>,
    #[command(flatten)]
    allow: Allow,
}

#[derive(clap::Args)]
pub struct CommonArgs {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    output: Output,
}

impl CommonArgs {
    async fn carry_out(
        &self,
        cluster: Result<Cluster, Error>,
        request: &Request,
        global: &Global,
    ) -> Result<(), Error> {
        if self.dry_run.is_on {
            let planned = session::look(cluster?, global, async |session| {
                plan::preview(session, request).await
            });
            return plan::print(&planned.await?.plan, self.output);
        }
        session::change(cluster, self.output.mode()?, global, async |session| {
            let (driver, holder) = (&session.driver, session::holder());
            Ok(driver.run(request, Approval::Unlimited, &holder).await?)
        })
        .await
    }
}

pub async fn drain(args: DrainArgs, global: &Global) -> Result<(), Error> {
    let holder = Holder {
        by: format!("{}@{}", origin::user(), origin::machine()),
        since: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        reason: args.reason,
    };
    let cluster = args.common.files.load().map(|mut cluster| {
        if let Some(most) = args.max_unavailable {
            cluster.options.budget = Budget::Count(most.get());
        }
        cluster
    });
    let request = Request::new(Command::Drain(holder), args.common.hosts.selector());
    let request = request.allowing(args.allow.consents());
    args.common.carry_out(cluster, &request, global).await
}

pub async fn uncordon(args: CommonArgs, global: &Global) -> Result<(), Error> {
    let request = Request::new(Command::Uncordon, args.hosts.selector());
    args.carry_out(args.files.load(), &request, global).await
}
