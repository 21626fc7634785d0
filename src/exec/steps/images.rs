//! Gets a version's system images onto the nodes.
//!
//! The kubelet pulls them, for a Job, so that it uses the mirrors and the credentials that it will
//! use for k0s's own pods, with any runtime. Kubernetes deletes the Job of a run that is killed.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::probe;
use crate::api::Api;
use crate::exec::context::{Context, StepError, await_api};
use crate::host::Op;
use crate::k0s::images;
use crate::k8s::resources::NodeName;
use crate::plan::policy::{self, pod_check::Sign};
use crate::plan::{Code, ImagePull};
use crate::retry::Progress;
use crate::{digest, secret};

const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
/// A kubelet tries a failed pull again after 10 s, and then after 20 s.
const BAD_FOR: Duration = Duration::from_secs(35);
/// A Job's controller makes its pod in much less, unless the API refuses that.
const ADMISSION_TIME: Duration = Duration::from_secs(30);

/// One node's Job.
struct Puller<'a> {
    api: &'a Api,
    pull: &'a ImagePull,
    node: &'a NodeName,
    name: String,
    began: Instant,
    bad_since: Option<Instant>,
    /// Why the node runs no pod of the Job's.
    obstacle: Option<String>,
}

impl Puller<'_> {
    /// The containers' command does not exist, so nothing of the images runs. The pod needs no network
    /// provider, which the upgrade may be meant to repair.
    fn job(&self, images: &[String]) -> Value {
        let containers = images.iter().enumerate().map(|(number, image)| {
            let mut container =
                probe::container(&format!("image-{number}"), image, self.pull.policy);
            container["command"] = json!(["/muster-pulls-only"]);
            container
        });
        let mut pod = probe::spec(self.node, containers.collect());
        pod["restartPolicy"] = "Never".into();
        pod["hostNetwork"] = true.into();
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": self.pull.timeout.as_secs() + 30,
                "ttlSecondsAfterFinished": 60,
                "template": {"spec": pod},
            },
        })
    }

    async fn look(&mut self) -> Result<Progress, StepError> {
        let selector = format!("job-name={}", self.name);
        let Some(pod) = self.api.pods_on(self.node, Some(&selector)).await?.pop() else {
            if self.began.elapsed() < ADMISSION_TIME {
                return Ok(Progress::waiting(format!("no pod is on {} yet", self.node)));
            }
            self.obstacle = Some("the Job has made no pod".to_owned());
            return Ok(Progress::Done);
        };
        if pod.is_finished() && !pod.status.reason.is_empty() {
            self.obstacle = Some(format!(
                "the kubelet refuses the pod: {}",
                pod.status.reason
            ));
            return Ok(Progress::Done);
        }
        match policy::images::sign(&pod) {
            Sign::Good => Ok(Progress::Done),
            Sign::Pending(what) => Ok(Progress::Waiting(format!("waiting for {what}"))),
            Sign::Bad(images) => {
                let error = StepError::LacksImages(self.node.clone(), secret::scrub(&images));
                let since = self.bad_since.get_or_insert_with(Instant::now);
                if self.pull.policy == "Never" || since.elapsed() >= BAD_FOR {
                    return Err(error);
                }
                Ok(Progress::waiting(error))
            }
        }
    }

    async fn run(&mut self, images: &[String]) -> Result<(), StepError> {
        match self.api.create(JOBS, &self.job(images)).await {
            Err(error) if !error.is_server_error() => {
                self.obstacle = Some(format!("the API refuses the Job: {error}"));
                return Ok(());
            }
            created => created?,
        }
        let timeout = self.pull.timeout;
        let pulled = await_api(timeout, async || self.look().await).await;
        // Kubernetes deletes it a minute after it has ended, in any case.
        let path = format!("{JOBS}/{}", self.name);
        if let Err(error) = self.api.delete(&path, None).await {
            tracing::debug!("the Job {} is not deleted: {error}", self.name);
        }
        pulled
    }
}

async fn pull_on(
    context: &Context,
    pull: &ImagePull,
    node: &NodeName,
    mut images: Vec<String>,
) -> Result<(), StepError> {
    let present = context.api.images_on(node).await?;
    images.retain(|image| !present.contains(image));
    if images.is_empty() {
        return Ok(());
    }
    let mut puller = Puller {
        api: &context.api,
        pull,
        node,
        name: format!("muster-images-{}", &digest::nonce()[..10]),
        began: Instant::now(),
        bad_since: None,
        obstacle: None,
    };
    puller.run(&images).await?;
    if let Some(why) = puller.obstacle {
        let warning = format!("whether {node} can get the new images is not checked: {why}");
        context.warn(None, Code::ImagesUnchecked, warning);
    }
    Ok(())
}

pub async fn pull(context: &Context, pull: &ImagePull) -> Result<(), StepError> {
    let op = Op::ListImages {
        binary: pull.binary.clone(),
        config: pull.config.clone(),
    };
    let images = images::in_use(&String::from_utf8_lossy(&context.run(pull.host, op).await?));
    for nodes in pull.nodes.chunks(pull.limit) {
        let pulls = nodes
            .iter()
            .map(|node| pull_on(context, pull, node, images.clone()));
        join_all(pulls)
            .await
            .into_iter()
            .collect::<Result<(), StepError>>()?;
    }
    Ok(())
}
