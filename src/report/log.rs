//! The debug log. Everything in it has been through `secret::scrub`, and libraries' own messages,
//! which could hold anything, stay out of it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::observe::local;

const KEPT: usize = 20;

static FILE: OnceLock<(PathBuf, std::fs::File)> = OnceLock::new();

fn line(level: Level, message: &str) -> String {
    let time = humantime::format_rfc3339_millis(SystemTime::now());
    format!("{time} {level:5} {message}\n")
}

/// A log that cannot be written does not stop a run.
fn record(level: Level, scrubbed: &str) {
    if let Some((_, file)) = FILE.get() {
        let _ = (&*file).write_all(line(level, scrubbed).as_bytes());
    }
}

/// For a warning that is shown in some other way.
pub(super) fn warning(message: &str) {
    record(Level::WARN, &crate::secret::scrub(message));
}

struct Log {
    debug: bool,
}

impl<S: Subscriber> Layer<S> for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("muster")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        if level > Level::WARN && !self.debug && FILE.get().is_none() {
            return;
        }
        let mut message = String::new();
        event.record(
            &mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                write!(message, "{value:?}").unwrap_or_default()
            },
        );
        let message = crate::secret::scrub(&message);
        record(level, &message);
        match level {
            Level::WARN => super::print_warning(message),
            Level::DEBUG if self.debug => super::err(line(level, &message)),
            _ => {}
        }
    }
}

/// Warnings go to standard error, and with `debug` every operation does.
pub fn init(debug: bool) {
    tracing_subscriber::registry().with(Log { debug }).init();
}

/// Starts a log file for this run, and drops the oldest ones.
pub fn open_file() {
    let Ok(directory) = local::cache("logs") else {
        return;
    };
    let mut old: Vec<PathBuf> = std::fs::read_dir(&directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    old.sort();
    for path in old.iter().rev().skip(KEPT - 1) {
        let _ = std::fs::remove_file(path);
    }
    let time = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(':', "");
    let path = directory.join(format!("{time}-{}.log", std::process::id()));
    if let Ok(file) = std::fs::OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)
    {
        FILE.get_or_init(|| (path, file));
    }
}

pub fn path() -> Option<&'static PathBuf> {
    FILE.get().map(|(path, _)| path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{OutputMode, Reporter};

    #[test]
    fn a_runs_warnings_are_in_the_log() {
        let file = tempfile::NamedTempFile::new().unwrap();
        FILE.get_or_init(|| (file.path().to_owned(), file.reopen().unwrap()));
        Reporter::new(OutputMode::JsonSummary).events()(crate::event::Event::Warning {
            code: crate::plan::Code::SlowDetach,
            host: None,
            message: "a test of the log".to_owned(),
        });
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(
            log.matches("WARN  a test of the log [slow-detach]\n")
                .count(),
            1,
            "{log}"
        );
    }
}
