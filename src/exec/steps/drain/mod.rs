//! Emptying a node, and seeing its workloads back. `plan::policy::drain` decides, and this module
//! looks and acts.

mod detachment;
mod eviction;
mod evictions;
mod recovery;

use std::time::Duration;

pub use evictions::{Drained, empty};
use futures::{StreamExt, stream};
pub use recovery::{are_back, await_workloads};

use super::probe;
use crate::api::{Api, ApiError};
use crate::config::HostId;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::k8s::marks;
use crate::k8s::resources::NodeName;
use crate::plan::{Code, StepName};
use crate::retry::Progress;
use crate::text::count;

/// The taint only saves pods a second move, so a failure does not stop the rollout.
pub async fn taint_pending(api: &Api, nodes: &[NodeName]) {
    let tainted = stream::iter(nodes).for_each_concurrent(4, async |node| {
        if let Err(error) = api.edit_node(node, marks::taint_pending).await {
            tracing::debug!("node {node} does not get the taint muster/pending: {error}");
        }
    });
    tainted.await;
}

pub async fn cordon(context: &Context, host: HostId, node: &NodeName) -> Result<(), StepError> {
    let before = context.api.edit_node(node, marks::cordon).await?;
    if before.is_some_and(|node| !node.spec.unschedulable) {
        context.step(host, StepName::Cordon, "");
    }
    Ok(())
}

/// Hands a node's detached pods back to their owners, and deletes its probe pods.
pub async fn reclaim(context: &Context, node: &NodeName) -> Result<(), ApiError> {
    let pods = context.api.pods_on(node, None).await?;
    for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
        detachment::hand_back(context, pod).await?;
    }
    detachment::stop_timers(context, node).await;
    probe::delete_all(&context.api, &pods).await
}

/// The pods that the drain has left keep their volumes.
async fn volumes_left(api: &Api, name: &str) -> Result<Progress, StepError> {
    let attached = api
        .node(name)
        .await?
        .map_or(0, |node| node.status.volumes_attached.len());
    if attached == 0 {
        return Ok(Progress::Done);
    }
    let pods = api.pods_on(name, None).await?;
    let volumes = pods
        .iter()
        .filter(|pod| pod.is_active())
        .flat_map(|pod| &pod.spec.volumes);
    Ok(
        match attached.saturating_sub(volumes.filter(|volume| volume.is_attachable()).count()) {
            0 => Progress::Done,
            left => Progress::Waiting(format!("waiting for {} to detach", count(left, "volume"))),
        },
    )
}

pub async fn await_detach(
    context: &Context,
    host: HostId,
    node: &NodeName,
    timeout: Duration,
) -> Result<(), StepError> {
    let waiting = context.wait(host, StepName::Drain, timeout, async || {
        wait_out_server_errors(volumes_left(&context.api, node).await)
    });
    match waiting.await {
        Err(StepError::GaveUp(late)) => {
            context.warn(
                Some(host),
                Code::SlowDetach,
                format!("{late}; their pods may be slow to start elsewhere"),
            );
            Ok(())
        }
        other => other,
    }
}
