//! Holds the network's DaemonSets, replaces their pods on one node at a time, and releases them.

mod renewal;
mod traffic;

use serde_json::json;
use tokio::time::sleep;

use crate::api::{Api, ApiError};
use crate::config::HostId;
use crate::digest::Digest;
use crate::exec::context::{Context, StepError};
use crate::k0s::dns;
use crate::k8s::network::NetworkBaseline;
use crate::k8s::resources::{DaemonSet, NodeName, Pod};
use crate::plan::policy::network_pods::{Held, Outdated};
use crate::plan::{Code, NetworkRenewal};
use crate::text::some_of;

/// A kubelet would take a minute to bring a pod the new file, and does so at once if the pod changes.
pub async fn store_corefile(context: &Context, text: &str) -> Result<(), StepError> {
    let api = &context.api;
    api.store_corefile(text).await?;
    let touch = json!({"metadata": {"annotations": {"muster/corefile": Digest::of(text).short()}}});
    for pod in api.system_pods().await? {
        if pod.workload().name == "coredns" {
            api.patch_pod(&pod, &touch).await?;
        }
    }
    sleep(dns::RELOAD_TIME).await;
    Ok(())
}

pub async fn hold(api: &Api) -> Result<(), ApiError> {
    for set in api.system_daemon_sets().await? {
        if set.can_be_held() {
            api.patch_daemon_set(&set, &set.hold()).await?;
        }
    }
    Ok(())
}

async fn held(api: &Api) -> Result<Held, ApiError> {
    let mut sets = api.system_daemon_sets().await?;
    sets.retain(DaemonSet::is_held);
    let revisions = api.system_revisions().await?;
    Ok(Held { sets, revisions })
}

/// Releases the DaemonSets, unless one of the `awaited` nodes still has an old pod.
pub async fn release(context: &Context, awaited: &[NodeName]) -> Result<(), ApiError> {
    let (api, held) = (&context.api, held(&context.api).await?);
    let pods = api.system_pods().await?;
    let on_awaited = pods
        .iter()
        .filter(|pod| awaited.contains(&pod.spec.node_name));
    let old = Vec::from_iter(on_awaited.filter(|pod| held.is_old(pod)));
    if !old.is_empty() {
        let names = some_of(old.iter().map(|pod| &pod.metadata.name), 4);
        let why = format!("the network's DaemonSets stay held, as the run has left out {names}");
        context.warn(None, Code::NetworkHeld, why);
        return Ok(());
    }
    for (name, node) in api.nodes().await? {
        if NetworkBaseline::of(&node).is_some() {
            api.edit_node(&name, NetworkBaseline::remove).await?;
        }
    }
    for pod in &pods {
        if let Some(patch) = held.relabelling(pod) {
            api.patch_pod(pod, &patch).await?;
        }
    }
    for set in &held.sets {
        api.patch_daemon_set(set, &set.release()).await?;
    }
    Ok(())
}

/// Gives a node the new pods of the held DaemonSets.
pub async fn renew(
    context: &Context,
    host: HostId,
    step: &NetworkRenewal,
) -> Result<(), StepError> {
    let outdated = async || Ok(Outdated::OfOldTemplate(held(&context.api).await?));
    renewal::in_turn(context, host, step, outdated).await
}

/// The pods of a node that something would make again. The others are warned of.
async fn replaceable(
    context: &Context,
    host: HostId,
    node: &NodeName,
) -> Result<Vec<Pod>, ApiError> {
    let mut pods = context.api.pods_on(node, None).await?;
    pods.retain(|pod| pod.is_active() && !pod.is_static() && !pod.is_probe());
    let (staying, pods): (Vec<Pod>, Vec<Pod>) = pods.into_iter().partition(|pod| !pod.is_replica());
    if !staying.is_empty() {
        let names = some_of(staying.iter().map(|pod| pod.metadata.full_name()), 6);
        context.warn(
            Some(host),
            Code::PodsKeepOldCa,
            format!("nothing would make these pods again, so they keep the old CA: {names}"),
        );
    }
    Ok(pods)
}

/// Replaces all the pods that a node has.
pub async fn replace_all(
    context: &Context,
    host: HostId,
    step: &NetworkRenewal,
) -> Result<(), StepError> {
    let outdated = async || {
        Ok(Outdated::These(
            replaceable(context, host, &step.node).await?,
        ))
    };
    renewal::in_turn(context, host, step, outdated).await
}

/// Deletes the pods of a node that is down, without waiting: its kubelet cannot end them yet.
pub async fn delete_all(context: &Context, host: HostId, node: &NodeName) -> Result<(), ApiError> {
    for pod in replaceable(context, host, node).await? {
        context.api.delete_pod(&pod).await?;
    }
    Ok(())
}
