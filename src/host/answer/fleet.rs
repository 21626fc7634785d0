//! Reads the answers of the operations that look after a fleet from day to day.

use std::time::Duration;

use crate::facts::{Execution, Journal, Known, LogLine};
use crate::history::Stored;
use crate::host::sections::Sections;

pub fn reboot_pending(output: &[u8]) -> Known<bool> {
    match output.trim_ascii() {
        b"yes" => Known::Is(true),
        b"no" => Known::Is(false),
        _ => Known::Absent,
    }
}

/// The answer to `Op::Exec`; `None` if it is not whole.
pub fn execution(output: &[u8]) -> Option<Execution> {
    let sections = Sections::parse(output);
    Some(Execution {
        hostname: sections.trimmed("name"),
        stdout: sections.text("stdout")?,
        stderr: sections.text("stderr")?,
        status: sections.trimmed("status").parse().ok()?,
    })
}

/// The answer to `Op::History`; `None` if it is not whole.
pub fn history(output: &[u8]) -> Option<Stored> {
    let sections = Sections::parse(output);
    sections.bytes("end")?;
    let lock = sections.trimmed("lock");
    Some(Stored {
        files: sections.each("run"),
        running: lock.split_once(' ').map(|(run, _)| run.to_owned()),
    })
}

/// Reads `1735457893.123456 host k0s[12]: message`.
fn log_line(line: &str) -> Option<LogLine> {
    let (time, rest) = line.split_once(' ')?;
    let (seconds, micros) = time.split_once('.')?;
    let (_source, message) = rest.split_once(": ")?;
    Some(LogLine {
        time: Duration::from_secs(seconds.parse().ok()?)
            + Duration::from_micros(micros.parse().ok()?),
        message: message.to_owned(),
    })
}

/// The answer to `Op::Logs`; `None` if it is not whole.
pub fn logs(output: &[u8]) -> Option<Journal> {
    let text = String::from_utf8_lossy(output);
    let mut rows = text.lines();
    let (now, hostname) = rows.next()?.split_once(' ')?;
    let mut lines: Vec<LogLine> = Vec::new();
    for row in rows {
        match (log_line(row), lines.last_mut()) {
            (Some(line), _) => lines.push(line),
            // A message of several lines goes on indented.
            (None, Some(last)) if row.starts_with(' ') => {
                last.message += &format!(" {}", row.trim_start());
            }
            (None, _) => {}
        }
    }
    lines.reverse();
    Some(Journal {
        now: now.parse().ok()?,
        hostname: hostname.to_owned(),
        lines,
    })
}
