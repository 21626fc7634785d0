//! `muster logs`: k0s's journal from many hosts, as one.

mod bundle;
mod follow;

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use futures::{StreamExt, stream};

use super::options::{Fleet, Hosts};
use super::{Error, Global, fleet, session};
use crate::config::{Host, HostName};
use crate::event::RunError;
use crate::exec::Driver;
use crate::facts::{Journal, LogLine};
use crate::host::{HostError, LogQuery, Op, answer};
use crate::{observe, report, secret};

const LINES: u32 = 100;
const BUNDLE_LINES: u32 = 5000;
/// As many as any `head` takes.
const ALL_LINES: u32 = i32::MAX.unsigned_abs();

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Fleet,
    #[command(flatten)]
    hosts: Hosts,
    /// Start this long ago, as in 10m, or at this time in UTC, as in '2026-03-01 14:00'
    #[arg(long, value_name = "WHEN", value_parser = since, allow_hyphen_values = true)]
    since: Option<String>,
    /// How many of each host's latest lines to show [default: 100; in a bundle 5000; with --since all]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(ALL_LINES)))]
    lines: Option<u32>,
    /// Only this part of k0s, such as kubelet or etcd; may be repeated or comma-separated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    component: Vec<String>,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Write a masked archive for a bug report, with the plan, the status and k0s's sysinfo too
    #[arg(long, value_name = "FILE", conflicts_with = "follow")]
    bundle: Option<PathBuf>,
}

/// To what journalctl takes. A duration is counted on each host's own clock.
fn since(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let ago = text.trim_start_matches('-').trim_end_matches("ago").trim();
    if let Ok(duration) = humantime::parse_duration(ago) {
        return Ok(format!("-{}s", duration.as_secs()));
    }
    let spellings = ["", ":00", " 00:00:00"].map(|rest| format!("{text}{rest}"));
    let time = spellings
        .iter()
        .find_map(|time| humantime::parse_rfc3339_weak(time).ok());
    match time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
        Some(time) => Ok(format!("@{}", time.as_secs())),
        None => Err("give a duration, as in 10m, or a time in UTC, as in '2026-03-01 14:00'"),
    }
}

impl Args {
    fn query(&self) -> LogQuery {
        let usual = match (&self.since, &self.bundle) {
            (Some(_), _) => ALL_LINES,
            (None, Some(_)) => BUNDLE_LINES,
            (None, None) => LINES,
        };
        LogQuery {
            since: self.since.clone(),
            components: Vec::from_iter(self.component.iter().map(|name| name.trim().to_owned())),
            lines: self.lines.unwrap_or(usual),
        }
    }
}

async fn read(driver: &Driver, host: &Host, query: &LogQuery) -> Result<Journal, HostError> {
    observe::ask(
        driver.machine(host.id),
        &Op::Logs(query.clone()),
        answer::logs,
    )
    .await
}

fn shown(host: &HostName, line: &LogLine) -> String {
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + line.time);
    format!("{time} {host} {}", secret::scrub_journal(&line.message))
}

/// Returns whether anyone is still reading.
fn print_merged(mut lines: Vec<(HostName, LogLine)>) -> bool {
    lines.sort_by_key(|(_, line)| line.time);
    lines
        .iter()
        .all(|(host, line)| report::try_out(&shown(host, line)))
}

async fn show(driver: &Driver, hosts: Vec<&Host>, args: &Args) -> Result<(), RunError> {
    let query = args.query();
    let answers: Vec<Result<Journal, HostError>> = stream::iter(&hosts)
        .map(|host| read(driver, host, &query))
        .buffered(driver.cluster.options.limit)
        .collect()
        .await;
    let mut lines = Vec::new();
    let mut problems = Vec::new();
    let mut readers = Vec::new();
    for (host, answer) in hosts.into_iter().zip(answers) {
        let mut reader = follow::JournalReader::new(host, &query);
        match answer {
            Ok(journal) => lines.extend(reader.take(journal)),
            Err(error) => problems.push(format!("{}: {error}", driver.name(host.id))),
        }
        readers.push(reader);
    }
    if lines.is_empty() && problems.is_empty() && !args.follow {
        report::err("No line of the journal matches.");
    }
    if print_merged(lines) && args.follow {
        follow::run(driver, readers).await;
    } else if !problems.is_empty() {
        return Err(RunError::Incomplete(problems.join("\n")));
    }
    Ok(())
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    if let Some(path) = &args.bundle {
        return bundle::run(&args, path, global).await;
    }
    session::look(args.target.load()?, global, async |session| {
        let driver = &session.driver;
        let hosts = fleet::pick(driver, &args.hosts.selector()).await?;
        session.reporter.clear();
        match driver
            .stop()
            .unless_requested(show(driver, hosts, &args))
            .await
        {
            Some(result) => Ok(result?),
            None if args.follow => Ok(()),
            None => Err(RunError::Stopped.into()),
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    #[test]
    fn since_takes_durations_and_times_as_people_type_them() {
        for (typed, meant) in [
            ("10m", "-600s"),
            ("-1h", "-3600s"),
            ("2 hours ago", "-7200s"),
            ("1970-01-02", "@86400"),
            ("1970-01-02 00:01", "@86460"),
            ("1970-01-02T00:01:02Z", "@86462"),
        ] {
            assert_eq!(super::since(typed).as_deref(), Ok(meant));
        }
        for typed in ["", "10", "soon", "1970-01-02T00:01:02+02:00"] {
            assert!(super::since(typed).is_err(), "{typed}");
        }
    }
}
