//! What `muster exec` prints: hosts that said the same are shown together.

use std::collections::BTreeMap;

use console::{Term, style};
use serde_json::{Value, json};

use super::layout;
use crate::config::HostName;
use crate::event::{Outcome, RunError};
use crate::facts::Execution;
use crate::plan::FORMAT_VERSION;
use crate::secret::scrub;
use crate::text::{count, some_of};

/// Why there is no exit status from a host.
#[derive(Debug, thiserror::Error)]
pub enum NoResult {
    #[error("not begun, as the run was stopped")]
    NotBegun,
    /// The run was stopped while the command ran.
    #[error("{0}")]
    Stopped(String),
    #[error("{0}")]
    Failed(String),
}

/// How the command ended on one host, or why that is not known.
pub struct Answer {
    pub host: HostName,
    pub result: Result<Execution, NoResult>,
}

impl Answer {
    pub fn has_succeeded(&self) -> bool {
        self.result.as_ref().is_ok_and(|ran| ran.status == 0)
    }

    fn was_stopped(&self) -> bool {
        matches!(self.result, Err(NoResult::NotBegun | NoResult::Stopped(_)))
    }

    pub fn outcome(&self) -> Outcome {
        match &self.result {
            Err(NoResult::NotBegun) => Outcome::Untouched,
            _ if self.has_succeeded() => Outcome::Done,
            _ => Outcome::Failed,
        }
    }

    /// Why it failed, and then its two outputs.
    fn said(&self) -> (Option<String>, &str, &str) {
        match &self.result {
            Ok(ran) if ran.status == 0 => (None, &ran.stdout, &ran.stderr),
            Ok(ran) => (
                Some(format!("exit status {}", ran.status)),
                &ran.stdout,
                &ran.stderr,
            ),
            Err(error) => (Some(error.to_string()), "", ""),
        }
    }

    fn json(&self) -> Value {
        let ran = self.result.as_ref().ok();
        json!({
            "host": self.host,
            "node": self.host.own(),
            "exitStatus": ran.map(|ran| ran.status),
            "stdout": ran.map(|ran| scrub(&ran.stdout)),
            "stderr": ran.map(|ran| scrub(&ran.stderr)),
            "error": self.result.as_ref().err().map(|error| scrub(&error.to_string())),
        })
    }
}

fn block(alike: &[&Answer]) -> String {
    let (problem, stdout, stderr) = alike[0].said();
    let names = some_of(alike.iter().map(|answer| &answer.host), usize::MAX);
    let heading = match problem {
        Some(problem) => style(format!("==> {names}: {}", scrub(&problem))).red(),
        None => style(format!("==> {names}")),
    };
    let heading = layout::wrap(&heading.bold().to_string(), layout::width(&Term::stdout()));
    let outputs = [stdout, stderr].map(|text| scrub(text.trim_end_matches('\n')));
    let parts = [heading].into_iter().chain(outputs);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n")
}

/// In the order of the file, and the failures last.
pub fn text(answers: &[Answer]) -> String {
    let mut positions = BTreeMap::new();
    let mut groups: Vec<Vec<&Answer>> = Vec::new();
    for answer in answers {
        let position = *positions.entry(answer.said()).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(answer);
    }
    groups.sort_by_key(|alike| !alike[0].has_succeeded());
    Vec::from_iter(groups.iter().map(|alike| block(alike))).join("\n")
}

pub fn json(answers: &[Answer]) -> Value {
    json!({
        "formatVersion": FORMAT_VERSION,
        "ok": answers.iter().all(Answer::has_succeeded),
        "hosts": Vec::from_iter(answers.iter().map(Answer::json)),
    })
}

/// `None` if it succeeded everywhere.
pub fn failure(answers: &[Answer]) -> Option<RunError> {
    let stopped = answers.iter().filter(|answer| answer.was_stopped()).count();
    let failed = answers
        .iter()
        .filter(|answer| !answer.has_succeeded())
        .count()
        - stopped;
    let all = count(answers.len(), "host");
    let failure = format!("the command failed on {failed} of {all}");
    let stop = format!("the run was stopped with the command unfinished on {stopped} of {all}");
    match (failed, stopped) {
        (0, 0) => None,
        (0, _) => Some(RunError::Interrupted(stop)),
        (_, 0) => Some(RunError::Incomplete(failure)),
        _ => Some(RunError::Incomplete(format!("{failure}\n{stop}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Ending, Record};

    fn ending(answers: &[Answer]) -> Ending {
        match Record::of_end(String::new(), failure(answers).as_ref()) {
            Record::Ended { ending, .. } => ending,
            _ => unreachable!(),
        }
    }

    #[test]
    fn a_stop_is_no_failure_and_leaves_the_hosts_that_were_not_begun_untouched() {
        let answers = [
            NoResult::NotBegun,
            NoResult::Stopped(String::new()),
            NoResult::Failed(String::new()),
        ]
        .map(|why| Answer {
            host: serde_json::from_value(json!("10.0.0.1")).unwrap(),
            result: Err(why),
        });
        assert_eq!(
            answers.each_ref().map(Answer::outcome),
            [Outcome::Untouched, Outcome::Failed, Outcome::Failed]
        );
        assert_eq!(ending(&answers[..2]), Ending::Stopped);
        assert_eq!(ending(&answers), Ending::Failed);
    }
}
