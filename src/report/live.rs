//! The display on a terminal: the phase, and a line for each host in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::{Alignment, measure_text_width, pad_str};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::config::HostName;
use crate::event::{Event, HostResult};
use crate::plan::PhaseName;
use crate::prompt::DISPLAY;
use crate::text::duration;

const TICK: Duration = Duration::from_millis(100);

/// Whether its line is of no use once the moment has passed, so that the live display may replace it.
pub(super) fn is_fleeting(event: &Event) -> bool {
    matches!(
        event,
        Event::Turn { .. }
            | Event::Step { .. }
            | Event::Transfer { .. }
            | Event::Phase {
                name: PhaseName::Observe
                    | PhaseName::TaintPending
                    | PhaseName::AwaitStatus
                    | PhaseName::CloseRun,
                ..
            }
    )
}

struct LiveRow {
    bar: ProgressBar,
    sent: Option<Arc<AtomicU64>>,
}

#[derive(Default)]
struct LiveState {
    phase: Option<ProgressBar>,
    rows: BTreeMap<HostName, LiveRow>,
    /// Hosts in flight for which the screen has no room yet.
    off_screen: VecDeque<HostName>,
    /// The latest host's place among all, and when the run should end.
    turn: Option<(String, Instant)>,
}

impl LiveState {
    /// Gives the names one width, and never more than two fifths of the screen. The rest of a row is
    /// cut at the screen's edge as it is drawn.
    fn align(&self) {
        let room = usize::from(console::Term::stderr().size().1) * 2 / 5;
        let widths = self
            .rows
            .keys()
            .map(|host| measure_text_width(&host.to_string()));
        let width = widths.max().unwrap_or(0).min(room);
        for (host, row) in &self.rows {
            let name = host.to_string();
            let tail = (measure_text_width(&name) > width).then_some("~");
            row.bar
                .set_prefix(pad_str(&name, width, Alignment::Left, tail).into_owned());
        }
    }

    /// What follows the phase's bar.
    fn outlook(&self) -> String {
        let mut parts = Vec::new();
        if let Some((place, end)) = &self.turn {
            parts.push(
                match end.saturating_duration_since(Instant::now()).as_secs() {
                    0 => place.clone(),
                    seconds => format!(
                        "{place}, about {} left",
                        duration(Duration::from_secs(seconds))
                    ),
                },
            );
        }
        if !self.off_screen.is_empty() {
            parts.push(format!("{} more in progress", self.off_screen.len()));
        }
        parts.join("; ")
    }

    /// Counts one more host of the phase as done.
    fn advance(&self) {
        if let Some(phase) = &self.phase {
            phase.inc(1);
        }
    }
}

/// The lines that are redrawn in place.
pub struct Live {
    display: &'static MultiProgress,
    state: Mutex<LiveState>,
}

fn styled(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates are valid")
        .progress_chars("=> ")
        .tick_chars("|/-\\ ")
}

impl Live {
    pub fn start() -> Arc<Self> {
        let live = Arc::new(Self {
            display: DISPLAY.get_or_init(MultiProgress::new),
            state: Mutex::default(),
        });
        let ticking = Arc::downgrade(&live);
        std::thread::spawn(move || {
            while let Some(live) = ticking.upgrade() {
                live.tick();
                std::thread::sleep(TICK);
            }
        });
        live
    }

    fn tick(&self) {
        let state = self.state.lock().expect("no holder panics");
        for row in state.rows.values() {
            if let Some(sent) = &row.sent {
                row.bar.set_position(sent.load(Ordering::Relaxed));
            }
            row.bar.tick();
        }
        if let Some(phase) = &state.phase {
            phase.set_message(state.outlook());
        }
    }

    fn row<'a>(&self, state: &'a mut LiveState, host: &HostName) -> &'a mut LiveRow {
        if !state.rows.contains_key(host) {
            let room = usize::from(console::Term::stderr().size().0)
                .saturating_sub(4)
                .max(1);
            let bar = ProgressBar::hidden();
            if state.rows.len() < room {
                self.display.add(bar.clone());
            } else {
                state.off_screen.push_back(host.clone());
            }
            state.rows.insert(host.clone(), LiveRow { bar, sent: None });
            state.align();
        }
        state.rows.get_mut(host).expect("it was just inserted")
    }

    fn retire(&self, state: &mut LiveState, host: &HostName) {
        let Some(row) = state.rows.remove(host) else {
            return;
        };
        row.bar.finish_and_clear();
        if let Some(position) = state.off_screen.iter().position(|waiting| waiting == host) {
            state.off_screen.remove(position);
        } else {
            self.display.remove(&row.bar);
            if let Some(next) = state.off_screen.pop_front() {
                self.display.add(state.rows[&next].bar.clone());
            }
        }
    }

    pub fn take(&self, event: &Event) {
        if matches!(
            event,
            Event::Phase {
                heading: Some(_),
                ..
            } | Event::Plan { .. }
        ) {
            self.clear();
        }
        let state = &mut *self.state.lock().expect("no holder panics");
        match event {
            Event::Phase {
                heading: Some(heading),
                ..
            } => {
                // Any other phase has a line of its own above the display.
                let title = if is_fleeting(event) {
                    &heading.title
                } else {
                    " "
                };
                let template = if heading.hosts > 1 {
                    "{prefix:.bold} [{bar:20}] {pos}/{len} {elapsed} {wide_msg}"
                } else {
                    "{prefix:.bold} {elapsed} {wide_msg}"
                };
                let bar = ProgressBar::new(heading.hosts as u64)
                    .with_style(styled(template))
                    .with_prefix(title.to_owned());
                state.phase = Some(self.display.add(bar));
            }
            Event::Turn {
                number,
                hosts,
                left,
                ..
            } => {
                state.turn = Some((format!("host {number} of {hosts}"), Instant::now() + *left));
            }
            Event::Observed => state.advance(),
            Event::Step { host, step, detail } => {
                let row = self.row(state, host);
                row.sent = None;
                row.bar
                    .set_style(styled("  {spinner:.cyan} {prefix} {elapsed:>4} {wide_msg}"));
                row.bar
                    .set_message(format!("{step} {}", detail.replace('\n', " ")));
            }
            Event::Transfer {
                host,
                path,
                bytes,
                sent,
            } => {
                let row = self.row(state, host);
                row.sent = Some(sent.clone());
                row.bar.set_style(styled(
                    "  {spinner:.cyan} {prefix} {percent:>3}% {bytes_per_sec:>13} {wide_msg}",
                ));
                row.bar.set_length(*bytes);
                row.bar.reset();
                row.bar.set_message(path.clone());
            }
            Event::Host(HostResult { host, .. }) | Event::Idle { host } => {
                self.retire(state, host);
                state.advance();
            }
            Event::Phase { .. }
            | Event::Plan { .. }
            | Event::Note { .. }
            | Event::Warning { .. } => {}
        }
    }

    pub fn clear(&self) {
        let state = std::mem::take(&mut *self.state.lock().expect("no holder panics"));
        for bar in state
            .rows
            .into_values()
            .map(|row| row.bar)
            .chain(state.phase)
        {
            bar.finish_and_clear();
            self.display.remove(&bar);
        }
    }
}
