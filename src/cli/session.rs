//! What the commands that read a cluster share: their arguments, the file, and a fleet to act on.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::builder::FalseyValueParser;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, Global};
use crate::config::select::Selector;
use crate::config::{self, Cluster, Context, source};
use crate::host::{self, Holder};
use crate::k0s::Version;
use crate::report::{self, Mode, Reporter};
use crate::rollout::{Fleet, Stop};

#[derive(clap::Args, Clone, Default)]
pub struct Files {
    /// A file, directory or glob, or - for standard input; may be repeated [default: k0sctl.yaml]
    #[arg(short, long, value_name = "PATH")]
    pub config: Vec<String>,
    /// Use this k0s version, whatever the file says
    #[arg(long, value_name = "VERSION")]
    pub k0s_version: Option<Version>,
}

impl Files {
    pub fn load(&self) -> Result<Cluster, Error> {
        let loaded = config::load(
            &source::read_all(&self.config)?,
            &Context::from_environment(self.k0s_version.clone()),
        )?;
        loaded.warnings.iter().for_each(report::err);
        Ok(loaded.cluster)
    }
}

/// The arguments of every command that connects to hosts.
#[derive(clap::Args, Clone, Default)]
pub struct Target {
    #[command(flatten)]
    pub files: Files,
    /// Hosts to work on at once [default: 30]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<usize>,
    /// Do not ask before a reset or a rebuild; other commands accept it and need none
    #[arg(long)]
    pub force: bool,
    /// Show what would be done, and do nothing
    #[arg(long, env = "DRY_RUN", value_parser = FalseyValueParser::new(), hide_env_values = true)]
    pub dry_run: bool,
    #[arg(long, hide = true, value_parser = humantime::parse_duration)]
    pub default_timeout: Option<Duration>,
    #[arg(long, hide = true, value_parser = humantime::parse_duration)]
    pub retry_interval: Option<Duration>,
}

#[derive(clap::Args, Clone, Default)]
pub struct Hosts {
    /// Only these hosts, by name, address, role or glob; may be repeated or comma-separated
    #[arg(long, value_name = "SELECTOR", value_delimiter = ',')]
    pub hosts: Vec<String>,
}

impl Hosts {
    pub fn selector(&self) -> Selector {
        Selector::new(&self.hosts)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

impl Output {
    pub fn mode(self) -> Mode {
        if self == Self::Json {
            Mode::Json
        } else {
            Mode::Text
        }
    }
}

impl Target {
    pub fn load(&self) -> Result<Cluster, Error> {
        let mut cluster = self.files.load()?;
        let options = &mut cluster.options;
        options.limit = self
            .concurrency
            .and_then(NonZeroUsize::new)
            .map_or(options.limit, NonZeroUsize::get);
        options.health_timeout = self
            .default_timeout
            .filter(|time| !time.is_zero())
            .unwrap_or(options.health_timeout);
        Ok(cluster)
    }
}

/// The first signal, or the timeout, asks the run to stop. A second signal ends it there.
fn watch_signals(stop: Stop, timeout: Option<Duration>) -> std::io::Result<()> {
    let (mut interrupt, mut terminate, mut hangup) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    tokio::spawn(async move {
        let cause = tokio::select! {
            _ = interrupt.recv() => "interrupted",
            _ = terminate.recv() => "asked to end",
            _ = hangup.recv() => "the terminal has closed",
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => "the --timeout has passed",
        };
        stop.request();
        tracing::warn!(
            "{cause}: finishing or undoing the hosts in flight. Ctrl-C again leaves them to their own timers"
        );
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        std::process::exit(1);
    });
    Ok(())
}

/// Runs `work` on the cluster's hosts.
pub async fn with_fleet<T>(
    cluster: Cluster,
    reporter: &Arc<Reporter>,
    global: &Global,
    work: impl AsyncFnOnce(&Fleet) -> Result<T, Error>,
) -> Result<T, Error> {
    let machines = host::machines(&cluster.hosts);
    let fleet = Fleet::new(cluster, machines, reporter.events());
    watch_signals(
        fleet.stop.clone(),
        global.timeout.filter(|time| !time.is_zero()),
    )
    .map_err(Error::io("watching for signals"))?;
    let result = work(&fleet).await;
    reporter.clear();
    result
}

/// For a command that only looks.
pub async fn look<T>(
    cluster: Cluster,
    global: &Global,
    work: impl AsyncFnOnce(&Fleet) -> Result<T, Error>,
) -> Result<T, Error> {
    with_fleet(cluster, &Reporter::new(Mode::Quiet), global, work).await
}

/// For a command that changes hosts: it keeps a log, and ends with a summary even if the file is bad.
pub async fn change(
    cluster: Result<Cluster, Error>,
    mode: Mode,
    global: &Global,
    work: impl AsyncFnOnce(&Fleet) -> Result<(), Error>,
) -> Result<(), Error> {
    report::log::open_file();
    let reporter = Reporter::new(mode);
    let result = async { with_fleet(cluster?, &reporter, global, work).await }.await;
    result.iter().for_each(|()| tracing::info!("finished"));
    reporter.close(result.as_ref().err().map(Error::json).unwrap_or_default());
    result.inspect_err(|error| tracing::info!("{}", error.explain()))
}

/// This run, as the lock names it to others.
pub fn holder() -> Holder {
    let user = std::env::var("USER")
        .or_else(|_| std::env::var("LOGNAME"))
        .unwrap_or_else(|_| "muster".to_owned());
    let since = humantime::format_rfc3339_seconds(SystemTime::now());
    let description = format!(
        "{user}@{} (pid {}) since {since}",
        gethostname::gethostname().to_string_lossy(),
        std::process::id()
    );
    Holder {
        run: crate::digest::nonce(),
        description: description.replace(char::is_control, " "),
    }
}

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, content: &[u8]) -> Result<(), Error> {
    let write = || {
        // Renaming over `/dev/stdout` or a pipe would destroy it.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) || path.starts_with("/dev") {
            return std::fs::OpenOptions::new()
                .append(true)
                .open(path)?
                .write_all(content);
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(Error::io(path.display()))
}
