//! Detaching pods and handing them back. A controller is told of each pod first, and hands it back
//! by itself should this run die.

use crate::api::ApiError;
use crate::config::HostId;
use crate::exec::context::Context;
use crate::facts::InstallPaths;
use crate::host::{DetachedPod, HostError, Op};
use crate::k8s::detached::{self, ReplicaSetRef};
use crate::k8s::resources::{NodeName, Pod};

/// Why a pod is not detached.
#[derive(Debug, thiserror::Error)]
pub enum DetachError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("no controller starts the timer that would hand it back: {0}")]
    NoTimer(HostError),
    #[error("its ReplicaSet belongs to no Deployment")]
    NoOwner,
}

impl DetachError {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Api(error) => error.is_transient(),
            Self::NoTimer(_) => true,
            Self::NoOwner => false,
        }
    }
}

/// Tells the first controller that listens.
async fn note(
    context: &Context,
    controllers: &[(HostId, InstallPaths)],
    pod: DetachedPod,
) -> Result<(), DetachError> {
    let mut result = Ok(());
    for (host, paths) in controllers {
        let op = Op::NoteDetached {
            paths: paths.clone(),
            pod: pod.clone(),
        };
        result = context.machines[host].run(&op).await.map(drop);
        if result.is_ok() {
            break;
        }
    }
    result.map_err(DetachError::NoTimer)
}

/// A pod that is detached already, by a request whose answer was lost, needs nothing.
pub async fn detach(
    context: &Context,
    controllers: &[(HostId, InstallPaths)],
    pod: &Pod,
) -> Result<(), DetachError> {
    let (Some(mut origin), None) = (ReplicaSetRef::of(pod), detached::origin(pod)) else {
        return Ok(());
    };
    // Read now, as the garbage collector deletes a pod whose only owner has been replaced.
    let replica_set = context
        .api
        .workload(&origin.id(pod))
        .await?
        .unwrap_or_default();
    let deployment = replica_set
        .metadata
        .controller()
        .ok_or(DetachError::NoOwner)?;
    let patch = origin.detach(pod, deployment);
    let detached = DetachedPod {
        node: pod.spec.node_name.clone(),
        namespace: pod.metadata.namespace.clone(),
        name: pod.metadata.name.clone(),
        uid: pod.metadata.uid.clone(),
        hand_back: origin.hand_back(pod),
    };
    note(context, controllers, detached).await?;
    Ok(context.api.patch_pod(pod, &patch).await?)
}

/// Returns whether the pod was detached.
pub async fn hand_back(context: &Context, pod: &Pod) -> Result<bool, ApiError> {
    let Some(origin) = detached::origin(pod) else {
        return Ok(false);
    };
    context.api.patch_pod(pod, &origin.hand_back(pod)).await?;
    Ok(true)
}

/// For a node that has no detached pod left. A timer that cannot be stopped finds that out, and ends.
pub async fn stop_timers(context: &Context, node: &NodeName) {
    let op = Op::ForgetDetached(node.clone());
    for host in context.api.controllers() {
        if let Err(error) = context.machines[&host].run(&op).await {
            tracing::debug!(
                "{} keeps its notes of detached pods: {error}",
                context.name(host)
            );
        }
    }
}
