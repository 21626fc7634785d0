//! `muster apply`.

use std::path::{Path, PathBuf};

use super::archive::LocalArchive;
use super::new_cluster::NewCluster;
use super::options::{ConnectArgs, Draining, Hosts, Prune, Rollout, Window};
use super::{Error, Global, plan, session, until};
use crate::config::Cluster;
use crate::observe::local;
use crate::plan::saved::{self, Saved};
use crate::plan::{Apply, Approval, Command, Intent, Request, Restoring};
use crate::report;

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    pub target: ConnectArgs,
    #[command(flatten)]
    pub hosts: Hosts,
    #[command(flatten)]
    pub draining: Draining,
    #[command(flatten)]
    pub rollout: Rollout,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub new_cluster: NewCluster,
    #[command(flatten)]
    pub prune: Prune,
    /// Stop after the canaries, and leave the rest to the next apply
    #[arg(long)]
    pub canary: bool,
    /// Do exactly what `plan --out` saved, or refuse
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["hosts", "prune", "canary", "no_drain", "full_drain", "k0s_version", "dry_run", "restore_from", "evict_taint", "allow"]
    )]
    pub plan: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub disable_downgrade_check: bool,
    /// The command of `restart --run`.
    #[arg(skip)]
    pub run: Option<String>,
}

/// The command line, with what a saved plan stands for filled in.
struct ResolvedArgs {
    args: Args,
    intent: Intent,
    saved: Option<Saved>,
}

fn read_saved(path: &Path) -> Result<Saved, Error> {
    let text = std::fs::read_to_string(path).map_err(Error::io(path.display()))?;
    Saved::parse(&text).map_err(|error| Error::usage(format!("{}: {error}", path.display())))
}

/// Gives the run the pace and the waits that were reviewed. A flag may only repeat them.
fn bind_pace(args: &mut Args, saved: &saved::Invocation) -> Result<(), Error> {
    let target = &mut args.target;
    for (flag, differs) in [
        (
            "--concurrency",
            target.concurrency.limit.is_some() && target.concurrency.limit != saved.concurrency,
        ),
        (
            "--default-timeout",
            target.default_timeout.is_some() && target.default_timeout != saved.default_timeout,
        ),
        ("--no-wait", args.rollout.no_wait && !saved.no_wait),
    ] {
        if differs {
            return Err(Error::usage(format!(
                "the plan was not saved with this {flag}; give that to `muster plan`"
            )));
        }
    }
    target.concurrency.limit = saved.concurrency;
    target.default_timeout = saved.default_timeout;
    args.rollout.no_wait = saved.no_wait;
    Ok(())
}

impl ResolvedArgs {
    fn load(&mut self) -> Result<Cluster, Error> {
        let args = &mut self.args;
        if let Some(path) = &args.plan {
            let saved = self.saved.insert(read_saved(path)?).invocation.clone();
            bind_pace(args, &saved)?;
            if args.target.files.paths.config.is_empty() {
                args.target.files.paths.config = saved.config;
            }
            args.hosts.hosts = saved.hosts;
            args.target.files.k0s_version = saved.k0s_version;
            args.draining.no_drain = saved.no_drain;
            args.draining.full_drain = !saved.leaves_pods;
            args.rollout
                .preflight
                .skip_preflight
                .extend(saved.skip_preflight);
            self.intent = saved.intent;
            args.rollout.allow.allow = Vec::from_iter(saved.allow);
        }
        if !args.rollout.dry_run.is_on {
            args.new_cluster.check()?;
        }
        Ok(args.draining.laid_over(args.rollout.load(&args.target)?))
    }

    fn request(&self, backup: Option<&LocalArchive>) -> Request {
        let apply = Apply {
            intent: self.intent,
            run: self.args.run.clone(),
            has_window: self.args.window.until.is_some(),
            restore: backup.map(|local| local.path.clone()),
            restoring: Restoring::NewCluster,
            approved_interruptions: self.saved.as_ref().and_then(Saved::interruptions),
            rotation: None,
        };
        Request {
            command: Command::Apply(apply),
            selector: self.args.hosts.selector(),
            consents: self.args.rollout.allow.consents(),
        }
    }

    fn approval(&self) -> Approval<'_> {
        self.saved
            .as_ref()
            .map_or(Approval::Unlimited, Approval::Saved)
    }
}

fn warn_of_unfinished_rebuild(cluster: &Cluster) {
    if let Some(path) = local::kept_file(cluster)
        && path.exists()
    {
        let path = path.display();
        report::warning(format!(
            "a rebuild has not restored all that it kept, which is in {path}; `muster rebuild` restores that"
        ));
    }
}

/// Applies with `intent`, or on a dry run shows the plan.
pub async fn converge(args: Args, intent: Intent, global: &Global) -> Result<(), Error> {
    let output = args.rollout.output;
    let mut invocation = ResolvedArgs {
        args,
        intent,
        saved: None,
    };
    let cluster = invocation.load();
    let new_cluster = &invocation.args.new_cluster;
    if invocation.args.rollout.dry_run.is_on {
        let planned = session::look(cluster?, global, async |session| {
            let backup = new_cluster.backup(&session.driver).await?;
            plan::preview(session, &invocation.request(backup.as_ref())).await
        })
        .await?;
        return plan::print(&planned.plan, output);
    }
    session::change(cluster, output.mode()?, global, async |session| {
        warn_of_unfinished_rebuild(&session.driver.cluster);
        if let Some(end) = invocation.args.window.until {
            session.driver.limit_to(until::time_left(end));
        }
        let backup = new_cluster.backup(&session.driver).await?;
        let request = invocation.request(backup.as_ref());
        session
            .driver
            .run(&request, invocation.approval(), &session::holder())
            .await?;
        new_cluster.write_kubeconfig(&session.driver).await
    })
    .await
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let intent = Intent {
        canary: args.canary,
        allow_downgrade: args.disable_downgrade_check,
        ..args.prune.intent()
    };
    converge(args, intent, global).await
}
