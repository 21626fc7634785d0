//! What a k0s binary accepts, read from its `--help`.

use std::collections::BTreeSet;

use super::Flags;
use super::table::{UNLISTED, hint};

/// The long name of the flag that a line of `--help` describes.
fn flag_described_by(line: &str) -> Option<&str> {
    if !line.trim_start().starts_with('-') {
        return None;
    }
    line.split_whitespace()
        .find_map(|word| word.strip_prefix("--"))
}

/// The names that `--help` lists for `--disable-components`.
fn components_in(help: &str) -> Option<BTreeSet<&str>> {
    let line = help
        .lines()
        .find(|line| flag_described_by(line) == Some("disable-components"))?;
    let (_, rest) = line.split_once("valid items: ")?;
    let list = rest.split(')').next()?;
    Some(list.split(',').map(str::trim).collect())
}

/// Help that lists nothing rejects nothing.
fn reject_unlisted(
    listed: &BTreeSet<&str>,
    what: &str,
    prefix: &str,
    name: &str,
) -> Option<String> {
    if listed.is_empty() || listed.contains(name) || UNLISTED.contains(&name) {
        return None;
    }
    let hint = hint(name, listed.iter().copied(), prefix);
    Some(format!(
        "this host's k0s has no {what} `{prefix}{name}`{hint}"
    ))
}

/// What a binary would reject among `flags`, by the output of its `controller --help` or `worker --help`.
pub fn reject(help: &str, flags: &Flags) -> Vec<String> {
    let known: BTreeSet<&str> = help.lines().filter_map(flag_described_by).collect();
    let components = components_in(help).unwrap_or_default();
    let mut problems = Vec::new();
    for name in flags.names() {
        if let Some(problem) = reject_unlisted(&known, "flag", "--", name) {
            problems.push(problem);
        }
    }
    for name in flags.list("disable-components") {
        if let Some(problem) = reject_unlisted(&components, "component", "", name) {
            problems.push(problem);
        }
    }
    problems
}
