//! The ClusterConfig that a cluster with dynamic configuration keeps in its API.

use http::Method;
use serde_json::Value;

use super::{Api, ApiError, JSON, with_body};

const PATH: &str = "/apis/k0s.k0sproject.io/v1beta1/namespaces/kube-system/clusterconfigs/k0s";

impl Api {
    pub async fn cluster_config(&self) -> Result<Option<Value>, ApiError> {
        self.get(PATH).await
    }

    /// The resourceVersion in `config` makes this fail if someone else has edited meanwhile.
    async fn put_cluster_config(&self, query: &str, config: &Value) -> Result<(), ApiError> {
        let path = format!("{PATH}?fieldValidation=Strict{query}");
        self.call::<Value>(with_body(Method::PUT, &path, JSON, config))
            .await
            .map(drop)
    }

    pub async fn store_cluster_config(&self, config: &Value) -> Result<(), ApiError> {
        self.put_cluster_config("", config).await
    }

    /// Whether `store_cluster_config` would succeed. Nothing is stored.
    pub async fn preview_cluster_config(&self, config: &Value) -> Result<(), ApiError> {
        self.put_cluster_config("&dryRun=All", config).await
    }
}
