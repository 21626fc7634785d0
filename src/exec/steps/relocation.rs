//! The steps that give a Node or an etcd member another address or name.

use std::time::Duration;

use super::health;
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::facts::HostFacts;
use crate::k8s::relocation::Moving;
use crate::plan::policy::restored_member;
use crate::plan::{HealthCheck, MemberMove, NodeMove, StepName};
use crate::retry::Progress;

/// Covers an election in etcd.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn begin(context: &Context, NodeMove { node, twin }: &NodeMove) -> Result<(), StepError> {
    let api = &context.api;
    api.edit_node(node, |node| Moving::place(node, twin.as_ref()))
        .await?;
    if let Some(twin) = twin {
        api.copy_node(node, twin).await?;
    }
    Ok(())
}

/// Deleting a Node frees its pod range, so the edit of the one that stays comes last: the controller
/// manager then takes the range for that one again.
pub async fn finish(
    context: &Context,
    NodeMove { node, twin }: &NodeMove,
) -> Result<(), StepError> {
    let api = &context.api;
    match twin {
        Some(twin)
            if api
                .node(twin)
                .await?
                .is_some_and(|found| Moving::is_twin_of(&found, node)) =>
        {
            for pod in api.pods_on(twin, None).await? {
                api.delete_pod_now(&pod).await?;
            }
            api.delete_node(twin).await?;
        }
        Some(_) => {}
        // Network plugins read their node's address once, when they start.
        None => {
            let pods = api.pods_on(node, None).await?.into_iter();
            for pod in pods.filter(|pod| pod.spec.host_network && pod.is_of_daemon_set()) {
                api.delete_pod(&pod).await?;
            }
        }
    }
    api.edit_node(node, Moving::remove).await?;
    Ok(())
}

async fn update_member(context: &Context, host: HostId, step: &MemberMove) -> Progress {
    let plane = context.api.control_plane().await;
    let in_quorum = plane.health.iter().filter(|(_, health)| health.in_quorum);
    let other = in_quorum.min_by_key(|(id, _)| **id == host);
    let Some(controller) = other.and_then(|(id, _)| context.api.controller(*id)) else {
        return Progress::waiting("waiting for a member with a quorum");
    };
    match controller.move_member(&step.member, &step.url).await {
        Ok(()) => Progress::Done,
        Err(error) => Progress::waiting(error),
    }
}

pub async fn move_member(
    context: &Context,
    host: HostId,
    step: &MemberMove,
) -> Result<(), StepError> {
    context
        .wait(host, StepName::Move, PATIENCE, async || {
            Ok(update_member(context, host, step).await)
        })
        .await
}

async fn update_restored_member(context: &Context, facts: &HostFacts, host: HostId) -> Progress {
    let plane = context.api.control_plane().await;
    let Some(member) = plane.member_of(host) else {
        return Progress::waiting("waiting for its etcd member to answer");
    };
    match restored_member::claim(member, facts) {
        Some(step) => update_member(context, host, &step).await,
        None => Progress::Done,
    }
}

pub async fn claim_member(
    context: &Context,
    host: HostId,
    check: &HealthCheck,
) -> Result<(), StepError> {
    health::await_start(context, host, check).await?;
    context
        .wait(
            host,
            StepName::Move,
            PATIENCE,
            async || match health::find_endpoints(context, host, &check.paths).await? {
                Some(facts) => Ok(update_restored_member(context, &facts, host).await),
                None => Ok(Progress::waiting(
                    "waiting for k0s to make its certificates",
                )),
            },
        )
        .await
}
