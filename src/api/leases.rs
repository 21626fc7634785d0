//! Leases: those of the elections, and those that kubelets and controllers renew.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, encode};
use crate::k8s::resources::{Lease, Tenure};

fn path((namespace, name): &(String, String)) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}",
        encode(namespace),
        encode(name)
    )
}

fn tenure(lease: &Value) -> Tenure {
    Tenure::deserialize(&lease["spec"]).unwrap_or_default()
}

impl Api {
    /// When a node's kubelet, or a controller, last renewed its Lease, by its own clock.
    pub async fn lease_renewal(&self, node: &str) -> Result<Option<String>, ApiError> {
        let lease = ("kube-node-lease".to_owned(), node.to_owned());
        let lease: Value = self.get(&path(&lease)).await?.unwrap_or_default();
        Ok(lease["spec"]["renewTime"].as_str().map(str::to_owned))
    }

    /// Every Lease, by its namespace and name.
    pub async fn leases(&self) -> Result<BTreeMap<(String, String), Tenure>, ApiError> {
        let all: Vec<Lease> = self.list("/apis/coordination.k8s.io/v1/leases", "").await?;
        let named = |Lease { metadata, spec }| ((metadata.namespace, metadata.name), spec);
        Ok(all.into_iter().map(named).collect())
    }

    pub async fn tenure(&self, lease: &(String, String)) -> Result<Tenure, ApiError> {
        Ok(tenure(&self.get(&path(lease)).await?.unwrap_or_default()))
    }

    /// Frees a Lease if `holder` still has it, as a leader does that shuts down in good order.
    pub async fn release_lease(
        &self,
        lease: &(String, String),
        holder: &str,
    ) -> Result<(), ApiError> {
        let live: Value = self.get(&path(lease)).await?.unwrap_or_default();
        if tenure(&live).holder_identity != holder {
            return Ok(());
        }
        let version = &live["metadata"]["resourceVersion"];
        let patch =
            json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": ""}});
        match self.merge(&path(lease), &patch).await {
            Err(conflict) if conflict.is(409) => Ok(()),
            result => result.map(drop),
        }
    }
}
