//! The steps that wait for the cluster, or for many hosts as one.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::daemon_sets;
use crate::api::Api;
use crate::config::HostId;
use crate::exec::context::{Context, StepError, await_api, wait_out_server_errors};
use crate::facts::InstallPaths;
use crate::host::{Op, answer};
use crate::k8s::resources::NodeName;
use crate::plan::StepName;
use crate::retry::{POLL, Progress};
use crate::text::some_of;

const STATUS_PATIENCE: Duration = Duration::from_secs(10);
/// The controller that holds this Lease applies k0s's own manifests.
const APPLIER_LEASE: &str = "k0s-endpoint-reconciler";
/// k0s begins the work that a Lease guards as soon as it has it.
const FIRST_WRITE_TIME: Duration = Duration::from_secs(2);

async fn readiness(api: &Api, new: &[(HostId, NodeName)]) -> Result<Progress, StepError> {
    let nodes = api.nodes().await?;
    let names = new.iter().map(|(_, name)| name);
    let waiting: Vec<&NodeName> = names
        .filter(|name| !nodes.get(*name).is_some_and(|node| node.is_ready()))
        .collect();
    let Some(first) = waiting.first() else {
        return Ok(Progress::Done);
    };
    let condition = nodes.get(*first).and_then(|node| node.ready_condition());
    let why = condition.map_or("", |condition| &condition.message);
    Ok(Progress::Waiting(format!(
        "waiting for {} to be Ready: {why}",
        some_of(&waiting, 3)
    )))
}

pub async fn await_ready(
    context: &Context,
    nodes: &[(HostId, NodeName)],
    limit: Duration,
) -> Result<(), StepError> {
    let Some((first, _)) = nodes.first() else {
        return Ok(());
    };
    context
        .until_stopped(context.wait(*first, StepName::Ready, limit, async || {
            wait_out_server_errors(readiness(&context.api, nodes).await)
        }))
        .await
}

async fn renewal(api: &Api, lease: &str, before: &str) -> Result<Progress, StepError> {
    if api.lease_renewal(lease).await?.as_deref() == Some(before) {
        return Ok(Progress::waiting(format!(
            "no controller renews the Lease {lease}"
        )));
    }
    Ok(Progress::Done)
}

/// A Lease that is renewed has a live holder. There is none where its component is disabled.
pub async fn await_holder(api: &Api, lease: &str, limit: Duration) -> Result<(), StepError> {
    let Some(before) = api.lease_renewal(lease).await? else {
        return Ok(());
    };
    await_api(limit, async || renewal(api, lease, &before).await).await?;
    sleep(FIRST_WRITE_TIME).await;
    Ok(())
}

pub async fn await_manifests(api: &Api, limit: Duration) -> Result<(), StepError> {
    await_holder(api, APPLIER_LEASE, limit).await?;
    daemon_sets::await_templates(api, limit).await
}

pub async fn await_daemon_sets(context: &Context, patience: Duration) -> Result<(), StepError> {
    await_holder(&context.api, APPLIER_LEASE, patience).await?;
    daemon_sets::await_rollout(&context.api, patience, |state| context.note(None, state)).await
}

async fn await_status(context: &Context, host: HostId, paths: &InstallPaths) {
    let op = Op::Health {
        paths: paths.clone(),
        exits: false,
    };
    while context.machines[&host]
        .run(&op)
        .await
        .is_ok_and(|output| !answer::health(&output).has_status)
    {
        sleep(POLL).await;
    }
}

/// Waits for each host's status socket, but not for long: the hosts are healthy either way.
pub async fn await_status_sockets(
    context: &Context,
    hosts: &[(HostId, InstallPaths)],
    limit: usize,
) {
    let all = stream::iter(hosts)
        .for_each_concurrent(limit, |(id, paths)| await_status(context, *id, paths));
    let _ = timeout(STATUS_PATIENCE, all).await;
}
