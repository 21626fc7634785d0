//! Nodes, their Leases, and the pods on them.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::{Api, ApiError, JSON, encode, found, with_body};
use crate::facts::resources::{DisruptionBudget, Node, Pod};
use crate::retry;

fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", encode(name))
}

impl Api {
    pub async fn nodes(&self) -> Result<BTreeMap<String, Node>, ApiError> {
        let nodes: Vec<Node> = self.list("/api/v1/nodes", "").await?;
        Ok(nodes
            .into_iter()
            .map(|node| (node.metadata.name.clone(), node))
            .collect())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        self.get(&node_path(name)).await
    }

    async fn edit_node_once(
        &self,
        name: &str,
        edit: &impl Fn(&mut Node),
    ) -> Result<Option<Node>, ApiError> {
        let Some(before) = self.node(name).await? else {
            return Ok(None);
        };
        let mut after = before.clone();
        edit(&mut after);
        if let Some(patch) = before.patch_to(&after) {
            found(self.merge(&node_path(name), &patch).await)?;
        }
        Ok(Some(before))
    }

    /// Changes a Node, if it exists, without overwriting what someone else changes meanwhile.
    /// Returns the Node as it was.
    pub async fn edit_node(
        &self,
        name: &str,
        edit: impl Fn(&mut Node),
    ) -> Result<Option<Node>, ApiError> {
        retry::CONFLICT
            .run(
                async || self.edit_node_once(name, &edit).await,
                |error| error.is(409).into(),
            )
            .await
    }

    pub async fn delete_node(&self, name: &str) -> Result<(), ApiError> {
        self.delete(&node_path(name), None).await
    }

    pub async fn delete_control_node(&self, name: &str) -> Result<(), ApiError> {
        self.delete(
            &format!(
                "/apis/autopilot.k0sproject.io/v1beta2/controlnodes/{}",
                encode(name)
            ),
            None,
        )
        .await
    }

    /// When the node's kubelet last renewed its Lease, by that kubelet's own clock.
    pub async fn lease_renewal(&self, node: &str) -> Result<Option<String>, ApiError> {
        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            encode(node)
        );
        let lease: Value = self.get(&path).await?.unwrap_or_default();
        Ok(lease["spec"]["renewTime"].as_str().map(str::to_owned))
    }

    pub async fn pods_on(&self, node: &str, selector: Option<&str>) -> Result<Vec<Pod>, ApiError> {
        let labels = selector
            .map(|selector| format!("labelSelector={}&", encode(selector)))
            .unwrap_or_default();
        self.list(
            "/api/v1/pods",
            &format!("{labels}fieldSelector=spec.nodeName%3D{}&", encode(node)),
        )
        .await
    }

    pub async fn disruption_budgets(&self) -> Result<Vec<DisruptionBudget>, ApiError> {
        self.list("/apis/policy/v1/poddisruptionbudgets", "").await
    }

    /// Asks for a pod's eviction.
    ///
    /// One workload's pods are asked for in turn, whatever their nodes. Evictions that count down one
    /// budget at the same moment conflict, and the API server sits out half a second for each
    /// conflict. After twenty it answers 409, with the pod still running.
    pub async fn evict(&self, pod: &Pod, grace: Option<Duration>) -> Result<(), ApiError> {
        let namespace = &pod.metadata.namespace;
        let name = &pod.metadata.name;
        let seconds = grace.map(|grace| grace.as_secs().max(1));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            // A StatefulSet's replacement has the same name, and may be on another node.
            "deleteOptions": {"gracePeriodSeconds": seconds, "preconditions": {"uid": pod.metadata.uid}},
        });
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/eviction",
            encode(namespace),
            encode(name)
        );
        let owner = pod
            .metadata
            .owner_references
            .first()
            .map_or(name, |owner| &owner.name);
        let workload = format!("{namespace}/{owner}");
        let queue = self
            .evicting
            .lock()
            .expect("no holder panics")
            .entry(workload)
            .or_default()
            .clone();
        let _first_in_queue = queue.lock().await;
        found(
            self.call::<Value>(with_body(Method::POST, &path, JSON, &eviction))
                .await,
        )
        .map(drop)
    }
}
