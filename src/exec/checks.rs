//! The operator's own checks. A command may hold a secret, so it is known by its number.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::context::Context;
use super::error::StepError;
use super::task::Running;
use crate::config::HostId;
use crate::host::Op;
use crate::plan::{Checks, Step, StepName};
use crate::retry::Progress;
use crate::text::duration;

/// Between attempts at a check that has failed.
const PAUSE: Duration = Duration::from_secs(2);
/// Between the rounds of a soak.
const SOAK_PAUSE: Duration = Duration::from_secs(5);

async fn run_once(
    context: &Context,
    host: HostId,
    checks: &Checks,
    announce: bool,
) -> Result<(), StepError> {
    let plane = context.api.control_plane().await;
    let mut controllers = checks.controllers.iter();
    let (controller, paths) = controllers
        .find(|(id, _)| plane.is_ready(*id))
        .ok_or(StepError::NoChecker)?;
    for (number, command) in (1..).zip(&checks.commands) {
        if announce {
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

/// As opposed to not having been run.
fn has_said_no(error: &StepError) -> bool {
    matches!(error, StepError::Check { source, .. } if !source.is_transient())
}

/// All have to pass in one round.
pub async fn pass(context: &Context, host: HostId, checks: &Checks) -> Result<(), StepError> {
    let mut is_first = true;
    let attempt = async || {
        if !is_first {
            sleep(PAUSE).await;
        }
        let announce = std::mem::take(&mut is_first) && checks.are_retried;
        match run_once(context, host, checks, announce).await {
            Ok(()) => Ok(Progress::Done),
            Err(error) if !checks.are_retried && has_said_no(&error) => Err(error),
            Err(error) => Ok(Progress::waiting(error)),
        }
    };
    context
        .wait(host, StepName::Checks, checks.timeout, attempt)
        .await
}

/// The last round begins after the time is up.
pub async fn soak(
    running: &mut Running<'_>,
    time: Duration,
    steps: &[Step],
) -> Result<(), StepError> {
    let end = Instant::now() + time;
    loop {
        let left = end.saturating_duration_since(Instant::now());
        running.context.step(
            running.host,
            StepName::Soak,
            format!("{} to go", duration(left)),
        );
        sleep(left.min(SOAK_PAUSE)).await;
        let is_last = Instant::now() >= end;
        running.run_all(steps).await?;
        if is_last {
            return Ok(());
        }
    }
}
