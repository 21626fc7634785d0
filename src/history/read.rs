//! Puts runs together from the controllers' copies of their lines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ending, FORMAT, HostGroup, Line, Named, Origin, Record};
use crate::event::Outcome;

/// What one controller has.
#[derive(Default)]
pub struct Stored {
    /// The text of each file, by its name.
    pub files: Vec<(String, String)>,
    /// The run that holds the lock.
    pub running: Option<String>,
}

/// One host's part in a run.
#[derive(Clone, Serialize)]
pub struct HostEntry {
    #[serde(flatten)]
    pub name: Named,
    pub action: String,
    pub changes: Vec<String>,
    /// Absent while the run may yet get to it, and where a run was killed before it had told.
    pub outcome: Option<String>,
}

/// One run, put together from its lines.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub started: String,
    pub ended: Option<String>,
    #[serde(flatten)]
    pub origin: Origin,
    pub outcome: Ending,
    pub hosts: Vec<HostEntry>,
    pub objects: Vec<String>,
    pub errors: Vec<String>,
}

impl Run {
    fn plan(&mut self, groups: Vec<HostGroup>, objects: Vec<String>) {
        // A later round plans again for the hosts that have not had their turn.
        self.hosts.retain(|entry| entry.outcome.is_some());
        for group in groups {
            self.hosts
                .extend(group.hosts.into_iter().map(|name| HostEntry {
                    name,
                    action: group.action.clone(),
                    changes: group.changes.clone(),
                    outcome: None,
                }));
        }
        for object in objects {
            if !self.objects.contains(&object) {
                self.objects.push(object);
            }
        }
    }

    fn add(&mut self, record: Record) {
        match record {
            Record::Began { .. } => {}
            Record::Planned {
                groups, objects, ..
            } => self.plan(groups, objects),
            Record::Host { name, outcome, .. } => {
                let mut entries = self.hosts.iter_mut();
                if let Some(entry) = entries.rfind(|entry| entry.name.host == name.host) {
                    entry.name = name;
                    entry.outcome = Some(outcome);
                }
            }
            Record::Ended {
                time,
                ending,
                errors,
            } => {
                self.ended = Some(time);
                self.outcome = ending;
                self.errors = errors;
                for entry in &mut self.hosts {
                    entry
                        .outcome
                        .get_or_insert_with(|| Outcome::Untouched.to_string());
                }
            }
        }
    }

    fn of(records: BTreeMap<usize, Record>, running: &BTreeSet<&String>) -> Option<Self> {
        let mut records = records.into_values();
        let Record::Began {
            id,
            time,
            locks,
            origin,
        } = records.next()?
        else {
            return None;
        };
        let outcome = match (locks, running.contains(&id)) {
            (false, _) => Ending::Unfinished,
            (true, true) => Ending::Running,
            (true, false) => Ending::Killed,
        };
        let mut run = Self {
            id,
            started: time,
            ended: None,
            origin,
            outcome,
            hosts: Vec::new(),
            objects: Vec::new(),
            errors: Vec::new(),
        };
        for record in records {
            run.add(record);
        }
        Some(run)
    }
}

/// The controllers' copies, as one.
pub struct Merged {
    /// The oldest first.
    pub runs: Vec<Run>,
    /// How many runs a newer muster has stored in a format that this one does not read.
    pub newer: usize,
}

/// Each run's records by their numbers, the oldest run first; and how many runs have a newer format.
/// A line that was cut short is passed over.
pub(super) fn records<'a>(
    copies: impl Iterator<Item = &'a Stored>,
) -> (Vec<BTreeMap<usize, Record>>, usize) {
    let mut files: BTreeMap<&str, BTreeMap<usize, Record>> = BTreeMap::new();
    let mut newer = BTreeSet::new();
    for (name, text) in copies.flat_map(|copy| &copy.files) {
        for value in text.lines().flat_map(serde_json::from_str::<Value>) {
            if value["formatVersion"].as_u64() > Some(FORMAT.into()) {
                newer.insert(name);
            } else if let Ok(line) = Line::deserialize(value) {
                files
                    .entry(name)
                    .or_default()
                    .insert(line.number, line.record);
            }
        }
    }
    (files.into_values().collect(), newer.len())
}

/// The last `count` runs.
pub fn merge(copies: &[Stored], count: usize) -> Merged {
    let (files, newer) = records(copies.iter());
    let running = copies.iter().flat_map(|copy| &copy.running).collect();
    let each = files.into_iter();
    let mut runs: Vec<Run> = each
        .filter_map(|records| Run::of(records, &running))
        .collect();
    runs.drain(..runs.len().saturating_sub(count));
    Merged { runs, newer }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Format version 1, which every later release has to read.
    const LINES: [&str; 4] = [
        r#"{"formatVersion":1,"number":0,"record":"began","id":"r","time":"2026-03-01T10:00:00.000Z","locks":true,"origin":{"user":"ann","machine":"laptop","command":"muster apply","musterVersion":"0.1.0","commit":"abc","dirty":true}}"#,
        r#"{"formatVersion":1,"number":1,"record":"planned","groups":[{"action":"restart","changes":["env A=***"],"hosts":[{"host":"10.0.0.1","node":"a"},{"host":"10.0.0.2","node":null}]}],"objects":["create ConfigMap default/c"]}"#,
        r#"{"formatVersion":1,"number":2,"record":"host","host":"10.0.0.1","node":"a","outcome":"undone"}"#,
        r#"{"formatVersion":1,"number":3,"record":"ended","time":"2026-03-01T10:01:00.000Z","ending":"failed","errors":["it broke"]}"#,
    ];

    fn copy(lines: &[&str]) -> Stored {
        Stored {
            files: vec![("one".to_owned(), lines.join("\n"))],
            running: None,
        }
    }

    #[test]
    fn copies_with_gaps_repeats_and_half_lines_give_the_whole_run() {
        let [began, planned, host, ended] = LINES;
        let copies = [
            copy(&[began, planned, planned, &host[..30]]),
            copy(&[began, host, ended]),
        ];
        assert_eq!(
            json!(merge(&copies, 9).runs),
            json!([{
                "id": "r", "started": "2026-03-01T10:00:00.000Z", "ended": "2026-03-01T10:01:00.000Z",
                "user": "ann", "machine": "laptop", "command": "muster apply", "musterVersion": "0.1.0",
                "commit": "abc", "dirty": true, "outcome": "failed",
                "hosts": [
                    {"host": "10.0.0.1", "node": "a", "action": "restart", "changes": ["env A=***"], "outcome": "undone"},
                    {"host": "10.0.0.2", "node": null, "action": "restart", "changes": ["env A=***"], "outcome": "untouched"},
                ],
                "objects": ["create ConfigMap default/c"], "errors": ["it broke"],
            }])
        );
    }

    #[test]
    fn a_run_with_no_end_was_killed_unless_it_holds_the_lock() {
        for (holder, outcome) in [("r", Ending::Running), ("next", Ending::Killed)] {
            let stored = Stored {
                running: Some(holder.to_owned()),
                ..copy(&LINES[..3])
            };
            assert_eq!(merge(&[stored], 9).runs[0].outcome, outcome);
        }
    }

    #[test]
    fn a_newer_format_is_counted_and_not_guessed_at() {
        let newer = LINES[0].replace(r#"Version":1"#, r#"Version":2"#);
        let merged = merge(&[copy(&[&newer])], 9);
        assert_eq!((merged.runs.len(), merged.newer), (0, 1));
    }
}
