//! What the commands that connect to hosts share: a driver, a reporter, and the signals that stop it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::signal::unix::{SignalKind, signal};

use super::{Error, Global, origin};
use crate::config::Usage;
use crate::config::{Cluster, Invalid};
use crate::exec::{Driver, Stop};
use crate::host::{self, Holder};
use crate::report::{self, OutputMode, Reporter};

/// One command's connection to a cluster.
pub struct Session {
    pub driver: Driver,
    pub reporter: Arc<Reporter>,
}

/// The first signal, or the timeout, asks the run to stop. A second signal ends it there.
fn watch_signals(stop: Stop, timeout: Duration, changes_hosts: bool) -> io::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        let cause = tokio::select! {
            _ = interrupt.recv() => "interrupted",
            _ = terminate.recv() => "asked to terminate",
            _ = hangup.recv() => "the terminal has closed",
            () = tokio::time::sleep(timeout), if !timeout.is_zero() => "the --timeout has passed",
        };
        stop.request();
        if changes_hosts {
            tracing::warn!(
                "{cause}: finishing or rolling back the hosts in progress. A second Ctrl-C exits now, and leaves them to their rollback timers"
            );
        }
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        std::process::exit(1);
    });
    Ok(())
}

/// Fails if a variable that is not set is used in one of these ways.
pub fn refuse_unset(cluster: &Cluster, is_used: impl Fn(Usage) -> bool) -> Result<(), Invalid> {
    let errors = Vec::from_iter(
        cluster
            .unset_in(is_used)
            .map(|variable| variable.diagnostic(true)),
    );
    if errors.is_empty() {
        Ok(())
    } else {
        Err(Invalid(errors))
    }
}

async fn with_session<T>(
    cluster: Result<Cluster, Error>,
    reporter: &Arc<Reporter>,
    global: &Global,
    work: impl AsyncFnOnce(&Session) -> Result<T, Error>,
) -> Result<T, Error> {
    let cluster = cluster?;
    refuse_unset(
        &cluster,
        |usage| matches!(usage, Usage::Connection(id) if !cluster[id].maintenance),
    )?;
    host::check_known_hosts().map_err(Error::Usage)?;
    let machines = host::machines(&cluster.hosts);
    let mut driver =
        Driver::new(cluster, machines, reporter.events()).with_stop(global.stop.clone());
    driver.origin = Some(global.origin.clone());
    let timeout = global.timeout.unwrap_or_default();
    watch_signals(
        driver.stop().clone(),
        timeout,
        reporter.mode() != OutputMode::Quiet,
    )
    .map_err(Error::io("watching for signals"))?;
    let result = work(&Session {
        driver,
        reporter: reporter.clone(),
    })
    .await;
    reporter.clear();
    result
}

/// For a command that shows no progress, as it only looks or prints its own result.
pub async fn look<T>(
    cluster: Cluster,
    global: &Global,
    work: impl AsyncFnOnce(&Session) -> Result<T, Error>,
) -> Result<T, Error> {
    with_session(Ok(cluster), &Reporter::new(OutputMode::Quiet), global, work).await
}

/// For a command that changes hosts: it keeps a log, and ends with a summary even if the file is bad.
pub async fn change(
    cluster: Result<Cluster, Error>,
    mode: OutputMode,
    global: &Global,
    work: impl AsyncFnOnce(&Session) -> Result<(), Error>,
) -> Result<(), Error> {
    report::log::open_file();
    let reporter = Reporter::new(mode);
    let result = with_session(cluster, &reporter, global, work).await;
    match &result {
        Ok(()) => tracing::info!("finished"),
        Err(error) => tracing::info!("{}", error.explain()),
    }
    reporter.close(result.as_ref().err().map(Error::json).unwrap_or_default());
    result
}

/// This run, as the lock names it to others.
pub fn holder() -> Holder {
    let (user, machine) = (origin::user(), origin::machine());
    let since = humantime::format_rfc3339_seconds(SystemTime::now());
    let description = format!(
        "{user}@{machine} (pid {}) since {since}",
        std::process::id()
    );
    Holder {
        run: crate::digest::nonce(),
        description: description.replace(char::is_control, " "),
    }
}
