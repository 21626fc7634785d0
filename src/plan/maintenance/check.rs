//! What the command of a maintenance run must not meet.

use super::diff::STILL_RUNS;
use crate::plan::drain::Drains;
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings, Severity};

/// Refuses a restart that would cut an earlier run's command short. A new command waits for the
/// earlier one by itself.
pub fn unfinished_commands(scope: &Scope) -> Findings {
    let restarted = scope.hosts_where(|work| work.action.restarts() && !work.runs_command);
    let busy = restarted.filter(|work| work.facts.is_some_and(|facts| facts.runs_command));
    busy.map(|work| {
        Code::CommandUnfinished
            .about(work.host, STILL_RUNS)
            .with_severity(Severity::Refused)
    })
    .collect()
}

pub fn undrained(scope: &Scope, drains: &Drains) -> Findings {
    let hosts =
        scope.hosts_where(|work| work.runs_command && work.node.is_some() && !drains.drains(work));
    hosts
        .map(|work| Code::NotDrained.about(work.host, "the command runs there with no drain"))
        .collect()
}
