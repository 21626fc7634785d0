//! The lines of k0s's journal that say why it, or a part of it, does not work.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::facts::InstallPaths;
use crate::host::{Machine, Op, answer};
use crate::secret;

const LINES_SHOWN: usize = 6;
const WIDTH: usize = 300;

/// What a program says as it gives up, and the errors that no program outlives for long.
const CAUSES: [&str; 15] = [
    "Error:",
    "command failed",
    "level=fatal",
    r#"\"level\":\"fatal\""#,
    "panic:",
    "unknown flag",
    "invalid argument",
    "flag provided but not defined",
    "Failed at step",
    "unable to transform key",
    "no space left on device",
    "read-only file system",
    "address already in use",
    "cannot assign requested address",
    "certificate has expired",
];
const ERRORS: [&str; 5] = ["level=error", "msg=\"E", "Failed", "failed", "exited"];

/// One `key=value` of a line of k0s's.
static FIELD: LazyLock<Regex> =
    LazyLock::new(|| crate::text::pattern(r#"(\w+)=("(?:[^"\\]|\\.)*"|\S*)"#));
/// The time and the source file with which Kubernetes begins a line, and etcd.
static HEADER: LazyLock<Regex> =
    LazyLock::new(|| crate::text::pattern(r#"^(?:[IWEF]\d{4} [^\]]*\] |\{"level":.*?"msg":)"#));

/// Kubernetes reports much that has failed, and does no harm, at this level.
fn is_informational(line: &str) -> bool {
    line.contains("msg=\"I0") || line.contains("msg=\"I1")
}

/// A line as its component, its message and its error. k0s quotes what its components print.
fn unwrapped(line: &str) -> Option<String> {
    let fields = BTreeMap::from_iter(FIELD.captures_iter(line).map(|field| {
        let text = serde_json::from_str(&field[2]).unwrap_or_else(|_| field[2].to_owned());
        (field[1].to_owned(), text)
    }));
    let message = HEADER.replace(fields.get("msg")?, "").replace("\\\"", "\"");
    let parts = [fields.get("component"), Some(&message), fields.get("error")];
    Some(Vec::from_iter(parts.into_iter().flatten().cloned()).join(": "))
}

fn message(line: &str) -> String {
    // Before and after, as a secret with a quote in it is spelt differently in each.
    let line = secret::scrub_journal(line);
    let text = secret::scrub(&unwrapped(&line).unwrap_or(line)).replace('\n', " ");
    text.chars().take(WIDTH).collect()
}

/// Repeats differ only in their times and PIDs.
fn without_digits(line: &str) -> String {
    line.replace(|c: char| c.is_ascii_digit(), "")
}

/// The last few distinct of `lines`.
fn last_distinct<'a>(lines: impl DoubleEndedIterator<Item = &'a String>) -> Vec<String> {
    let mut shown: Vec<String> = Vec::new();
    for line in lines.rev().map(|line| message(line)) {
        let is_repeat = |other: &String| without_digits(other) == without_digits(&line);
        if !shown.iter().any(is_repeat) {
            shown.insert(0, line);
        }
        if shown.len() == LINES_SHOWN {
            break;
        }
    }
    shown
}

/// The service's latest lines, the oldest first.
pub struct RecentJournal(Vec<String>);

impl RecentJournal {
    /// Empty if the host does not answer.
    pub async fn read(machine: &dyn Machine, paths: &InstallPaths) -> Self {
        let paths = paths.clone();
        let output = machine.run(&Op::Journal { paths }).await;
        Self(answer::journal(&output.unwrap_or_default()))
    }

    fn with(&self, signs: &[&str]) -> Vec<String> {
        let has_sign = |line: &&String| signs.iter().any(|sign| line.contains(sign));
        let lines = self.0.iter().filter(|line| !is_informational(line));
        last_distinct(lines.filter(has_sign))
    }

    /// The lines that name a cause.
    pub fn causes(&self) -> Vec<String> {
        self.with(&CAUSES)
    }

    /// The lines to show with a failure: the causes, or else the last errors, or else the last lines.
    pub fn excerpt(&self) -> Vec<String> {
        let mut found = [self.causes(), self.with(&ERRORS)].into_iter();
        found
            .find(|lines| !lines.is_empty())
            .unwrap_or_else(|| last_distinct(self.0.iter()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOISE: [&str; 2] = [
        r#"time="2027-01-01 07:32:50" level=info msg="I0101 07:32:50.030128     315 container_manager_linux.go:673] \"Failed to ensure state\"" component=kubelet stream=stderr"#,
        r#"time="2027-01-01 07:32:16" level=warning msg="Failed to wait for process" component=kube-apiserver error="exit status 1""#,
    ];

    fn excerpt(first: &[&str]) -> Vec<String> {
        let lines = first.iter().chain(NOISE.iter().cycle().take(40));
        RecentJournal(lines.map(|line| (*line).to_owned()).collect()).excerpt()
    }

    #[test]
    fn the_cause_is_picked_from_under_later_errors() {
        let secrets = r#"time="2027-01-01 07:33:24" level=info msg="E0101 07:33:24.950007     793 cacher.go:482] cacher (secrets): failed to list *core.Secret: unable to transform key \"/registry/secrets/default/s\": no matching prefix found" component=kube-apiserver stream=stderr"#;
        assert_eq!(
            excerpt(&[secrets, secrets]),
            [
                r#"kube-apiserver: cacher (secrets): failed to list *core.Secret: unable to transform key "/registry/secrets/default/s": no matching prefix found"#
            ]
        );
        let etcd = r#"time="2027-01-01 07:40:00" level=info msg="{\"level\":\"fatal\",\"ts\":\"2027-01-01T07:40:00Z\",\"caller\":\"etcdmain/etcd.go:204\",\"msg\":\"discovery failed\",\"error\":\"listen tcp 10.0.0.3:2380: bind: cannot assign requested address\"}" component=etcd stream=stderr"#;
        assert_eq!(
            excerpt(&[etcd]),
            [
                r#"etcd: "discovery failed","error":"listen tcp 10.0.0.3:2380: bind: cannot assign requested address"}"#
            ]
        );
    }

    #[test]
    fn without_a_cause_the_errors_are_shown_and_no_chatter() {
        assert_eq!(
            excerpt(&[]),
            ["kube-apiserver: Failed to wait for process: exit status 1"]
        );
    }
}
