//! Turns events and results into output. Results go to standard output, the rest to standard error.

mod event;
pub mod failure;
mod live;
pub mod log;
pub mod plan;
pub mod status;

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use console::style;
use serde_json::{Value, json};

pub use event::{Event, Events, Outcome};

use crate::config::HostName;
use crate::plan::Action;
use crate::prompt::above_display;
use crate::text::{self, count};

/// Prints a result. A reader that has gone away is no reason to stop in the middle of a turn.
pub fn out(text: impl std::fmt::Display) {
    let _ = above_display(|| {
        writeln!(
            std::io::stdout(),
            "{}",
            text.to_string().trim_end_matches('\n')
        )
    });
}

pub fn err(text: impl std::fmt::Display) {
    let _ = above_display(|| {
        writeln!(
            std::io::stderr(),
            "{}",
            text.to_string().trim_end_matches('\n')
        )
    });
}

pub fn warning(message: impl std::fmt::Display) {
    err(format!(
        "{} {message}",
        style("warning:").yellow().bold().for_stderr()
    ));
}

/// Colour only on a terminal, and never with `NO_COLOR`.
pub fn choose_colours() {
    let allowed = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb();
    console::set_colors_enabled(allowed && std::io::stdout().is_terminal());
    console::set_colors_enabled_stderr(allowed && std::io::stderr().is_terminal());
}

fn is_dumb() -> bool {
    std::env::var("TERM").is_ok_and(|term| term == "dumb")
}

/// Rows with their columns aligned.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| console::measure_text_width(cell))
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| {
            console::pad_str(cell, *width, console::Alignment::Left, None).into_owned()
        });
        cells
            .collect::<Vec<String>>()
            .join("  ")
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<String>>().join("\n")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Only warnings, and on a terminal a display that leaves no trace.
    Quiet,
    Text,
    Json,
}

struct Finished {
    host: HostName,
    action: Action,
    outcome: Outcome,
    seconds: f64,
}

/// The consumer of one run's events.
pub struct Reporter {
    mode: Mode,
    began: Instant,
    live: Option<Arc<live::Live>>,
    finished: Mutex<Vec<Finished>>,
}

fn about(host: &Option<HostName>, message: &str) -> String {
    host.as_ref()
        .map_or_else(|| message.to_owned(), |host| format!("{host}: {message}"))
}

fn seconds(seconds: f64) -> String {
    text::duration(std::time::Duration::from_secs_f64(seconds))
}

fn word(outcome: Outcome) -> String {
    format!("{outcome:?}").to_lowercase()
}

/// The event as one line, and whether it outlasts the moment.
fn line(event: &Event) -> Option<(String, bool)> {
    Some(match event {
        Event::Phase {
            name: "observe",
            hosts,
        } => (format!("==> observe ({})", count(*hosts, "host")), false),
        Event::Phase { name, hosts: 0 } => (format!("==> {name}"), true),
        Event::Phase { name, hosts } => (format!("==> {name} ({})", count(*hosts, "host")), true),
        Event::Step { host, step, detail } if detail.is_empty() => {
            (format!("{host}: {step}"), false)
        }
        Event::Step { host, step, detail } => (format!("{host}: {step}: {detail}"), false),
        Event::Transfer {
            host, path, bytes, ..
        } => (
            format!("{host}: send: {path} ({})", indicatif::HumanBytes(*bytes)),
            false,
        ),
        Event::Host {
            host,
            action,
            outcome,
            seconds: time,
        } => (
            format!(
                "{host}: {action} {} after {}",
                word(*outcome),
                seconds(*time)
            ),
            true,
        ),
        Event::Note { host, message } => (about(host, message), true),
        Event::Observed | Event::Idle { .. } | Event::Plan { .. } | Event::Warning { .. } => {
            return None;
        }
    })
}

impl Reporter {
    pub fn new(mode: Mode) -> Arc<Self> {
        let live = (mode != Mode::Json && std::io::stderr().is_terminal() && !is_dumb())
            .then(live::Live::start);
        Arc::new(Self {
            mode,
            began: Instant::now(),
            live,
            finished: Mutex::default(),
        })
    }

    pub fn events(self: &Arc<Self>) -> Events {
        let reporter = self.clone();
        Arc::new(move |event| reporter.take(&event))
    }

    fn json(&self, mut event: Value) {
        event["formatVersion"] = crate::plan::FORMAT_VERSION.into();
        event["time"] = humantime::format_rfc3339_millis(std::time::SystemTime::now())
            .to_string()
            .into();
        out(event);
    }

    fn take(&self, event: &Event) {
        let line = line(event);
        line.iter().for_each(|(line, _)| tracing::info!("{line}"));
        if let Event::Host {
            host,
            action,
            outcome,
            seconds,
        } = event
        {
            self.finished
                .lock()
                .expect("no holder panics")
                .push(Finished {
                    host: host.clone(),
                    action: *action,
                    outcome: *outcome,
                    seconds: *seconds,
                });
        }
        self.live.iter().for_each(|live| live.take(event));
        match (self.mode, event, line) {
            (Mode::Json, ..) => serde_json::to_value(event)
                .into_iter()
                .for_each(|event| self.json(event)),
            (_, Event::Warning { host, message }, _) => warning(about(host, message)),
            (Mode::Text, Event::Plan { plan }, _) => {
                plan.notes.warnings.lines().into_iter().for_each(warning);
                out(plan::text(plan, false));
            }
            (Mode::Text, Event::Phase { .. }, Some((line, true))) => {
                err(style(line).bold().for_stderr())
            }
            (Mode::Text, _, Some((line, lasts))) if lasts || self.live.is_none() => err(line),
            _ => {}
        }
    }

    /// Takes the live display away.
    pub fn clear(&self) {
        self.live.iter().for_each(|live| live.clear());
    }

    /// Ends the output of a changing run, with the errors that ended it if any did.
    pub fn close(&self, errors: Vec<Value>) {
        self.clear();
        let finished = self.finished.lock().expect("no holder panics");
        let elapsed = self.began.elapsed();
        if self.mode == Mode::Json {
            let row = |one: &Finished| json!({"host": one.host, "action": one.action, "outcome": one.outcome, "seconds": one.seconds});
            let hosts: Vec<Value> = finished.iter().map(row).collect();
            self.json(json!({"event": "summary", "ok": errors.is_empty(), "seconds": elapsed.as_millis() as f64 / 1000.0, "hosts": hosts, "errors": errors}));
        } else if !finished.is_empty() {
            let row = |one: &Finished| {
                vec![
                    one.host.to_string(),
                    one.action.to_string(),
                    word(one.outcome),
                    seconds(one.seconds),
                ]
            };
            let rows: Vec<Vec<String>> = [["HOST", "ACTION", "RESULT", "TIME"]
                .map(str::to_owned)
                .to_vec()]
            .into_iter()
            .chain(finished.iter().map(row))
            .collect();
            let done = finished
                .iter()
                .filter(|one| one.outcome == Outcome::Done)
                .count();
            out(format!(
                "\n{}\n{} changed in {}.",
                table(&rows),
                count(done, "host"),
                text::duration(elapsed)
            ));
        }
    }
}
