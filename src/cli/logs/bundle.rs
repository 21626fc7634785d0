//! `--bundle`: an archive for a bug report. What cannot be had is named in its place, as the cluster
//! may well be broken.

use std::io;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use serde_json::json;

use super::{Args, read, shown};
use crate::cli::private_file::write_private;
use crate::cli::{Error, Global, fleet, history, session, status};
use crate::config::Host;
use crate::event::RunError;
use crate::exec::{Driver, Planned};
use crate::facts::{HostFacts, Observed};
use crate::host::{HostError, LogQuery, Op};
use crate::plan::{Apply, Command, Request};
use crate::report::{self, plan::Detail};
use crate::systemd::{self, Unit};
use crate::{observe, secret};

const RUNS: usize = 20;

/// A file's name and its text.
type BundleEntry = (String, String);

/// The hosts may have variables that the file has lost since, or never had.
fn remember_variables(facts: &HostFacts) {
    let ours = facts.text(&systemd::environment_path(facts.paths.service));
    let theirs = facts
        .environment_files
        .iter()
        .map(|(_, text)| text.as_str());
    let in_files = ours
        .into_iter()
        .chain(theirs)
        .flat_map(systemd::parse_environment);
    let in_units = facts
        .drop_ins
        .iter()
        .flat_map(|(_, text)| Unit::parse(text).environment);
    for (name, value) in in_files.chain(in_units) {
        secret::remember_setting(&name, &value);
    }
}

fn versions(driver: &Driver, observed: &Observed) -> String {
    let mut lines = vec![format!("muster {}", env!("CARGO_PKG_VERSION"))];
    for (id, facts) in observed.reached() {
        let k0s = facts
            .version()
            .map_or("none".to_owned(), |version| version.to_string());
        lines.push(format!(
            "{}: k0s {k0s}, on {} {}",
            driver.name(id),
            facts.os,
            facts.machine
        ));
    }
    lines.join("\n")
}

async fn sysinfo(driver: &Driver, host: &Host, facts: &HostFacts) -> Result<String, HostError> {
    let op = Op::Sysinfo {
        binary: facts.binary_path().to_owned(),
        role: host.role,
        data_dir: facts.paths.data_dir.clone(),
    };
    let output = driver.machine(host.id).run(&op).await?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

async fn of_host(
    driver: &Driver,
    host: &Host,
    observed: &Observed,
    query: &LogQuery,
) -> Vec<BundleEntry> {
    let name = driver.name(host.id);
    let path = |file: &str| format!("hosts/{}/{file}", name.as_str().replace([':', '/'], "_"));
    let Some(facts) = observed.facts(host.id) else {
        let cause = observed.hosts[&host.id].cause().map(ToString::to_string);
        return vec![(path("error.txt"), cause.unwrap_or_default())];
    };
    let journal = read(driver, host, query).await.map(|journal| {
        Vec::from_iter(journal.lines.iter().map(|line| shown(&name, line))).join("\n")
    });
    let texts = [
        ("journal.txt", journal),
        ("sysinfo.txt", sysinfo(driver, host, facts).await),
    ];
    let entries = texts.map(|(file, text)| {
        (
            path(file),
            text.unwrap_or_else(|error| format!("error: {error}")),
        )
    });
    entries.into()
}

async fn gather(driver: &Driver, args: &Args) -> Result<Vec<BundleEntry>, Error> {
    let request = Request::new(Command::Apply(Apply::default()), args.hosts.selector());
    let Planned { mut observed, plan } = driver.preview(&request).await?;
    for (_, facts) in observed.reached() {
        remember_variables(facts);
    }
    let status = status::make(driver, &mut observed).await?;
    let mut planned = report::plan::text(&plan, Detail::Steps);
    for refusal in plan.findings.refusals().lines() {
        planned += &format!("\nrefused: {refusal}");
    }
    let runs = history::read(driver, RUNS).await;
    let runs = runs.map_or_else(
        |error| format!("error: {error}"),
        |runs| report::history::text(&runs),
    );
    let mut entries = vec![
        ("versions.txt".to_owned(), versions(driver, &observed)),
        ("status.txt".to_owned(), status.text(None)),
        ("status.json".to_owned(), format!("{:#}", json!(status))),
        ("plan.txt".to_owned(), planned),
        ("plan.json".to_owned(), format!("{:#}", json!(plan))),
        ("history.txt".to_owned(), runs),
    ];
    let query = args.query();
    let of_hosts = stream::iter(fleet::in_service(driver, observed.selected.clone())?)
        .map(|host| of_host(driver, host, &observed, &query))
        .buffered(driver.cluster.options.limit);
    entries.extend(of_hosts.concat().await);
    Ok(entries)
}

fn archive(entries: &[BundleEntry]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, text) in entries {
        let text = secret::scrub(text.trim_end()) + "\n";
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(observe::unix_time().unsigned_abs());
        archive.append_data(
            &mut header,
            format!("muster-bundle/{name}"),
            text.as_bytes(),
        )?;
    }
    archive.into_inner()?.finish()
}

pub async fn run(args: &Args, path: &Path, global: &Global) -> Result<(), Error> {
    if global.no_redact {
        return Err(Error::usage(
            "a bundle holds no secret, so it does not go with --no-redact",
        ));
    }
    if path.is_file() {
        let path = path.display();
        return Err(Error::usage(format!(
            "{path} exists, and a bundle overwrites nothing"
        )));
    }
    let entries = session::look(args.target.load()?, global, async |session| {
        let gathering = session
            .driver
            .stop()
            .unless_requested(gather(&session.driver, args));
        gathering.await.ok_or(RunError::Stopped)?
    })
    .await?;
    write_private(path, &archive(&entries).map_err(Error::io(path.display()))?)?;
    report::err(format!(
        "Wrote {}. The secrets that muster knows of are masked, and names and addresses are not; read it before you pass it on.",
        path.display()
    ));
    Ok(())
}
