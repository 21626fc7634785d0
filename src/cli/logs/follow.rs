//! `--follow`. Each host is asked again and again, so nothing runs on after muster has gone, and a
//! host that reboots is picked up where it left off.

use std::cell::RefCell;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{ALL_LINES, print_merged, read};
use crate::cli::fleet;
use crate::config::{Host, HostName};
use crate::exec::Driver;
use crate::facts::{Journal, LogLine};
use crate::host::LogQuery;
use crate::report;

const INTERVAL: Duration = Duration::from_secs(1);
/// A line waits this long for earlier ones from hosts that have not been asked yet.
const HOLD: Duration = Duration::from_millis(1500);

/// Lines that are not printed yet, each with when it came.
type Waiting = RefCell<Vec<(Instant, (HostName, LogLine))>>;

/// How far one host's journal has been read.
pub struct JournalReader<'a> {
    host: &'a Host,
    name: HostName,
    query: LogQuery,
    last: Duration,
}

impl<'a> JournalReader<'a> {
    pub fn new(host: &'a Host, query: &LogQuery) -> Self {
        Self {
            host,
            name: host.name.clone(),
            query: query.clone(),
            last: Duration::ZERO,
        }
    }

    /// The lines that are new.
    pub fn take(&mut self, journal: Journal) -> Vec<(HostName, LogLine)> {
        self.name = fleet::name(self.host, &journal.hostname);
        // journald may be a moment behind.
        self.query.since = Some(format!("@{}", journal.now.saturating_sub(2)));
        self.query.lines = ALL_LINES;
        let mut lines = journal.lines;
        lines.retain(|line| line.time > self.last);
        self.last = lines.last().map_or(self.last, |line| line.time);
        lines
            .into_iter()
            .map(|line| (self.name.clone(), line))
            .collect()
    }

    async fn follow(mut self, driver: &Driver, waiting: &Waiting) {
        let mut is_away = false;
        loop {
            let answer = read(driver, self.host, &self.query).await;
            if let (Err(error), false) = (&answer, is_away) {
                report::warning(format!("{}: {error}; asking again", self.name));
            }
            is_away = answer.is_err();
            if let Ok(journal) = answer {
                let lines = self.take(journal).into_iter();
                waiting
                    .borrow_mut()
                    .extend(lines.map(|line| (Instant::now(), line)));
            }
            sleep(INTERVAL).await;
        }
    }
}

/// The lines that have waited, and all that are earlier than one of those.
fn take_due(waiting: &Waiting) -> Vec<(HostName, LogLine)> {
    let mut waiting = waiting.borrow_mut();
    let held = waiting.iter().filter(|(came, _)| came.elapsed() >= HOLD);
    let latest = held.map(|(_, (_, line))| line.time).max();
    let due = waiting.extract_if(.., |(_, (_, line))| Some(line.time) <= latest);
    due.map(|(_, line)| line).collect()
}

/// Ends once nobody reads the output.
pub async fn run(driver: &Driver, readers: Vec<JournalReader<'_>>) {
    let waiting = Waiting::default();
    let printing = async {
        while print_merged(take_due(&waiting)) {
            sleep(INTERVAL / 4).await;
        }
    };
    tokio::select! {
        () = printing => {}
        _ = join_all(readers.into_iter().map(|reader| reader.follow(driver, &waiting))) => {}
    }
}
