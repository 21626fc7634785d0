//! The DaemonSets of the network, and their templates.

use serde_json::Value;

use super::{Api, ApiError, encode, found};
use crate::k8s::resources::{ControllerRevision, DaemonSet};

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
}
