//! The steps of `etcd defrag`.

use crate::api::{ApiError, Controller};
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::plan::StepName;
use crate::text::size;

fn controller(context: &Context, host: HostId) -> Result<Controller, ApiError> {
    let known = context.api.controller(host);
    known.ok_or_else(|| ApiError::Unavailable("the controller has no certificates".to_owned()))
}

pub async fn member(context: &Context, host: HostId) -> Result<(), StepError> {
    context.step(host, StepName::Defragment, "");
    let (before, after) = controller(context, host)?.defragment().await?;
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
        let controller = controller(context, *host)?;
        controller.clear_no_space().await?;
        match controller.try_write().await {
            Err(ApiError::EtcdFull) => return Err(StepError::StillFull),
            result => result?,
        }
    }
    Ok(())
}
