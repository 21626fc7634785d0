//! Pods: listing and watching them, and the few changes that muster makes to them.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, JSON, Listing, decode, encode, found, get, with_body};
use crate::host::HttpRequest;
use crate::k8s::resources::Pod;

/// One line of a watch.
#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum PodEvent {
    Added(Pod),
    Modified(Pod),
    Deleted(Pod),
    /// The server no longer has the changes that were asked for.
    Error(serde::de::IgnoredAny),
}

fn pod_path(pod: &Pod) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        encode(&pod.metadata.namespace),
        encode(&pod.metadata.name)
    )
}

fn eviction(pod: &Pod, grace: Option<Duration>, query: &str) -> HttpRequest {
    let seconds = grace.map(|grace| grace.as_secs().max(1));
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.metadata.namespace, "name": pod.metadata.name},
        // A StatefulSet's replacement has the same name, and may be on another node.
        "deleteOptions": {"gracePeriodSeconds": seconds, "preconditions": {"uid": pod.metadata.uid}},
    });
    let path = format!("{}/eviction{query}", pod_path(pod));
    with_body(Method::POST, &path, JSON, &eviction)
}

pub(super) fn label_query(selector: Option<&str>) -> String {
    selector
        .map(|selector| format!("labelSelector={}&", encode(selector)))
        .unwrap_or_default()
}

impl Api {
    pub async fn pods_on(&self, node: &str, selector: Option<&str>) -> Result<Vec<Pod>, ApiError> {
        let query = format!(
            "{}fieldSelector=spec.nodeName%3D{}&",
            label_query(selector),
            encode(node)
        );
        self.list("/api/v1/pods", &query).await
    }

    pub async fn all_pods(&self) -> Result<Listing<Pod>, ApiError> {
        self.listing("/api/v1/pods", "", super::JSON).await
    }

    /// What has happened to pods since `version`, and in the next second.
    pub async fn pod_events(&self, version: &str) -> Result<Vec<PodEvent>, ApiError> {
        let path = format!(
            "/api/v1/pods?watch=1&timeoutSeconds=1&resourceVersion={}",
            encode(version)
        );
        let body = self.send(&get(&path)).await?;
        let lines = body
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty());
        lines.map(|line| decode(&path, line)).collect()
    }

    /// A pod that has gone needs no patch.
    pub async fn patch_pod(&self, pod: &Pod, patch: &Value) -> Result<(), ApiError> {
        found(self.merge_by_key(&pod_path(pod), patch).await).map(drop)
    }

    /// Starts one more container in a pod that runs. Asking again changes nothing.
    pub async fn add_ephemeral_container(
        &self,
        pod: &Pod,
        container: &Value,
    ) -> Result<(), ApiError> {
        let path = format!("{}/ephemeralcontainers", pod_path(pod));
        let patch = json!({"spec": {"ephemeralContainers": [container]}});
        self.merge_by_key(&path, &patch).await
    }

    /// Sends a strategic merge patch, which adds to a list where a plain one replaces it.
    async fn merge_by_key(&self, path: &str, patch: &Value) -> Result<(), ApiError> {
        let kind = "application/strategic-merge-patch+json";
        let request = with_body(Method::PATCH, path, kind, patch);
        self.send(&request).await.map(drop)
    }

    pub async fn create_pod(&self, namespace: &str, pod: &Value) -> Result<(), ApiError> {
        let path = format!("/api/v1/namespaces/{}/pods", encode(namespace));
        self.create(&path, pod).await
    }

    pub async fn delete_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        self.delete(&pod_path(pod), None).await
    }

    /// Does not wait for the kubelet, which may be about to stop.
    pub async fn delete_pod_now(&self, pod: &Pod) -> Result<(), ApiError> {
        self.delete_pod_within(pod, Duration::ZERO).await
    }

    /// Has the kubelet kill what is left of the pod after `grace`.
    pub async fn delete_pod_within(&self, pod: &Pod, grace: Duration) -> Result<(), ApiError> {
        let options = json!({"gracePeriodSeconds": grace.as_secs()});
        let request = with_body(Method::DELETE, &pod_path(pod), JSON, &options);
        found(self.send(&request).await).map(drop)
    }

    /// The message of a warning about the pod, if there is one.
    pub async fn pod_warning(&self, pod: &Pod) -> Result<Option<String>, ApiError> {
        let path = format!(
            "/api/v1/namespaces/{}/events",
            encode(&pod.metadata.namespace)
        );
        let fields = format!("type=Warning,involvedObject.uid={}", pod.metadata.uid);
        let events: Vec<Value> = self
            .list(&path, &format!("fieldSelector={}&", encode(&fields)))
            .await?;
        Ok(events
            .last()
            .and_then(|event| event["message"].as_str())
            .map(str::to_owned))
    }

    /// Asks for a pod's eviction.
    ///
    /// One workload's pods are asked for in turn, whatever their nodes. Evictions that count down one
    /// budget at the same moment conflict, and the API server sits out half a second for each
    /// conflict. After twenty it answers 409, with the pod still running.
    pub async fn evict(&self, pod: &Pod, grace: Option<Duration>) -> Result<(), ApiError> {
        let queue = self
            .evicting
            .lock()
            .expect("no holder panics")
            .entry(pod.workload())
            .or_default()
            .clone();
        let _first_in_queue = queue.lock().await;
        found(self.call::<Value>(eviction(pod, grace, "")).await).map(drop)
    }

    /// Asks whether the pod's budgets would let it go, and changes nothing.
    pub async fn preview_eviction(&self, pod: &Pod) -> Result<(), ApiError> {
        found(self.call::<Value>(eviction(pod, None, "?dryRun=All")).await).map(drop)
    }
}
