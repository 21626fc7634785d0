//! The steps that touch the quorum: asking the live cluster, just before a controller is stopped,
//! what the planner asked of the facts; and taking a member out of etcd.

use std::time::Duration;

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::plan::StepName;
use crate::plan::policy::quorum::{Gate, Verdict};
use crate::retry::Progress;

/// The controller that went before may need a moment to settle; one that is down will not. And etcd
/// refuses to change its members until all have been connected for five seconds.
const PATIENCE: Duration = Duration::from_secs(60);

async fn ask(context: &Context, host: HostId, gate: &Gate) -> Progress {
    match gate.verdict(host, &context.api.control_plane().await) {
        Verdict::Safe | Verdict::Outage(_) => Progress::Done,
        Verdict::Unsafe(why) => Progress::Waiting(why),
    }
}

/// Waits until the step is safe, or its outage unavoidable.
pub async fn pass(context: &Context, host: HostId, gate: &Gate) -> Result<(), StepError> {
    context
        .wait(host, StepName::Gate, PATIENCE, async || {
            Ok(ask(context, host, gate).await)
        })
        .await?;
    context.api.avoid(host);
    Ok(())
}

async fn remove_member(context: &Context, member: &str) -> Progress {
    let plane = context.api.control_plane().await;
    let in_quorum = plane.health.iter().find(|(_, health)| health.in_quorum);
    let Some(controller) = in_quorum.and_then(|(other, _)| context.api.controller(*other)) else {
        return Progress::waiting("another member with a quorum");
    };
    if plane
        .members
        .is_some_and(|members| members.iter().all(|listed| listed.id != member))
    {
        return Progress::Done;
    }
    match controller.remove_member(member).await {
        Ok(()) => Progress::waiting("waiting for etcd to drop the member"),
        Err(error) => Progress::waiting(error),
    }
}

/// Removes a member through another controller.
pub async fn leave_etcd(context: &Context, host: HostId, member: &str) -> Result<(), StepError> {
    context.api.forget(host);
    context
        .wait(host, StepName::LeaveEtcd, PATIENCE, async || {
            Ok(remove_member(context, member).await)
        })
        .await
}
