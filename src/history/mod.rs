//! The record of what was run on a cluster, as its controllers store it.
//!
//! A run has one file of JSON lines, which grows as the run goes, so a run that is killed leaves all
//! that it had done. Every controller has a copy, and a copy may lack lines or have some twice.

mod past;
mod read;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use past::past_rollouts;
pub use read::{HostEntry, Run, Stored, merge};

use crate::config::HostName;
use crate::event::{Failure, FailureKind, HostResult, RunError};
use crate::facts::Measured;
use crate::k8s::resources::WorkloadId;
use crate::plan::{ObjectPlan, Plan, Reason};
use crate::secret;

const FORMAT: u32 = 1;
/// The bytes that a controller keeps of the runs that hold the lock, and as many of the others, so
/// that a loop of `exec` pushes no rollout out.
pub const LIMIT: usize = 4 << 20;
const CHANGES_KEPT: usize = 100;

/// Who began a run, and how. It holds no secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    pub user: String,
    pub machine: String,
    pub command: String,
    pub muster_version: String,
    /// Of the repository that the file is in.
    pub commit: Option<String>,
    /// Whether the file's directory differs from that commit.
    pub dirty: bool,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Succeeded,
    Failed,
    /// By a signal, `--timeout` or `--until`.
    Stopped,
    Running,
    Killed,
    /// Running or killed: it takes no lock that could tell.
    Unfinished,
}

/// A host, by both its names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Named {
    pub host: HostName,
    pub node: Option<String>,
}

impl Named {
    pub fn of(host: &HostName) -> Self {
        Self {
            host: host.clone(),
            node: host.own().map(str::to_owned),
        }
    }

    pub fn name(&self) -> HostName {
        self.host.called(self.node.as_deref().unwrap_or_default())
    }
}

/// Hosts that are to get the same changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostGroup {
    pub action: String,
    pub changes: Vec<String>,
    pub hosts: Vec<Named>,
}

/// One thing that a run has noted.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "lowercase")]
pub enum Record {
    Began {
        id: String,
        time: String,
        locks: bool,
        origin: Origin,
    },
    Planned {
        groups: Vec<HostGroup>,
        objects: Vec<String>,
        /// How long the slowest workloads take to get a new pod Ready. A restart of the kubelet can
        /// take that out of their status.
        #[serde(default, rename = "startUps", skip_serializing_if = "Vec::is_empty")]
        start_ups: Vec<(WorkloadId, Duration)>,
    },
    Host {
        #[serde(flatten)]
        name: Named,
        outcome: String,
        #[serde(default, skip_serializing_if = "Measured::is_empty")]
        measured: Measured,
    },
    Ended {
        time: String,
        ending: Ending,
        errors: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    format_version: u32,
    number: usize,
    #[serde(flatten)]
    record: Record,
}

/// The first lines, and how many more there are.
fn capped(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::from_iter(lines);
    if kept.len() > CHANGES_KEPT {
        let more = kept.split_off(CHANGES_KEPT).len();
        kept.push(format!("and {more} more"));
    }
    kept
}

/// Text that is masked only while masking is on is not stored while it is off.
fn storable(lines: impl Iterator<Item = String>) -> Vec<String> {
    if secret::is_revealed() {
        return vec!["not recorded, as the run had --no-redact".to_owned()];
    }
    capped(lines.map(|line| secret::scrub(&line)))
}

fn word(value: impl Serialize) -> String {
    let value = serde_json::json!(value);
    value.as_str().unwrap_or_default().to_owned()
}

/// What a program printed may hold anything, so only its exit status is kept.
fn without_output(message: &str) -> String {
    match message.split_once("exit status ") {
        Some((before, after)) => {
            let status = after.split(':').next().unwrap_or_default();
            format!("{before}exit status {status}")
        }
        None => message.to_owned(),
    }
}

fn failure_line(failure: &Failure) -> String {
    let line = format!("{}: {}", failure.step, without_output(&failure.message));
    match &failure.host {
        Some(host) => format!("{host}: {line}"),
        None => line,
    }
}

fn object_line(object: &ObjectPlan) -> String {
    format!("{} {}", word(object.action), object.id)
}

impl Record {
    pub fn of_plan(plan: &Plan) -> Self {
        let mut alike: BTreeMap<(String, &[Reason]), Vec<Named>> = BTreeMap::new();
        for host in plan.changed() {
            let hosts = alike.entry((host.action.to_string(), &host.reasons));
            hosts.or_default().push(Named::of(&host.name));
        }
        let groups = alike
            .into_iter()
            .map(|((action, reasons), hosts)| HostGroup {
                action,
                changes: storable(reasons.iter().map(Reason::to_string)),
                hosts,
            });
        let objects = plan.objects.iter().filter(|object| object.is_change());
        let known = plan
            .forecast
            .iter()
            .flat_map(|forecast| forecast.start_ups.clone());
        let mut start_ups = Vec::from_iter(known);
        start_ups.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        start_ups.truncate(CHANGES_KEPT);
        Self::Planned {
            start_ups,
            groups: groups.collect(),
            objects: capped(objects.map(object_line)),
        }
    }

    pub fn of_host(result: &HostResult) -> Self {
        Self::Host {
            name: Named::of(&result.host),
            outcome: result.outcome.to_string(),
            measured: result.measured,
        }
    }

    pub fn of_end(time: String, error: Option<&RunError>) -> Self {
        let (ending, errors) = match error {
            None => (Ending::Succeeded, Vec::new()),
            Some(RunError::Stopped) => (Ending::Stopped, Vec::new()),
            Some(RunError::Interrupted(how_far)) => (Ending::Stopped, vec![how_far.clone()]),
            Some(RunError::Failed(failures)) => {
                let was_stopped = failures.iter().all(|failure| {
                    matches!(failure.kind, FailureKind::Stopped | FailureKind::OutOfTime)
                });
                let ending = if was_stopped {
                    Ending::Stopped
                } else {
                    Ending::Failed
                };
                (ending, storable(failures.iter().map(failure_line)))
            }
            Some(other) => {
                let message = without_output(&other.to_string());
                (Ending::Failed, storable(message.lines().map(str::to_owned)))
            }
        };
        Self::Ended {
            time,
            ending,
            errors,
        }
    }

    /// As it is stored, when `number` lines have gone before.
    pub fn to_line(&self, number: usize) -> String {
        let line = Line {
            format_version: FORMAT,
            number,
            record: self.clone(),
        };
        serde_json::json!(line).to_string()
    }
}

/// Sorts by time, and ends in the kind of run that it shares the limit with.
pub fn file_name(time: &str, id: &str, locks: bool) -> String {
    let kind = if locks { "rollout" } else { "other" };
    format!("{}-{id}.{kind}.jsonl", time.replace([':', '.', '-'], ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::HostError;

    /// Errors reach the history as text, some of them inside the last words of a wait.
    #[test]
    fn the_output_in_a_failed_operations_message_is_not_kept() {
        for stderr in ["", "planted", "planted: exit status 2\nplanted"] {
            let error = HostError::Failed {
                step: "the command",
                status: 7,
                stderr: stderr.to_owned(),
            };
            let kept = without_output(&format!("check 1: {error}"));
            assert!(kept.ends_with(" 7") && !kept.contains("planted"), "{kept}");
        }
    }
}
