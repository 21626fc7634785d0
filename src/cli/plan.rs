//! `muster plan`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::session::{self, Hosts, Target};
use super::{Error, Global};
use crate::config::Cluster;
use crate::config::select::Selector;
use crate::phase::survey;
use crate::plan::Intent;
use crate::plan::saved::{Invocation, Saved};
use crate::report;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    /// The plan's format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Save the plan for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Plan to delete the objects and files that have left the file
    #[arg(long)]
    prune: bool,
    /// Plan without drains
    #[arg(long)]
    no_drain: bool,
}

/// Prints the plan, and returns whether it changes anything.
pub async fn show(
    cluster: Cluster,
    selector: &Selector,
    intent: Intent,
    format: Format,
    save: Option<(&Path, Invocation)>,
    global: &Global,
) -> Result<bool, Error> {
    let plan = session::look(cluster, global, async |fleet| {
        let survey = survey::take_for_plan(fleet, selector, false).await?;
        let mut plan = survey::plan(fleet, &survey, intent).await?;
        if let Err(locked) = survey::refuse_if_locked(fleet, &survey) {
            plan.notes.warnings.add(
                None,
                format!("{locked}, so this plan may be out of date at once"),
            );
        }
        if let Some((path, invocation)) = save {
            let saved = Saved::new(
                invocation,
                crate::digest::nonce(),
                &fleet.cluster,
                &survey,
                &plan,
            );
            session::write_private(path, format!("{:#}\n", json!(saved)).as_bytes())?;
        }
        Ok(plan)
    })
    .await?;
    report::out(match format {
        Format::Text => report::plan::text(&plan, true),
        Format::Json => format!("{:#}", json!(plan)),
        Format::Markdown => report::plan::markdown(&plan),
    });
    Ok(plan.has_changes())
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode, Error> {
    if args.out.is_some() && global.no_redact {
        return Err(Error::usage(
            "a saved plan holds no secret, so --out does not go with --no-redact",
        ));
    }
    let mut cluster = args.target.load()?;
    cluster.options.drain.enabled &= !args.no_drain;
    let intent = Intent {
        prune: args.prune,
        ..Intent::default()
    };
    let files = args.target.files;
    let invocation = Invocation {
        config: files.config,
        hosts: args.hosts.hosts.clone(),
        k0s_version: files.k0s_version,
        no_drain: args.no_drain,
        intent,
    };
    let changes = show(
        cluster,
        &args.hosts.selector(),
        intent,
        args.output,
        args.out.as_deref().map(|path| (path, invocation)),
        global,
    )
    .await?;
    Ok(if changes && args.detailed_exitcode {
        ExitCode::from(2)
    } else {
        ExitCode::SUCCESS
    })
}
