//! Emptying a node, and seeing its workloads back. `plan::drain` decides; this module looks and acts.

mod departures;
mod eviction;
mod ledger;
mod mirror;
mod recovery;
mod standing;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub use departures::{Drained, empty};
use ledger::Ledger;
use mirror::Mirror;
pub use recovery::{are_back, await_workloads};

use super::context::Context;
use super::error::{StepError, patiently};
use super::probe;
use crate::config::HostId;
use crate::facts::{detached, marks};
use crate::kube::{Api, ApiError};
use crate::plan::{Code, StepName};
use crate::retry::Progress;
use crate::text::count;

/// What the drains of one run share.
#[derive(Default)]
pub struct Drains {
    mirror: tokio::sync::Mutex<Mirror>,
    ledger: Mutex<Ledger>,
}

impl Drains {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no holder panics")
    }
}

pub async fn cordon(context: &Context, host: HostId, node: &str) -> Result<(), StepError> {
    let before = context.api.edit_node(node, marks::cordon).await?;
    if before.is_some_and(|node| !node.spec.unschedulable) {
        context.step(host, StepName::Cordon, "");
    }
    Ok(())
}

/// Hands a node's detached pods back to their owners, and deletes its probe pods.
pub async fn reclaim(api: &Api, node: &str) -> Result<(), ApiError> {
    let pods = api.pods_on(node, None).await?;
    for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
        if let Some(origin) = detached::origin(pod) {
            api.patch_pod(pod, &origin.hand_back(pod)).await?;
        }
    }
    probe::delete_all(api, &pods).await
}

/// The pods that the drain has left keep their volumes.
async fn detachment(api: &Api, name: &str) -> Result<Progress, StepError> {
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
    node: &str,
    timeout: Duration,
) -> Result<(), StepError> {
    let waiting = context.wait(host, StepName::Drain, timeout, async || {
        patiently(detachment(&context.api, node).await)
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
