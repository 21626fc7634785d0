//! Nodes, and what k0s keeps for each.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Api, ApiError, decode, encode, found, get};
use crate::k8s::relocation;
use crate::k8s::resources::{Node, NodeName};
use crate::retry;

fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", encode(name))
}

impl Api {
    pub async fn nodes(&self) -> Result<BTreeMap<NodeName, Node>, ApiError> {
        let nodes: Vec<Node> = self.list("/api/v1/nodes", "").await?;
        Ok(nodes.into_iter().map(|node| (node.name(), node)).collect())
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

    /// Creates a copy of a Node under another name, unless that exists.
    pub async fn copy_node(&self, name: &str, to: &NodeName) -> Result<(), ApiError> {
        let path = node_path(name);
        let body = self.send(&get(&path)).await?;
        let twin = relocation::renamed(&decode(&path, &body)?, to);
        let manifest = relocation::manifest(&twin, &decode::<Value>(&path, &body)?["spec"]);
        self.create("/api/v1/nodes", &manifest).await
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

    pub async fn delete_worker_profile(&self, name: &str) -> Result<(), ApiError> {
        let path = format!("/api/v1/namespaces/kube-system/configmaps/{}", encode(name));
        self.delete(&path, None).await
    }

    /// The addresses behind the Service `kubernetes`.
    pub async fn api_servers(&self) -> Result<Vec<String>, ApiError> {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
        let slice: Value = self.get(path).await?.unwrap_or_default();
        let endpoints = slice["endpoints"].as_array().into_iter().flatten();
        let addresses = endpoints.filter_map(|endpoint| endpoint["addresses"][0].as_str());
        Ok(addresses.map(str::to_owned).collect())
    }

    /// The names of the largest images on a node.
    pub async fn images_on(&self, node: &str) -> Result<Vec<String>, ApiError> {
        let node: Value = self.get(&node_path(node)).await?.unwrap_or_default();
        let images = node["status"]["images"].as_array().into_iter().flatten();
        let names = images
            .filter_map(|image| image["names"].as_array())
            .flatten();
        Ok(names.filter_map(Value::as_str).map(str::to_owned).collect())
    }
}
