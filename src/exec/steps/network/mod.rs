//! Holds the network's DaemonSets, replaces their pods on one node at a time, and releases them.

mod traffic;

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{drain, probe};
use crate::api::{Api, ApiError};
use crate::config::HostId;
use crate::digest::{self, Digest};
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::k0s::dns;
use crate::k8s::network::NetworkBaseline;
use crate::k8s::resources::{DaemonSet, NodeName, Pod};
use crate::plan::policy::network_pods::{self, Held};
use crate::plan::{Code, NetworkRenewal, StepName};
use crate::retry::Progress;
use crate::text::some_of;
use traffic::Traffic;

/// kube-proxy has no probe, and reads Ready until it exits.
const STEADY: Duration = Duration::from_secs(3);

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
    let mut old = api.system_pods().await?;
    old.retain(|pod| awaited.contains(&pod.spec.node_name) && held.is_old(pod));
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
    for set in &held.sets {
        api.patch_daemon_set(set, &set.release()).await?;
    }
    Ok(())
}

/// The renewal of one node's pods.
struct Renewal<'a> {
    context: &'a Context,
    host: HostId,
    step: &'a NetworkRenewal,
    held: Held,
}

impl Renewal<'_> {
    async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        let mut pods = self.context.api.pods_on(&self.step.node, None).await?;
        pods.retain(|pod| self.held.owner(pod).is_some());
        Ok(pods)
    }

    async fn wait(
        &self,
        mut look: impl AsyncFnMut() -> Result<Progress, StepError>,
    ) -> Result<(), StepError> {
        let look = async || wait_out_server_errors(look().await);
        self.context
            .wait(self.host, StepName::Network, self.step.timeout, look)
            .await
    }

    async fn is_lingering(&self, old: &Pod) -> Result<Progress, StepError> {
        let pods = self.pods().await?;
        let same = pods.iter().find(|pod| pod.metadata.uid == old.metadata.uid);
        let is_done = same.is_none_or(|pod| {
            let mut containers = pod.status.ephemeral_container_statuses.iter();
            containers.any(|container| container.state.running.is_some())
        });
        if is_done {
            return Ok(Progress::Done);
        }
        Ok(Progress::Waiting(format!(
            "waiting for a container that keeps the place of {}",
            old.metadata.name
        )))
    }

    /// A DaemonSet makes the next pod once every container of the last has ended. So a container that
    /// ignores SIGTERM leaves a gap of the grace period, which ends by itself if the run is killed.
    async fn delete(&self, pod: &Pod) -> Result<(), StepError> {
        let api = &self.context.api;
        let (Some(gap), Some(own)) = (network_pods::gap(pod), pod.spec.containers.first()) else {
            return Ok(api.delete_pod(pod).await?);
        };
        let idler = json!({
            "name": format!("muster-gap-{}", &digest::nonce()[..6]),
            "image": own.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/bin/sh", "-c", "trap '' TERM; read -r line"],
            "stdin": true,
        });
        api.add_ephemeral_container(pod, &idler).await?;
        self.wait(async || self.is_lingering(pod).await).await?;
        Ok(api.delete_pod_within(pod, gap).await?)
    }

    /// What keeps the node from having a new pod that works for each of `before`, if anything does.
    async fn lack(&self, before: &[Pod]) -> Result<Option<String>, ApiError> {
        let pods = self.pods().await?;
        Ok(before.iter().find_map(|old| {
            let name = old.workload().name;
            let mut own = pods.iter().filter(|pod| pod.workload() == old.workload());
            match own.find(|pod| pod.is_active() && !self.held.is_old(pod)) {
                Some(new) if new.is_ready() => None,
                Some(new) => Some(format!("the new {name} to be Ready ({})", new.state())),
                None => Some(format!("a new {name}")),
            }
        }))
    }

    async fn await_pods(&self, before: &[Pod]) -> Result<(), StepError> {
        let mut ready_since = None;
        self.wait(async || {
            if let Some(lack) = self.lack(before).await? {
                ready_since = None;
                return Ok(Progress::Waiting(format!("waiting for {lack}")));
            }
            Ok(
                if ready_since.get_or_insert_with(Instant::now).elapsed() < STEADY {
                    Progress::waiting("waiting for the new pods to stay up")
                } else {
                    Progress::Done
                },
            )
        })
        .await
    }

    async fn run(&self) -> Result<(), StepError> {
        let (api, node) = (&self.context.api, &self.step.node);
        let pods = self.pods().await?;
        let old = Vec::from_iter(
            pods.iter()
                .filter(|pod| pod.is_active() && self.held.is_old(pod)),
        );
        let traffic = Traffic {
            context: self.context,
            host: self.host,
            step: self.step,
        };
        let baseline = match api.node(node).await?.as_ref().and_then(NetworkBaseline::of) {
            Some(of_an_earlier_run) => of_an_earlier_run,
            None if old.is_empty() => return Ok(()),
            None => traffic.baseline().await?,
        };
        api.edit_node(node, |node| baseline.write(node)).await?;
        for pod in old {
            self.context.step(
                self.host,
                StepName::Network,
                format!("replacing {}", pod.metadata.name),
            );
            self.delete(pod).await?;
        }
        self.await_pods(&pods).await?;
        traffic.prove(baseline).await?;
        api.edit_node(node, NetworkBaseline::remove).await?;
        Ok(())
    }
}

/// Cordons the node if it fails, so that it gets no pod. The nodes that wait for their turn then keep
/// their old pods.
pub async fn renew(
    context: &Context,
    host: HostId,
    step: &NetworkRenewal,
) -> Result<(), StepError> {
    context.step(host, StepName::Network, "waiting for its turn");
    let mut has_failed = context.network_turn.lock().await;
    if *has_failed {
        return Ok(());
    }
    let api = &context.api;
    let held = held(api).await?;
    let result = Renewal {
        context,
        host,
        step,
        held,
    }
    .run()
    .await;
    if result.is_err() {
        *has_failed = true;
        drain::cordon(context, host, &step.node).await?;
    }
    probe::delete_all(api, &api.pods_on(&step.node, None).await?).await?;
    result
}
