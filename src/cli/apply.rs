//! `muster apply`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::session::{self, Hosts, Output, Target};
use super::{Error, Global, kubeconfig, plan, rebuild};
use crate::config::select::Selector;
use crate::config::{Cluster, Taint};
use crate::phase::{self, Request};
use crate::plan::Intent;
use crate::plan::saved::Saved;
use crate::report;
use crate::rollout::Fleet;

/// How a rollout goes, for every command that makes one.
#[derive(clap::Args, Clone, Default)]
pub struct Manner {
    /// Do not drain nodes before they restart
    #[arg(long)]
    pub no_drain: bool,
    /// Do not wait for new nodes to be Ready
    #[arg(long)]
    pub no_wait: bool,
    /// Taint a node once it is drained
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    pub evict_taint: Option<Taint>,
    /// Hosts that receive large files at once [default: 5]
    #[arg(long, value_name = "N")]
    pub concurrent_uploads: Option<usize>,
    /// Text, or one JSON event a line
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Output,
}

impl Manner {
    pub fn load(&self, target: &Target) -> Result<Cluster, Error> {
        let mut cluster = target.load()?;
        let options = &mut cluster.options;
        options.drain.enabled &= !self.no_drain;
        options.wait &= !self.no_wait;
        options.evict_taint = self.evict_taint.clone().or(options.evict_taint.take());
        options.uploads = self
            .concurrent_uploads
            .and_then(NonZeroUsize::new)
            .map_or(options.uploads, NonZeroUsize::get);
        Ok(cluster)
    }
}

/// What goes into a new cluster, and what comes out of it.
#[derive(clap::Args, Clone, Default)]
pub struct Exchange {
    /// Fill a new cluster from this backup
    #[arg(long, value_name = "FILE")]
    pub restore_from: Option<PathBuf>,
    /// Write the administrator's kubeconfig here afterwards
    #[arg(long, value_name = "FILE")]
    kubeconfig_out: Option<PathBuf>,
    /// The server URL in that kubeconfig
    #[arg(long, value_name = "URL")]
    kubeconfig_api_address: Option<String>,
    /// The user's name in that kubeconfig
    #[arg(long, value_name = "NAME")]
    kubeconfig_user: Option<String>,
    /// The cluster's name in that kubeconfig
    #[arg(long, value_name = "NAME")]
    kubeconfig_cluster: Option<String>,
}

impl Exchange {
    /// Finds now what would otherwise fail after the hosts have changed.
    pub fn check(&self) -> Result<(), Error> {
        self.restore_from
            .as_deref()
            .map(phase::backup::verify)
            .transpose()?;
        match self
            .kubeconfig_out
            .as_deref()
            .and_then(Path::parent)
            .filter(|parent| *parent != Path::new("") && !parent.is_dir())
        {
            Some(parent) => Err(Error::usage(format!(
                "--kubeconfig-out: there is no directory {}",
                parent.display()
            ))),
            None => Ok(()),
        }
    }

    pub async fn export(&self, fleet: &Fleet) -> Result<(), Error> {
        let Some(path) = &self.kubeconfig_out else {
            return Ok(());
        };
        let names = kubeconfig::Names {
            address: self.kubeconfig_api_address.clone(),
            user: self.kubeconfig_user.clone(),
            cluster: self.kubeconfig_cluster.clone(),
        };
        session::write_private(path, kubeconfig::fetch(fleet, &names).await?.as_bytes())
    }
}

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub hosts: Hosts,
    #[command(flatten)]
    pub manner: Manner,
    #[command(flatten)]
    pub exchange: Exchange,
    /// Delete the objects and files that muster made and that have left the file
    #[arg(long)]
    pub prune: bool,
    /// Do exactly what `plan --out` saved, or refuse
    #[arg(long, value_name = "FILE", conflicts_with_all = ["hosts", "prune", "no_drain", "k0s_version", "dry_run", "restore_from", "evict_taint"])]
    pub plan: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub disable_downgrade_check: bool,
}

fn read_saved(path: &Path) -> Result<Saved, Error> {
    let text = std::fs::read_to_string(path).map_err(Error::io(path.display()))?;
    Saved::parse(&text).map_err(|error| Error::usage(format!("{}: {error}", path.display())))
}

/// Applies with `intent`, or on a dry run shows the plan.
pub async fn converge(mut args: Args, mut intent: Intent, global: &Global) -> Result<(), Error> {
    if args.target.dry_run {
        let format = if args.manner.output == Output::Json {
            plan::Format::Json
        } else {
            plan::Format::Text
        };
        return plan::show(
            args.manner.load(&args.target)?,
            &args.hosts.selector(),
            intent,
            format,
            None,
            global,
        )
        .await
        .map(drop);
    }
    let mut saved: Option<Saved> = None;
    let mut load = || {
        saved = args.plan.as_deref().map(read_saved).transpose()?;
        if let Some(invocation) = saved.as_ref().map(|saved| saved.invocation.clone()) {
            if args.target.files.config.is_empty() {
                args.target.files.config = invocation.config;
            }
            (
                args.hosts.hosts,
                args.target.files.k0s_version,
                args.manner.no_drain,
                intent,
            ) = (
                invocation.hosts,
                invocation.k0s_version,
                invocation.no_drain,
                invocation.intent,
            );
        }
        args.exchange.check()?;
        args.manner.load(&args.target)
    };
    let cluster = load();
    let selector: Selector = args.hosts.selector();
    session::change(cluster, args.manner.output.mode(), global, async |fleet| {
        if let Some(path) = rebuild::keepsakes_path(&fleet.cluster).filter(|path| path.exists()) {
            report::warning(format!(
                "a rebuild was cut short, and what it kept is in {}; `muster rebuild` puts that back",
                path.display()
            ));
        }
        let restore = args.exchange.restore_from.as_deref();
        phase::apply(
            fleet,
            &Request {
                selector: &selector,
                intent,
                holder: session::holder(),
                saved: saved.as_ref(),
                restore,
                keepsakes: None,
            },
        )
        .await?;
        args.exchange.export(fleet).await
    })
    .await
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let intent = Intent {
        prune: args.prune,
        allow_downgrade: args.disable_downgrade_check,
        ..Intent::default()
    };
    converge(args, intent, global).await
}
