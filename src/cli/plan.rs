//! `muster plan`, and the `--dry-run` of the other commands.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::options::{Allow, ConnectArgs, Format, Hosts, Output, Preflight, Prune, waive};
use super::private_file::write_private;
use super::session::{self, Session};
use super::{Error, Global};
use crate::config::Cluster;
use crate::event::RunError;
use crate::exec::Planned;
use crate::plan::saved::{Invocation, Saved};
use crate::plan::{Apply, Approval, Code, Command, Findings, Intent, Plan, Request, Severity};
use crate::report::OutputMode;
use crate::{digest, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConnectArgs,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    output: Output,
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Save the plan for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// First start the new k0s, flags and k0s.yaml on a copy of the data, on one controller
    #[arg(long)]
    rehearse: bool,
    #[command(flatten)]
    prune: Prune,
    /// Plan to stop after the canaries
    #[arg(long)]
    canary: bool,
    /// Plan without drains
    #[arg(long)]
    no_drain: bool,
    /// Plan to drain nodes even for a change that their pods are safe from
    #[arg(long, conflicts_with = "no_drain")]
    full_drain: bool,
    #[command(flatten)]
    preflight: Preflight,
    /// Plan without the wait for new nodes to be Ready
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    allow: Allow,
}

/// The plan of a request, or its refusals. One that only lacks a consent is returned, to be read.
pub async fn preview(session: &Session, request: &Request) -> Result<Planned, Error> {
    let mut planned = session.driver.preview(request).await?;
    if !planned.plan.findings.of(Severity::Refused).is_empty() {
        return Err(RunError::Refused(planned.plan.findings.refusals()).into());
    }
    if let Err(locked) = planned.check_lock() {
        let warning = format!("{locked}, so this plan may be out of date at once");
        planned
            .plan
            .findings
            .add(Code::Locked.about_cluster(warning));
    }
    Ok(planned)
}

pub fn check_consents(plan: &Plan) -> Result<(), Error> {
    if plan.findings.refuses() {
        return Err(RunError::Refused(plan.findings.refusals()).into());
    }
    Ok(())
}

/// Fails, after printing it, if the plan lacks a consent or leaves out blocked work.
pub fn print(plan: &Plan, output: Output) -> Result<(), Error> {
    let plan = &*report::shown(plan);
    match output.format {
        Format::Text => report::prose(report::plan::text(plan, output.detail())),
        Format::Json => report::out(format!("{:#}", json!(plan))),
        Format::Markdown => report::out(report::plan::markdown(plan, output.detail())),
    }
    check_complete(plan)
}

/// Fails if the plan lacks a consent or leaves out blocked work.
pub fn check_complete(plan: &Plan) -> Result<(), Error> {
    check_consents(plan)?;
    if plan.findings.blocked().is_empty() {
        Ok(())
    } else {
        Err(RunError::not_begun("the plan is incomplete, as some of its work is blocked").into())
    }
}

/// Rehearses an apply, and returns what that has shown.
async fn rehearse(cluster: Cluster, request: Request, global: &Global) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let work = async |session: &Session| {
        let driver = &session.driver;
        driver
            .run(&request, Approval::Unlimited, &session::holder())
            .await?;
        findings = driver.findings();
        Ok(())
    };
    session::change(Ok(cluster), OutputMode::Progress, global, work).await?;
    Ok(findings)
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode, Error> {
    if args.out.is_some() && global.no_redact {
        return Err(Error::usage(
            "a saved plan holds no secret, so --out does not go with --no-redact",
        ));
    }
    let mut cluster = args.target.load()?;
    cluster.options.drain.enabled &= !args.no_drain;
    cluster.options.drain.full |= args.full_drain;
    waive(&mut cluster, args.no_wait, &args.preflight);
    let intent = Intent {
        canary: args.canary,
        ..args.prune.intent()
    };
    let apply = Apply {
        intent,
        ..Apply::default()
    };
    let mut rehearsed = Findings::default();
    if args.rehearse {
        let request = Request::new(Command::Rehearse(apply.clone()), args.hosts.selector());
        rehearsed = rehearse(cluster.clone(), request, global).await?;
    }
    let request =
        Request::new(Command::Apply(apply), args.hosts.selector()).allowing(args.allow.consents());
    let invocation = Invocation {
        config: args.target.files.paths.config,
        hosts: args.hosts.hosts,
        k0s_version: args.target.files.k0s_version,
        no_drain: args.no_drain,
        leaves_pods: !args.full_drain,
        skip_preflight: args.preflight.skip_preflight,
        intent,
        allow: args.allow.consents(),
        concurrency: args.target.concurrency.limit,
        default_timeout: args.target.default_timeout,
        no_wait: args.no_wait,
    };
    let plan = session::look(cluster, global, async |session| {
        let Planned { observed, mut plan } = preview(session, &request).await?;
        plan.findings.extend(rehearsed);
        if let Some(path) = &args.out
            && !plan.findings.refuses()
        {
            let saved = Saved::new(
                invocation,
                digest::nonce(),
                &session.driver.cluster,
                &observed,
                &plan,
            );
            write_private(path, format!("{:#}\n", json!(saved)).as_bytes())?;
        }
        Ok(plan)
    })
    .await?;
    print(&plan, args.output)?;
    Ok(if plan.has_changes() && args.detailed_exitcode {
        ExitCode::from(2)
    } else {
        ExitCode::SUCCESS
    })
}
