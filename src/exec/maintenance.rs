//! The steps of a maintenance run.

use futures::{StreamExt, TryStreamExt, stream};

use super::context::Context;
use super::error::StepError;
use crate::config::HostId;
use crate::digest;
use crate::facts::baseline::Baseline;
use crate::host::{Op, answer};
use crate::plan::{RunCommand, StepName};

pub async fn run(context: &Context, host: HostId, command: &RunCommand) -> Result<(), StepError> {
    context.step(host, StepName::Run, "");
    let op = Op::Run {
        command: command.clone(),
        attempt: digest::nonce(),
    };
    let output = context.run(host, op).await?;
    let output = String::from_utf8_lossy(&output);
    tracing::debug!("{}: {}", context.name(host), output.trim_end());
    Ok(())
}

pub async fn is_reboot_pending(context: &Context, host: HostId) -> Result<bool, StepError> {
    let is_pending = answer::is_yes(&context.run(host, Op::RebootPending).await?);
    if is_pending {
        context.note(Some(host), "it asks for a reboot");
    }
    Ok(is_pending)
}

pub async fn expect_reboot(context: &Context, node: &str) -> Result<(), StepError> {
    let edited = context.api.edit_node(node, |node| {
        Baseline::edit(node, |baseline| baseline.reboots = true)
    });
    edited.await?;
    Ok(())
}

/// While the others lose their records, the first host's says that none is due.
pub async fn close(context: &Context, hosts: &[HostId], limit: usize) -> Result<(), StepError> {
    let Some((first, others)) = hosts.split_first() else {
        return Ok(());
    };
    context.run(*first, Op::MaintenanceComplete).await?;
    stream::iter(others)
        .map(|host| context.run(*host, Op::ForgetMaintenance))
        .buffer_unordered(limit)
        .try_collect::<Vec<Vec<u8>>>()
        .await?;
    context.run(*first, Op::ForgetMaintenance).await?;
    Ok(())
}
