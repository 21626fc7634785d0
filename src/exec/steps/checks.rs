//! The operator's own checks. A command may hold a secret, so it is known by its number.

use std::time::Duration;

use tokio::time::sleep;

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::host::Op;
use crate::plan::{Checks, StepName};
use crate::retry::Progress;

/// Between attempts at a check that has failed.
const PAUSE: Duration = Duration::from_secs(2);
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    Repeat,
}

async fn run_once(
    context: &Context,
    host: HostId,
    checks: &Checks,
    attempt: Attempt,
) -> Result<(), StepError> {
    let plane = context.api.control_plane().await;
    let (controller, paths) = plane
        .first_ready(&checks.controllers)
        .ok_or(StepError::NoChecker)?;
    for (number, command) in (1..).zip(&checks.commands) {
        if attempt == Attempt::First && checks.are_retried {
            context.step(
                host,
                StepName::Checks,
                format!("check {number} of {}", checks.commands.len()),
            );
        }
        let op = Op::Check {
            paths: paths.clone(),
            command: command.clone(),
            node: checks.node.clone(),
            limit: checks.timeout,
        };
        context
            .run(*controller, op)
            .await
            .map_err(|source| StepError::Check { number, source })?;
    }
    Ok(())
}

/// Whether the check has run and failed, and not just failed to run.
fn has_said_no(error: &StepError) -> bool {
    matches!(error, StepError::Check { source, .. } if !source.is_transient())
}

async fn look(
    context: &Context,
    host: HostId,
    checks: &Checks,
    attempt: Attempt,
) -> Result<Progress, StepError> {
    if attempt == Attempt::Repeat {
        sleep(PAUSE).await;
    }
    match run_once(context, host, checks, attempt).await {
        Ok(()) => Ok(Progress::Done),
        Err(error) if !checks.are_retried && has_said_no(&error) => Err(error),
        Err(error) => Ok(Progress::waiting(error)),
    }
}

/// Runs the checks until all pass in one attempt.
pub async fn pass(context: &Context, host: HostId, checks: &Checks) -> Result<(), StepError> {
    let mut next = Attempt::First;
    context
        .wait(host, StepName::Checks, checks.timeout, async || {
            let attempt = std::mem::replace(&mut next, Attempt::Repeat);
            look(context, host, checks, attempt).await
        })
        .await
}
