//! Past runs for people: a paragraph each.

use std::collections::BTreeMap;

use console::style;

use crate::history::{Ending, HostEntry, Run};
use crate::secret;
use crate::text::{duration, some_of};

const NAMES_SHOWN: usize = 12;

fn heading(run: &Run) -> String {
    let outcome = match run.outcome {
        Ending::Succeeded => style("succeeded").green(),
        Ending::Failed => style("failed").red(),
        Ending::Stopped => style("stopped").yellow(),
        Ending::Running => style("running").cyan(),
        Ending::Killed => style("killed").red(),
        Ending::Unfinished => style("running or killed").yellow(),
    };
    let Ok(started) = humantime::parse_rfc3339(&run.started) else {
        return outcome.to_string();
    };
    let ended = run
        .ended
        .as_deref()
        .and_then(|time| humantime::parse_rfc3339(time).ok());
    let took = ended.and_then(|ended| ended.duration_since(started).ok());
    let took = took.map(|time| format!(" after {}", duration(time)));
    let started = humantime::format_rfc3339_seconds(started);
    format!(
        "{}  {outcome}{}",
        style(started).bold(),
        took.unwrap_or_default()
    )
}

/// For hosts that had the same action and changes.
fn host_lines(alike: &[HostEntry]) -> Vec<String> {
    let mut by_outcome: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for entry in alike {
        let outcome = entry.outcome.as_deref().unwrap_or("not known");
        by_outcome
            .entry(outcome)
            .or_default()
            .push(entry.name.name());
    }
    let mut lines = vec![format!("  {}", alike[0].action)];
    lines.extend(
        alike[0]
            .changes
            .iter()
            .map(|change| format!("    {change}")),
    );
    for (outcome, hosts) in by_outcome {
        lines.push(format!("    {outcome}: {}", some_of(hosts, NAMES_SHOWN)));
    }
    lines
}

fn paragraph(run: &Run) -> String {
    let origin = &run.origin;
    let mut lines = vec![format!(
        "  {}@{}: {}",
        origin.user, origin.machine, origin.command
    )];
    if let Some(commit) = &origin.commit {
        let dirt = if origin.dirty {
            ", with changes that were not committed"
        } else {
            ""
        };
        lines.push(format!("  commit {commit:.12}{dirt}"));
    }
    let is_alike = |a: &HostEntry, b: &HostEntry| a.action == b.action && a.changes == b.changes;
    lines.extend(run.hosts.chunk_by(is_alike).flat_map(host_lines));
    lines.extend(run.objects.iter().map(|object| format!("  {object}")));
    lines.extend(run.errors.iter().map(|error| format!("  error: {error}")));
    format!("{}\n{}", heading(run), secret::scrub(&lines.join("\n")))
}

pub fn text(runs: &[Run]) -> String {
    if runs.is_empty() {
        return "No run is on record.".to_owned();
    }
    Vec::from_iter(runs.iter().map(paragraph)).join("\n\n")
}
