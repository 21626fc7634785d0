//! `muster rebuild`: reset and apply, under one confirmation and one lock.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::apply::{Exchange, Manner};
use super::reset::{self, Keep};
use super::session::{self, Target};
use super::{Error, Global};
use crate::config::Cluster;
use crate::config::select::Selector;
use crate::digest::Digest;
use crate::phase::{self, Request, RunError, survey};
use crate::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    keep: Keep,
    /// Keep the cluster's CA, so that existing kubeconfigs go on working
    #[arg(long, conflicts_with = "restore_from")]
    keep_ca: bool,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    exchange: Exchange,
}

/// Where a rebuild of this cluster keeps what it saves. The cache would not do: it may be emptied.
pub fn keepsakes_path(cluster: &Cluster) -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let first = cluster
        .hosts
        .iter()
        .filter(|host| host.role.is_controller())
        .map(|host| &host.name)
        .min()?;
    let name = format!(
        "rebuild-{}.json",
        Digest::of(format!("{} {first}", cluster.name)).short()
    );
    Some(
        state
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
            .join("muster")
            .join(name),
    )
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let mode = args.manner.output.mode();
    session::change(
        args.exchange
            .check()
            .and_then(|()| args.manner.load(&args.target)),
        mode,
        global,
        async |fleet| {
            let path = keepsakes_path(&fleet.cluster).ok_or_else(|| {
                Error::usage("set HOME or XDG_STATE_HOME, for the file of what is kept")
            })?;
            let Some(survey) =
                reset::agree(fleet, &args.target, &args.keep.keep, true, mode).await?
            else {
                return Ok(());
            };
            if let Some(error) = survey.api.as_ref().err().filter(|_| {
                !path.exists()
                    && survey
                        .seen()
                        .any(|(_, facts)| facts.is_controller() && facts.joined())
            }) {
                let way = "Bring it back with `muster apply`, or give them up with `muster reset`";
                return Err(RunError::refused(format!(
                    "{error}, so objects annotated orphan cannot be saved. {way}"
                ))
                .into());
            }
            let directory = path.parent().unwrap_or(&path);
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)
                .map_err(Error::io(directory.display()))?;
            let (selector, holder) = (Selector::default(), session::holder());
            let work = async {
                let erasures = phase::reset::erasures(fleet, &survey, &args.keep.keep, true)?;
                let kept = phase::reset::gather(fleet, &survey, &path, args.keep_ca).await?;
                fleet.note(
                    None,
                    format!(
                        "{} annotated orphan saved to {}",
                        crate::text::count(kept.objects.len(), "object"),
                        path.display()
                    ),
                );
                phase::reset::run(fleet, &erasures).await?;
                let restore = args.exchange.restore_from.as_deref();
                let request = Request {
                    selector: &selector,
                    intent: Intent::default(),
                    holder: holder.clone(),
                    saved: None,
                    restore,
                    keepsakes: Some(&kept),
                };
                phase::converge(fleet, &request)
                    .await
                    .map_err(RunError::after_reset)
            };
            survey::locked(fleet, &survey, holder.clone(), work).await?;
            std::fs::remove_file(&path).map_err(Error::io(path.display()))?;
            args.exchange.export(fleet).await
        },
    )
    .await
}
