//! The DaemonSets of the network, and their pods.

use http::Method;
use serde_json::{Value, json};

use super::pods::pod_path;
use super::{Api, ApiError, encode, found, with_body};
use crate::k8s::resources::{ControllerRevision, DaemonSet, Pod};

const APPS: &str = "/apis/apps/v1/namespaces/kube-system";

impl Api {
    pub async fn patch_daemon_set(&self, set: &DaemonSet, patch: &Value) -> Result<(), ApiError> {
        let path = format!("{APPS}/daemonsets/{}", encode(&set.metadata.name));
        found(self.merge(&path, patch).await).map(drop)
    }

    /// Every template that the DaemonSets in kube-system have had lately.
    pub async fn system_revisions(&self) -> Result<Vec<ControllerRevision>, ApiError> {
        self.list(&format!("{APPS}/controllerrevisions"), "").await
    }

    /// Starts one more container in a pod that runs. Asking again changes nothing.
    pub async fn add_ephemeral_container(
        &self,
        pod: &Pod,
        container: &Value,
    ) -> Result<(), ApiError> {
        let path = format!("{}/ephemeralcontainers", pod_path(pod));
        let patch = json!({"spec": {"ephemeralContainers": [container]}});
        let request = with_body(
            Method::PATCH,
            &path,
            "application/strategic-merge-patch+json",
            &patch,
        );
        self.send(&request).await.map(drop)
    }
}
