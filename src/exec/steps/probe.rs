//! A pod that only shows that a node can start one.
//!
//! It runs the node's own pause image, which needs no registry, and meets the strictest Pod Security
//! level.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::{Api, ApiError};
use crate::config::HostId;
use crate::digest;
use crate::exec::context::Context;
use crate::exec::context::StepError;
use crate::host::HostError;
use crate::host::{Op, answer};
use crate::k0s;
use crate::k8s::resources::{NodeName, Pod};
use crate::plan::Code;
use crate::plan::policy::pod_check::Sign;
use crate::secret;

/// A pod that starts takes less, so its events are not asked for sooner, or more often.
const EVENTS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn delete_all(api: &Api, pods: &[Pod]) -> Result<(), ApiError> {
    for pod in pods.iter().filter(|pod| pod.is_probe()) {
        api.delete_pod_now(pod).await?;
    }
    Ok(())
}

/// A container that meets the strictest Pod Security level.
pub fn container(name: &str, image: &str, pull_policy: &str) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": pull_policy,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65535,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// The spec of a pod that runs on `node` whatever its taints, and needs nothing of the cluster.
pub fn spec(node: &NodeName, containers: Vec<Value>) -> Value {
    json!({
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 0,
        "containers": containers,
    })
}

fn manifest(name: &str, node: &NodeName, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {(Pod::PROBE_LABEL): "1"}},
        "spec": spec(node, vec![container("pause", image, "IfNotPresent")]),
    })
}

/// k0s writes the image into its containerd's configuration. Another runtime's shows among the
/// Node's images.
async fn pause_image(
    context: &Context,
    host: HostId,
    node: &NodeName,
) -> Result<Option<String>, StepError> {
    for path in [k0s::CONTAINERD_CONFIG, k0s::CRI_CONFIG] {
        let texts = match context.run(host, Op::Read(vec![path.to_owned()])).await {
            // The host has no such file.
            Err(HostError::Failed { .. }) => continue,
            output => answer::texts(&output?),
        };
        if let Some(image) = texts.iter().find_map(|(_, text)| k0s::sandbox_image(text)) {
            return Ok(Some(image.to_owned()));
        }
    }
    let images = context.api.images_on(node).await?;
    Ok(images.into_iter().find(|name| name.contains("/pause:")))
}

/// Tries to start a pod on one node until one runs.
pub struct Probe<'a> {
    context: &'a Context,
    host: HostId,
    node: &'a NodeName,
    /// The pod that is on its way.
    name: Option<String>,
    last: Sign,
    is_kept: bool,
    next_request: Instant,
    /// Why no pod can be asked for at all. That is not the node's doing.
    pub obstacle: Option<String>,
}

impl<'a> Probe<'a> {
    pub fn new(context: &'a Context, host: HostId, node: &'a NodeName) -> Self {
        let last = Sign::Pending("a new pod to start".to_owned());
        Self {
            context,
            host,
            node,
            name: None,
            last,
            is_kept: false,
            next_request: Instant::now(),
            obstacle: None,
        }
    }

    /// Asks for a pod now, and returns its name. One that cannot be had is left to the pod check.
    pub async fn order(mut self) -> Option<String> {
        self.create().await.ok()?;
        self.name
    }

    /// Goes on with a pod that has been ordered.
    pub fn adopt(&mut self, name: Option<String>) {
        self.name = name;
    }

    async fn create(&mut self) -> Result<(), StepError> {
        let Some(image) = pause_image(self.context, self.host, self.node).await? else {
            self.obstacle = Some("its pause image is not known".to_owned());
            return Ok(());
        };
        let name = format!("muster-probe-{}", &digest::nonce()[..10]);
        match self
            .context
            .api
            .create_pod(Pod::PROBE_NAMESPACE, &manifest(&name, self.node, &image))
            .await
        {
            Ok(()) => self.name = Some(name),
            Err(error) if error.is_server_error() => return Err(error.into()),
            Err(error) => self.obstacle = Some(format!("the API refuses the probe pod: {error}")),
        }
        Ok(())
    }

    /// Leaves the pod running once it has started. The caller deletes it.
    pub fn kept(self) -> Self {
        Self {
            is_kept: true,
            ..self
        }
    }

    /// `pods` are those on the node.
    pub async fn look(&mut self, pods: &[Pod]) -> Result<Sign, StepError> {
        let api = &self.context.api;
        let pod = pods
            .iter()
            .find(|pod| pod.is_probe() && Some(&pod.metadata.name) == self.name.as_ref());
        let may_ask = Instant::now() >= self.next_request;
        match pod {
            _ if matches!(self.last, Sign::Good) => {}
            Some(pod) if pod.is_ready() && !pod.status.pod_ip.is_empty() => {
                if !self.is_kept {
                    delete_all(api, pods).await?;
                }
                self.last = Sign::Good;
            }
            Some(pod) if pod.is_finished() => {
                let status = &pod.status;
                self.last = Sign::Bad(format!(
                    "the kubelet refuses a new pod: {}: {}",
                    status.reason, status.message
                ));
                delete_all(api, pods).await?;
            }
            Some(pod) if may_ask => {
                self.next_request = Instant::now() + EVENTS_INTERVAL;
                if let Some(warning) = api.pod_warning(pod).await? {
                    self.last = Sign::Bad(format!(
                        "a new pod does not start: {}",
                        secret::scrub(&warning)
                    ));
                }
            }
            None if may_ask => {
                delete_all(api, pods).await?;
                self.create().await?;
                self.next_request = Instant::now() + EVENTS_INTERVAL;
            }
            _ => {}
        }
        Ok(self.last.clone())
    }
}

/// Deletes a node's probe pods. A failure only warns, as it must not replace the result of the step.
pub async fn delete_or_warn(context: &Context, host: HostId, node: &NodeName) {
    let api = &context.api;
    let deleting = async { delete_all(api, &api.pods_on(node, None).await?).await };
    if let Err(error) = deleting.await {
        let warning = format!("its probe pod may be left: {error}");
        context.warn(Some(host), Code::CleanupIncomplete, warning);
    }
}
