//! The steps of a maintenance run.

use futures::{StreamExt, TryStreamExt, stream};

use super::pods;
use crate::config::HostId;
use crate::digest;
use crate::exec::context::{Context, StepError};
use crate::facts::Known;
use crate::host::{HostError, Op, answer};
use crate::plan::{RunCommand, StepName};
use crate::retry;

pub async fn run(context: &Context, host: HostId, command: &RunCommand) -> Result<(), StepError> {
    context.step(host, StepName::Run, "");
    if let Some(node) = &command.node {
        pods::edit_baseline(context, node, |baseline| baseline.is_unproven = true).await?;
    }
    let op = Op::Run {
        command: command.clone(),
        attempt: digest::nonce(),
    };
    let attempts = retry::LONG_COMMAND.run(
        async || context.run(host, op.clone()).await,
        |error| matches!(error, HostError::Dropped(_)).into(),
    );
    let output = attempts.await?;
    let output = String::from_utf8_lossy(&output);
    tracing::debug!("{}: {}", context.name(host), output.trim_end());
    Ok(())
}

pub async fn is_reboot_pending(context: &Context, host: HostId) -> Result<bool, StepError> {
    let why = match answer::reboot_pending(&context.run(host, Op::RebootPending).await?) {
        Known::Is(false) => return Ok(false),
        Known::Is(true) => "it asks for a reboot",
        Known::Absent | Known::Unknown(_) => {
            "it cannot tell whether it needs a reboot, so it gets one"
        }
    };
    context.note(Some(host), why);
    Ok(true)
}

/// While the others lose their records, the first host's says that none is due.
pub async fn close(
    context: &Context,
    hosts: &[HostId],
    limit: usize,
    completion: &str,
) -> Result<(), StepError> {
    let Some((first, others)) = hosts.split_first() else {
        return Ok(());
    };
    context
        .run(*first, Op::MaintenanceComplete(completion.to_owned()))
        .await?;
    stream::iter(others)
        .map(|host| context.run(*host, Op::ForgetMaintenance))
        .buffer_unordered(limit)
        .try_collect::<Vec<Vec<u8>>>()
        .await?;
    context.run(*first, Op::ForgetMaintenance).await?;
    Ok(())
}
