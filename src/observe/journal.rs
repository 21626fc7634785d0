//! The lines of k0s's journal that say why it did not start.

use crate::config::HostId;
use crate::exec::context::Context;
use crate::host::{Op, answer};
use crate::plan::Step;
use crate::secret;

const LINES_SHOWN: usize = 6;
const WIDTH: usize = 240;
/// What to look for, the most telling first. The last matches any line.
const SIGNS: [&[&str]; 3] = [
    &[
        "Error:",
        "command failed",
        "level=fatal",
        "panic:",
        "unknown flag",
        "invalid argument",
        "Failed at step",
    ],
    &["level=error", "Failed", "failed", "exited"],
    &[""],
];

fn message(line: &str) -> String {
    let inner = line.split_once(" msg=\"").map_or(line, |(_, rest)| rest);
    secret::scrub_journal(&inner.replace("\\\"", "\""))
        .chars()
        .take(WIDTH)
        .collect()
}

/// Repeats differ only in their times and PIDs.
fn without_digits(line: &str) -> String {
    line.replace(|c: char| c.is_ascii_digit(), "")
}

/// The last few distinct lines that hold one of `signs`.
fn matching(journal: &[String], signs: &[&str]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for line in journal
        .iter()
        .rev()
        .filter(|line| signs.iter().any(|sign| line.contains(sign)))
    {
        let line = message(line);
        if !lines
            .iter()
            .any(|other| without_digits(other) == without_digits(&line))
        {
            lines.insert(0, line);
        }
        if lines.len() == LINES_SHOWN {
            break;
        }
    }
    lines
}

/// Empty unless `step` is one that starts k0s or waits for it.
pub async fn explain(context: &Context, host: HostId, step: &Step) -> Vec<String> {
    let paths = match step {
        Step::Restart(paths) | Step::Reboot(paths) => paths.clone(),
        Step::HandOver(check) | Step::AwaitHealth(check) | Step::AwaitRecovery(check) => {
            check.paths.clone()
        }
        Step::Lead(lead) => lead.paths.clone(),
        _ => return Vec::new(),
    };
    let output = context.machines[&host]
        .run(&Op::Journal { paths })
        .await
        .unwrap_or_default();
    let journal = answer::journal(&output);
    SIGNS
        .iter()
        .map(|signs| matching(&journal, signs))
        .find(|lines| !lines.is_empty())
        .unwrap_or_default()
}
