//! The step that runs the command of a maintenance run.

use super::diff::{LONGEST_PAUSE_SECONDS, RESUMABLE_SECONDS, identity};
use crate::k8s::resources::NodeName;
use crate::plan::diff::Diff;
use crate::plan::scope::HostWork;
use crate::plan::{RunCommand, Step};

/// `checked_node` has to pass the pod check afterwards.
pub fn command(diff: &Diff, work: &HostWork, checked_node: Option<&NodeName>) -> Option<Step> {
    if !work.runs_command {
        return None;
    }
    let now = work.facts?.now;
    Some(Step::RunCommand(RunCommand {
        command: diff.request.run.clone()?,
        environment: work.host.environment.clone(),
        node: checked_node.cloned(),
        run: identity(diff.request, diff.inputs)?,
        passed_since: match diff.request.intent.resume {
            Some(true) => now - RESUMABLE_SECONDS,
            None => now - LONGEST_PAUSE_SECONDS,
            Some(false) => now + 1,
        },
    }))
}
