//! Replaces pods on one node, the network's among them, and proves its traffic afterwards.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::traffic::Traffic;
use crate::api::ApiError;
use crate::config::HostId;
use crate::digest;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::exec::steps::{drain, probe};
use crate::k8s::network::NetworkBaseline;
use crate::k8s::resources::Pod;
use crate::plan::Code;
use crate::plan::policy::network_pods::{self, Outdated};
use crate::plan::{NetworkRenewal, StepName};
use crate::retry::Progress;

/// kube-proxy has no probe, and reads Ready until it exits.
const STEADY: Duration = Duration::from_secs(3);

/// The renewal of one node's pods.
struct Renewal<'a> {
    context: &'a Context,
    host: HostId,
    step: &'a NetworkRenewal,
    outdated: Outdated,
}

impl Renewal<'_> {
    async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        let mut pods = self.context.api.pods_on(&self.step.node, None).await?;
        pods.retain(|pod| self.outdated.concerns(pod));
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

    async fn await_pods(&self, before: &[Pod]) -> Result<(), StepError> {
        let mut ready_since = None;
        self.wait(async || {
            if let Some(lack) = self.outdated.lack(before, &self.pods().await?) {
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
                .filter(|pod| pod.is_active() && self.outdated.is_old(pod)),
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
pub async fn in_turn(
    context: &Context,
    host: HostId,
    step: &NetworkRenewal,
    outdated: impl AsyncFnOnce() -> Result<Outdated, ApiError>,
) -> Result<(), StepError> {
    context.step(host, StepName::Network, "waiting for its turn");
    let mut has_failed = context.network_turn.lock().await;
    let result = match (*has_failed, outdated().await) {
        (true, Ok(Outdated::OfOldTemplate(_))) => return Ok(()),
        // The restart that follows would count as the proof that its pods are new.
        (true, _) => return Err(StepError::AnotherNodeFailed),
        (false, Err(error)) => Err(error.into()),
        (false, Ok(outdated)) => {
            let renewal = Renewal {
                context,
                host,
                step,
                outdated,
            };
            renewal.run().await
        }
    };
    if result.is_err() {
        *has_failed = true;
        if let Err(error) = drain::cordon(context, host, &step.node).await {
            let warning = format!("it could not be cordoned, so cordon it by hand: {error}");
            context.warn(Some(host), Code::RollbackTrouble, warning);
        }
    }
    probe::delete_or_warn(context, host, &step.node).await;
    result
}
