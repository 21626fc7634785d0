//! `muster reset`, and the question that it shares with `rebuild`.

use super::confirmed::{confirm, preview};
use super::options::{Allow, DryRun, Fleet, Force, Format, Output};
use super::session::{self, Session};
use super::{Error, Global, plan};
use crate::k0s::flags::clean_path;
use crate::plan::{Approval, Command, Request};
use crate::report;
use crate::text::count;

const NOTHING_TO_RESET: &str = "There is no k0s on any host.";

#[derive(clap::Args)]
pub struct Keep {
    /// Keep this path on every host, with everything beneath it; may be repeated
    #[arg(long, value_name = "PATH", value_parser = absolute)]
    pub keep: Vec<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Fleet,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    keep: Keep,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    output: Output,
}

fn absolute(path: &str) -> Result<String, &'static str> {
    let clean = clean_path(path);
    let is_plain = clean.len() > 1
        && clean.starts_with('/')
        && !clean.contains(char::is_control)
        && !clean.split('/').any(|step| step == "..");
    if is_plain {
        Ok(clean)
    } else {
        Err("give an absolute path below /, without `..`")
    }
}

/// Shows what would be deleted, asks, and deletes no more than that. Returns how many hosts were reset.
pub async fn run_confirmed(
    session: &Session,
    request: &Request,
    force: Force,
    verb: &str,
) -> Result<usize, Error> {
    let first = session.driver.prepare(request, Approval::Unlimited).await?;
    let shown = first.resets.clone();
    if !shown.is_empty() && !force.is_on {
        let question = format!("{verb} {}, and lose its data?", count(shown.len(), "host"));
        confirm(session, &first, question).await?;
    }
    session
        .driver
        .execute(request, first, Approval::Resets(&shown), &session::holder())
        .await?;
    Ok(shown.len())
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let request = Request::on_all_hosts(Command::Reset {
        keep: args.keep.keep,
    })
    .allowing(args.allow.consents());
    if args.dry_run.is_on {
        let plan = session::look(args.target.load()?, global, async |session| {
            preview(session, &request).await
        })
        .await?;
        if plan.phases.is_empty() && args.output.format == Format::Text {
            report::out(NOTHING_TO_RESET);
            return Ok(());
        }
        return plan::print(&plan, args.output);
    }
    let mut hosts = 0;
    session::change(
        args.target.load(),
        args.output.mode()?,
        global,
        async |session| {
            hosts = run_confirmed(session, &request, args.force, "Reset").await?;
            Ok(())
        },
    )
    .await?;
    if args.output.format == Format::Text {
        report::prose(match hosts {
            0 => NOTHING_TO_RESET.to_owned(),
            _ => format!(
                "{} reset. Reboot them to clear network rules that pods left.",
                count(hosts, "host")
            ),
        });
    }
    Ok(())
}
