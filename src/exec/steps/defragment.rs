//! The steps of `etcd defrag`.

use crate::api::ApiError;
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::plan::StepName;
use crate::text::size;

pub async fn member(context: &Context, host: HostId) -> Result<(), StepError> {
    context.step(host, StepName::Defragment, "");
    let (before, after) = context.api.known_controller(host)?.defragment().await?;
    let message = format!(
        "etcd's database has gone from {} to {}",
        size(before),
        size(after)
    );
    context.note(Some(host), message);
    Ok(())
}

/// Each member holds a write to its own quota, and raises the alarm again if that is spent.
pub async fn resume_writes(context: &Context, members: &[HostId]) -> Result<(), StepError> {
    for host in members {
        let controller = context.api.known_controller(*host)?;
        controller.clear_no_space().await?;
        match controller.try_write().await {
            Err(ApiError::EtcdFull) => return Err(StepError::StillFull),
            result => result?,
        }
    }
    Ok(())
}
