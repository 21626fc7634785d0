//! `muster rebuild`: reset and apply, under one confirmation and one lock.

use super::archive::LocalArchive;
use super::new_cluster::NewCluster;
use super::options::{ConnectArgs, Force, Format, Rollout};
use super::reset::{self, Keep};
use super::session::{self, Session};
use super::{Error, Global, confirmed, plan};
use crate::config::Cluster;
use crate::observe::local;
use crate::plan::{Command, Plan, Rebuild, Request};
use crate::report::OutputMode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConnectArgs,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    keep: Keep,
    /// Keep the cluster's CA, so that existing kubeconfigs go on working
    #[arg(long, conflicts_with = "restore_from")]
    keep_ca: bool,
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    new_cluster: NewCluster,
}

impl Args {
    fn load(&self) -> Result<Cluster, Error> {
        self.new_cluster.check()?;
        self.rollout.load(&self.target)
    }

    fn request(&self, cluster: &Cluster, backup: Option<&LocalArchive>) -> Result<Request, Error> {
        let Some(kept_file) = local::kept_file(cluster) else {
            return Err(Error::usage(
                "set HOME or XDG_STATE_HOME, for the file of what is kept",
            ));
        };
        let restore = backup.map(|local| local.path.clone());
        let rebuild = Rebuild {
            keep: self.keep.keep.clone(),
            keep_ca: self.keep_ca,
            restore,
            kept_file,
        };
        Ok(
            Request::on_all_hosts(Command::Rebuild(rebuild))
                .allowing(self.rollout.allow.consents()),
        )
    }

    async fn preview(&self, session: &Session) -> Result<Plan, Error> {
        let backup = self.new_cluster.backup(&session.driver).await?;
        confirmed::preview(
            session,
            &self.request(&session.driver.cluster, backup.as_ref())?,
        )
        .await
    }

    async fn run(&self, session: &Session) -> Result<(), Error> {
        let backup = self.new_cluster.backup(&session.driver).await?;
        let request = self.request(&session.driver.cluster, backup.as_ref())?;
        reset::run_confirmed(session, &request, self.force, "Rebuild").await?;
        self.new_cluster.write_kubeconfig(&session.driver).await
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let output = args.rollout.output;
    if !args.rollout.dry_run.is_on {
        return session::change(args.load(), output.mode()?, global, async |session| {
            args.run(session).await
        })
        .await;
    }
    if output.format == Format::Json {
        return session::change(
            args.load(),
            OutputMode::JsonSummary,
            global,
            async |session| {
                let plan = args.preview(session).await?;
                session.reporter.add_to_summary(&plan);
                plan::check_complete(&plan)
            },
        )
        .await;
    }
    let plan = session::look(args.load()?, global, async |session| {
        args.preview(session).await
    })
    .await?;
    plan::print(&plan, output)
}
