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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    First,
    Repeat,
}

async fn run_once(
    context: &Context,
    host: HostId,
    checks: &Checks,
    round: Round,
) -> Result<(), StepError> {
    let plane = context.api.control_plane().await;
    let mut controllers = checks.controllers.iter();
    let (controller, paths) = controllers
        .find(|(id, _)| plane.is_ready(*id))
        .ok_or(StepError::NoChecker)?;
    for (number, command) in (1..).zip(&checks.commands) {
        if round == Round::First && checks.are_retried {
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

async fn look(
    context: &Context,
    host: HostId,
    checks: &Checks,
    round: Round,
) -> Result<Progress, StepError> {
    if round == Round::Repeat {
        sleep(PAUSE).await;
    }
    match run_once(context, host, checks, round).await {
        Ok(()) => Ok(Progress::Done),
        Err(error) if !checks.are_retried && has_said_no(&error) => Err(error),
        Err(error) => Ok(Progress::waiting(error)),
    }
}

/// All have to pass in one round.
pub async fn pass(context: &Context, host: HostId, checks: &Checks) -> Result<(), StepError> {
    let mut next = Round::First;
    context
        .wait(host, StepName::Checks, checks.timeout, async || {
            let round = std::mem::replace(&mut next, Round::Repeat);
            look(context, host, checks, round).await
        })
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
