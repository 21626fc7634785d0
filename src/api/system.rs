//! k0s's own objects: its records of controllers, Autopilot's plans, and its system pods.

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

const COREDNS: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";

impl Api {
    /// Absent unless it is k0s that deploys CoreDNS.
    pub async fn corefile(&self) -> Result<Option<String>, ApiError> {
        let map: Value = self.get(COREDNS).await?.unwrap_or_default();
        let is_of_k0s = map["metadata"]["labels"]["k0s.k0sproject.io/stack"] == "coredns";
        Ok(if is_of_k0s {
            map["data"]["Corefile"].as_str().map(str::to_owned)
        } else {
            None
        })
    }

    pub async fn store_corefile(&self, text: &str) -> Result<(), ApiError> {
        self.merge(COREDNS, &json!({"data": {"Corefile": text}}))
            .await
            .map(drop)
    }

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

    /// Autopilot's plans that have not ended, and the schedules that make them, by kind and name.
    pub async fn autopilot_work(&self) -> Result<Vec<String>, ApiError> {
        let mut names = Vec::new();
        for (kind, plural) in [("Plan", "plans"), ("UpdateConfig", "updateconfigs")] {
            let path = format!("/apis/autopilot.k0sproject.io/v1beta2/{plural}");
            for object in found(self.list::<Value>(&path, "").await)?.unwrap_or_default() {
                let state = object["status"]["state"].as_str().unwrap_or_default();
                if state.is_empty() || state.starts_with("Schedulable") {
                    let name = object["metadata"]["name"].as_str().unwrap_or_default();
                    names.push(format!("the {kind} {name}"));
                }
            }
        }
        Ok(names)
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
