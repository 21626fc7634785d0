//! The ClusterConfig that a cluster with dynamic configuration keeps in its API, and what k0s
//! makes of it.

use std::collections::BTreeMap;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, JSON, with_body};
use crate::facts::Chart;
use crate::k0s::config::items;
use crate::secret;

const PATH: &str = "/apis/k0s.k0sproject.io/v1beta1/namespaces/kube-system/clusterconfigs/k0s";

const EVENTS: &str =
    "/api/v1/namespaces/kube-system/events?fieldSelector=involvedObject.kind%3DClusterConfig";
const CHARTS: &str = "/apis/helm.k0sproject.io/v1beta1/namespaces/kube-system/charts";
const CHART_PREFIX: &str = "k0s-addon-chart-";

/// How a controller took a version of the configuration.
pub enum Reconciled {
    Well,
    Badly(String),
}

fn revision(holder: &Value) -> Option<u64> {
    holder["resourceVersion"].as_str()?.parse().ok()
}

fn one_line(message: &str) -> String {
    secret::scrub(message).replace('\n', "; ")
}

impl Api {
    /// The verdict on `stored`, or on a later version; `None` while there is none.
    pub async fn reconciliation(&self, stored: &Value) -> Result<Option<Reconciled>, ApiError> {
        let list: Value = self.get(EVENTS).await?.unwrap_or_default();
        let mut events: Vec<&Value> = items(&list, "/items").iter().collect();
        events.retain(|event| revision(&event["involvedObject"]) >= revision(&stored["metadata"]));
        // A controller that starts gives a new verdict.
        let mut latest: BTreeMap<&str, &Value> = BTreeMap::new();
        events.sort_by_key(|event| revision(&event["metadata"]));
        for event in &events {
            latest.insert(
                event["reportingInstance"].as_str().unwrap_or_default(),
                event,
            );
        }
        let failure = latest
            .values()
            .find(|event| event["reason"] == "FailedReconciling");
        Ok(match failure {
            Some(event) => Some(Reconciled::Badly(one_line(
                event["message"].as_str().unwrap_or_default(),
            ))),
            None => events.first().map(|_| Reconciled::Well),
        })
    }

    pub async fn clear_chart_error(&self, name: &str) -> Result<(), ApiError> {
        let path = format!("{CHARTS}/{CHART_PREFIX}{name}/status");
        self.merge(&path, &json!({"status": {"error": null}}))
            .await
            .map(drop)
    }

    /// Those that k0s made from its configuration, by their names there.
    pub async fn charts(&self) -> Result<BTreeMap<String, Chart>, ApiError> {
        let list: Value = self.get(CHARTS).await?.unwrap_or_default();
        let charts = items(&list, "/items").iter().filter_map(|object| {
            let name = object["metadata"]["name"]
                .as_str()?
                .strip_prefix(CHART_PREFIX)?;
            let mut chart = Chart::deserialize(object).ok()?;
            chart.status.error = one_line(&chart.status.error);
            Some((name.to_owned(), chart))
        });
        Ok(charts.collect())
    }

    pub async fn cluster_config(&self) -> Result<Option<Value>, ApiError> {
        self.get(PATH).await
    }

    /// The resourceVersion in `config` makes this fail if someone else has edited meanwhile.
    async fn put_cluster_config(&self, query: &str, config: &Value) -> Result<Value, ApiError> {
        let path = format!("{PATH}?fieldValidation=Strict{query}");
        self.call::<Value>(with_body(Method::PUT, &path, JSON, config))
            .await
    }

    pub async fn store_cluster_config(&self, config: &Value) -> Result<Value, ApiError> {
        self.put_cluster_config("", config).await
    }

    /// Whether `store_cluster_config` would succeed. Nothing is stored.
    pub async fn preview_cluster_config(&self, config: &Value) -> Result<(), ApiError> {
        self.put_cluster_config("&dryRun=All", config)
            .await
            .map(drop)
    }
}
