//! k0s's own objects, as far as a restore has to put them right.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Api, ApiError, encode, found};
use crate::k8s::kubeconfig::Kubeconfig;
use crate::k8s::resources::{Pod, WorkloadId};

/// The kinds of which k0s keeps one for each controller.
const CONTROLLER_RECORDS: [&str; 2] = [
    "/apis/etcd.k0sproject.io/v1beta1/etcdmembers",
    "/apis/autopilot.k0sproject.io/v1beta2/controlnodes",
];

impl Api {
    /// Deletes the records of all controllers but those named.
    pub async fn delete_controller_records(&self, kept: &BTreeSet<String>) -> Result<(), ApiError> {
        for kind in CONTROLLER_RECORDS {
            for record in found(self.list_metadata(kind).await)?.unwrap_or_default() {
                let name = record["metadata"]["name"].as_str().unwrap_or_default();
                if !kept.contains(name) {
                    self.delete(&format!("{kind}/{}", encode(name)), None)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// The URL at which a kube-proxy that starts now would call the API.
    pub async fn kube_proxy_server(&self) -> Result<Option<String>, ApiError> {
        let path = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
        let map: Value = self.get(path).await?.unwrap_or_default();
        let text = map["data"]["kubeconfig.conf"].as_str().unwrap_or_default();
        Ok(Kubeconfig::parse(text).server().map(str::to_owned))
    }

    pub async fn system_pods(&self) -> Result<Vec<Pod>, ApiError> {
        self.list("/api/v1/namespaces/kube-system/pods", "").await
    }

    /// Does what `kubectl rollout restart` does, in the second `now`.
    pub async fn restart_workload(&self, workload: &WorkloadId, now: i64) -> Result<(), ApiError> {
        let path = format!(
            "/apis/apps/v1/namespaces/{}/{}s/{}",
            encode(&workload.namespace),
            workload.kind.name().to_lowercase(),
            encode(&workload.name)
        );
        let time = jiff::Timestamp::from_second(now)
            .unwrap_or_default()
            .to_string();
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": time});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        found(self.merge(&path, &patch).await).map(drop)
    }
}
