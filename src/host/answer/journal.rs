//! Reads what journalctl prints.

use std::time::Duration;

use serde::Deserialize;

use crate::facts::{Journal, LogLine};

#[derive(Deserialize)]
struct JournalEntry {
    #[serde(rename = "MESSAGE")]
    message: Message,
}

/// journalctl's JSON has an array of bytes for a message that is not printable text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

/// The answer to `Op::Journal`: its messages, the oldest first.
pub fn journal(output: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(output)
        .lines()
        .filter_map(|line| serde_json::from_str::<JournalEntry>(line).ok())
        .map(|entry| match entry.message {
            Message::Text(text) => text,
            Message::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        })
        .collect()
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
