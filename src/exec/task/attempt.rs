//! One go through a task's steps. After a failure it leaves the host as the task's rollback says.

use super::rollback;
use super::runner::TaskRunner;
use crate::event::{Failure, HostState};
use crate::exec::context::StepError;
use crate::facts::InstallPaths;
use crate::host::HostError;
use crate::observe::journal::RecentJournal;
use crate::plan::policy::failure::Breakdown;
use crate::plan::{Code, Step};

/// A step that has failed, and why.
pub type Failed<'a> = (&'a Step, StepError);

/// Runs the steps up to the first that fails.
pub async fn run<'a>(runner: &mut TaskRunner<'_>, steps: &'a [Step]) -> Result<(), Failed<'a>> {
    let mut steps = steps.iter();
    while let Some(step) = steps.next() {
        runner.run_step(step).await.map_err(|error| (step, error))?;
        if let Step::IfRebootPending(instead) = step
            && runner.is_reboot_pending
        {
            steps = instead.iter();
        }
    }
    Ok(())
}

/// The k0s that a step starts or waits for, whose journal may say why it has failed.
fn awaited_k0s(step: &Step) -> Option<&InstallPaths> {
    match step {
        Step::Restart(paths) | Step::Reboot(paths) => Some(paths),
        Step::HandOver(check)
        | Step::ClaimMember(check)
        | Step::AwaitHealth(check)
        | Step::AwaitRecovery(check) => Some(&check.paths),
        Step::Lead(lead) => Some(&lead.paths),
        _ => None,
    }
}

pub async fn fail(runner: &mut TaskRunner<'_>, (step, error): Failed<'_>) -> Failure {
    let (context, host) = (runner.context, runner.host);
    if let Err(error) = context.machines[&host].cancel().await {
        let warning = format!("the step may still be running there: {error}");
        context.warn(Some(host), Code::CleanupIncomplete, warning);
    }
    // Whatever a run saw after it lost the lock may have been another run's doing.
    let lost = context.lock.recheck().await.err();
    let breakdown = match error {
        _ if lost.is_some() => Breakdown::LockLost,
        StepError::Stopped | StepError::AnotherNodeFailed => Breakdown::Stopped,
        StepError::Host(HostError::Failed { .. }) => Breakdown::ExitStatus,
        _ => Breakdown::Other,
    };
    let journal = match awaited_k0s(step) {
        Some(paths) if breakdown != Breakdown::LockLost => {
            let recent = RecentJournal::read(&*context.machines[&host], paths);
            recent.await.excerpt()
        }
        _ => Vec::new(),
    };
    let state = rollback::after_failure(runner, step, breakdown).await;
    if state != HostState::Unchanged {
        context.record_change(Some(host));
    }
    let name = context.name(host);
    let failure = lost
        .unwrap_or(error)
        .into_failure(Some(&name), runner.task.name_of(step), state);
    Failure { journal, ..failure }
}
