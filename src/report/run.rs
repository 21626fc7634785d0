//! A run's events as lines of text or of JSON, and its closing summary.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use console::style;
use serde_json::{Value, json};

use super::live::{Live, is_fleeting};
use super::plan::{self, Detail};
use super::{err, is_dumb, layout, log, out, print_warning, print_warnings, prose};
use crate::config::HostName;
use crate::event::{Event, Events, Heading, HostResult, Outcome};
use crate::plan::{FORMAT_VERSION, PhaseName, Plan};
use crate::secret;
use crate::text::{self, count};

/// How much of a run is shown, and how.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputMode {
    /// Only warnings, and on a terminal a display that leaves no trace.
    Quiet,
    /// Progress, and no plan: the command prints its own result.
    Progress,
    Text(Detail),
    Json,
    /// Only the closing line of `Json`.
    JsonSummary,
}

/// The consumer of one run's events.
pub struct Reporter {
    mode: OutputMode,
    began: Instant,
    live: Option<Arc<Live>>,
    finished: Mutex<Vec<HostResult>>,
    /// The text of the last plan, which is not shown twice in a row.
    shown: Mutex<String>,
    headings: Mutex<Headings>,
    /// The plan of a dry run, for the JSON summary.
    plan: Mutex<Option<Value>>,
}

/// The phases that have been announced. Every round of a run observes again, and may stage again.
#[derive(Default)]
struct Headings {
    has_observed: bool,
    last: String,
}

impl Headings {
    fn is_new(&mut self, name: PhaseName, heading: &Heading) -> bool {
        if name == PhaseName::Observe {
            return !std::mem::replace(&mut self.has_observed, true);
        }
        std::mem::replace(&mut self.last, heading.title.clone()) != heading.title
    }
}

fn about(host: Option<&HostName>, message: &str) -> String {
    match host {
        Some(host) => format!("{host}: {message}"),
        None => message.to_owned(),
    }
}

fn duration(result: &HostResult) -> String {
    text::duration(Duration::from_secs_f64(result.seconds))
}

/// The event as one line of progress.
fn line(event: &Event) -> Option<String> {
    Some(match event {
        Event::Phase { heading, .. } => match heading.as_ref()? {
            Heading { title, hosts: 0 } => format!("==> {title}"),
            Heading { title, hosts } => format!("==> {title} ({})", count(*hosts, "host")),
        },
        Event::Turn {
            host,
            number,
            hosts,
            left,
        } => {
            format!(
                "{host}: host {number} of {hosts}, about {} left",
                text::duration(*left)
            )
        }
        Event::Step { host, step, detail } if detail.is_empty() => format!("{host}: {step}"),
        Event::Step { host, step, detail } => format!("{host}: {step}: {detail}"),
        Event::Transfer {
            host, path, bytes, ..
        } => format!("{host}: send: {path} ({})", text::size(*bytes)),
        Event::Host(result) => {
            format!(
                "{}: {} {} after {}",
                result.host,
                result.action,
                result.outcome,
                duration(result)
            )
        }
        Event::Note { host, message } => about(host.as_ref(), message),
        Event::Observed | Event::Idle { .. } | Event::Plan { .. } | Event::Warning { .. } => {
            return None;
        }
    })
}

fn warnings(event: &Event) -> Vec<String> {
    match event {
        Event::Warning {
            host,
            code,
            message,
        } => vec![format!("{} [{code}]", about(host.as_ref(), message))],
        Event::Plan { plan } => plan.findings.warnings().lines(),
        _ => Vec::new(),
    }
}

fn stamped(mut event: Value) -> Value {
    event["formatVersion"] = FORMAT_VERSION.into();
    event["time"] = humantime::format_rfc3339_millis(SystemTime::now())
        .to_string()
        .into();
    event
}

/// `None` for the events that only move the live display.
pub fn event_json(event: &Event) -> Option<Value> {
    serde_json::to_value(event).ok().map(stamped)
}

fn summary(finished: &[HostResult], elapsed: Duration) -> String {
    let rows = finished.iter().map(|result| {
        [
            result.host.to_string(),
            result.action.to_string(),
            result.outcome.to_string(),
            duration(result),
        ]
    });
    let done = finished
        .iter()
        .filter(|result| result.outcome == Outcome::Done);
    let done: BTreeSet<&HostName> = done.map(|result| &result.host).collect();
    let failed = match finished
        .iter()
        .filter(|result| result.outcome == Outcome::Failed)
        .count()
    {
        0 => String::new(),
        number => format!(", and {number} changed in part"),
    };
    let table = layout::table(
        ["HOST", "ACTION", "RESULT", "TIME"],
        &Vec::from_iter(rows),
        None,
    );
    format!(
        "\n{table}\n{} changed in {}{failed}.",
        count(done.len(), "host"),
        text::duration(elapsed)
    )
}

impl Reporter {
    pub fn new(mode: OutputMode) -> Arc<Self> {
        let has_display = !matches!(mode, OutputMode::Json | OutputMode::JsonSummary)
            && std::io::stderr().is_terminal()
            && !is_dumb();
        Arc::new(Self {
            mode,
            began: Instant::now(),
            live: has_display.then(Live::start),
            finished: Mutex::default(),
            shown: Mutex::default(),
            headings: Mutex::default(),
            plan: Mutex::default(),
        })
    }

    pub fn mode(&self) -> OutputMode {
        self.mode
    }

    pub fn events(self: &Arc<Self>) -> Events {
        let reporter = self.clone();
        Arc::new(move |event| match event {
            Event::Plan { plan } if secret::is_revealed() => reporter.take(&Event::Plan {
                plan: Arc::new(plan.unmasked()),
            }),
            event => reporter.take(&event),
        })
    }

    fn print_plan(&self, plan: &Plan, detail: Detail) {
        // A last round that finds nothing left to do must not say that the run has changed nothing.
        if !plan.has_changes() && !self.finished.lock().expect("no holder panics").is_empty() {
            return print_warnings(&plan.findings);
        }
        let text = plan::text_without_warnings(plan, detail);
        if std::mem::replace(
            &mut *self.shown.lock().expect("no holder panics"),
            text.clone(),
        ) != text
        {
            print_warnings(&plan.findings);
            prose(text);
        }
    }

    /// Shows a plan that the operator is about to be asked about, as text in any mode.
    pub fn show_for_question(&self, plan: &Plan) {
        match self.mode {
            OutputMode::Text(detail) => self.print_plan(plan, detail),
            _ => err(plan::text(plan, Detail::Changes)),
        }
    }

    /// Makes the JSON summary the plan's document too.
    pub fn add_to_summary(&self, plan: &Plan) {
        *self.plan.lock().expect("no holder panics") = Some(json!(super::shown(plan)));
    }

    fn print_progress(&self, event: &Event, line: String) {
        if let Event::Phase {
            name,
            heading: Some(heading),
            ..
        } = event
            && !self
                .headings
                .lock()
                .expect("no holder panics")
                .is_new(*name, heading)
        {
            return;
        }
        let line = if std::io::stderr().is_terminal() {
            line
        } else {
            format!("{} {line}", jiff::ZonedDateTime::now().strftime("%T"))
        };
        if is_fleeting(event) {
            if self.live.is_none() {
                err(line);
            }
        } else if matches!(event, Event::Phase { .. }) {
            err(style(line).bold().for_stderr());
        } else {
            err(line);
        }
    }

    fn take(&self, event: &Event) {
        let line = line(event);
        if let Some(line) = &line {
            tracing::info!("{line}");
        }
        for warning in warnings(event) {
            log::warning(&warning);
        }
        if let Event::Host(result) = event {
            self.finished
                .lock()
                .expect("no holder panics")
                .push(result.clone());
        }
        if let Some(live) = &self.live {
            live.take(event);
        }
        match (self.mode, event, line) {
            (OutputMode::Json, ..) => {
                if let Some(json) = event_json(event) {
                    out(json);
                }
            }
            (_, Event::Warning { .. }, _) => warnings(event).iter().for_each(print_warning),
            (OutputMode::Text(detail), Event::Plan { plan }, _) => self.print_plan(plan, detail),
            (OutputMode::Progress, Event::Plan { plan }, _) => print_warnings(&plan.findings),
            (OutputMode::Text(_) | OutputMode::Progress, _, Some(line)) => {
                self.print_progress(event, line)
            }
            _ => {}
        }
    }

    /// Takes the live display away.
    pub fn clear(&self) {
        if let Some(live) = &self.live {
            live.clear();
        }
    }

    pub fn summary_json(&self, errors: Vec<Value>) -> Value {
        let mut summary = json!({
            "event": "summary",
            "ok": errors.is_empty(),
            "seconds": self.began.elapsed().as_millis() as f64 / 1000.0,
            "hosts": *self.finished.lock().expect("no holder panics"),
            "errors": errors,
        });
        if let Some(plan) = &*self.plan.lock().expect("no holder panics") {
            summary["plan"] = plan.clone();
        }
        stamped(summary)
    }

    /// Ends the output of a changing run, with the errors that ended it if any did.
    pub fn close(&self, errors: Vec<Value>) {
        self.clear();
        let finished = self.finished.lock().expect("no holder panics").clone();
        match self.mode {
            OutputMode::Json | OutputMode::JsonSummary => out(self.summary_json(errors)),
            OutputMode::Text(_) if !finished.is_empty() => {
                out(summary(&finished, self.began.elapsed()))
            }
            OutputMode::Text(_) | OutputMode::Progress | OutputMode::Quiet => {}
        }
    }
}
