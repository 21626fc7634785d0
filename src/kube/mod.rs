//! The Kubernetes API and etcd, reached through the controllers' SSH connections.

pub mod etcd;
pub mod marks;
pub mod objects;
pub mod resources;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::host::{Endpoint, Machine, Request, Response};
use crate::secret;
use resources::{DisruptionBudget, Node, Pod};

/// How long a call keeps going round the controllers once all have failed it. It covers an etcd election.
const PATIENCE: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
const JSON: &str = "application/json";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the Kubernetes API does not answer: {0}")]
    Unavailable(String),
    #[error("{message} (HTTP {status})")]
    Refused { status: u16, message: String },
    #[error("the answer to {path} cannot be read: {cause}")]
    Unreadable { path: String, cause: String },
}

impl ApiError {
    pub fn is(&self, code: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == code)
    }

    /// Whether the server was away or too busy, and so did not judge the request.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_)
                | Self::Refused {
                    status: 429 | 502..=504,
                    ..
                }
        )
    }

    fn of(response: &Response) -> Self {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let eviction_cause = body["details"]["causes"][0]["message"]
            .as_str()
            .filter(|_| response.status == 429);
        let text = String::from_utf8_lossy(&response.body);
        let failed_checks = || {
            text.lines()
                .filter(|line| !line.starts_with("[+]"))
                .take(3)
                .collect::<Vec<&str>>()
                .join("; ")
        };
        let message = eviction_cause
            .or(body["message"].as_str())
            .map_or_else(failed_checks, str::to_owned);
        Self::Refused {
            status: response.status,
            message: secret::scrub(&message),
        }
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Percent-encodes one part of a path or a query.
pub fn encode(text: &str) -> String {
    let byte = |b: u8| {
        if b.is_ascii_alphanumeric() || b"-._".contains(&b) {
            char::from(b).to_string()
        } else {
            format!("%{b:02X}")
        }
    };
    text.bytes().map(byte).collect()
}

/// One controller's servers.
#[derive(Clone)]
pub struct Controller {
    pub machine: Arc<dyn Machine>,
    pub api: Endpoint,
    /// Absent with kine or an external etcd.
    pub etcd: Option<Endpoint>,
}

impl Controller {
    async fn ask(&self, endpoint: &Endpoint, request: &Request) -> Result<Vec<u8>, ApiError> {
        match self.machine.request(endpoint, request).await {
            Ok(response) if response.status < 300 => Ok(response.body),
            Ok(response) => Err(ApiError::of(&response)),
            Err(error) => Err(ApiError::Unavailable(error.to_string())),
        }
    }

    /// Whether this controller's own API server is ready, which includes its link to storage.
    pub async fn ready(&self) -> Result<(), ApiError> {
        self.ask(
            &self.api,
            &Request {
                timeout: PROBE_TIMEOUT,
                ..request("GET", "/readyz", None)
            },
        )
        .await
        .map(drop)
    }
}

fn request(method: &'static str, path: &str, body: Option<(&'static str, &Value)>) -> Request {
    Request {
        method,
        path: path.to_owned(),
        content_type: body.map_or(JSON, |(content_type, _)| content_type),
        body: body.map(|(_, body)| body.to_string()).unwrap_or_default(),
        timeout: Duration::from_secs(20),
    }
}

fn decode<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|e| ApiError::Unreadable {
        path: path.to_owned(),
        cause: secret::scrub(&e.to_string()),
    })
}

/// The cluster's API, through whichever controller answers.
#[derive(Default)]
pub struct Api {
    /// By the host's position in the file.
    controllers: RwLock<BTreeMap<usize, Controller>>,
    preferred: AtomicUsize,
    /// A queue for each workload's evictions.
    evicting: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Api {
    pub fn set(&self, host: usize, controller: Option<Controller>) {
        let mut controllers = self.controllers.write().expect("no writer panics");
        controllers.remove(&host);
        controllers.extend(controller.map(|controller| (host, controller)));
    }

    pub fn controllers(&self) -> BTreeMap<usize, Controller> {
        self.controllers.read().expect("no writer panics").clone()
    }

    pub fn prefer(&self, host: usize) {
        self.preferred.store(host, Ordering::Relaxed);
    }

    /// Every request that muster makes may be repeated, so a failure moves on to the next controller.
    async fn send(&self, request: &Request) -> Result<Vec<u8>, ApiError> {
        let mut deadline: Option<Instant> = None;
        let mut last = ApiError::Unavailable("no controller has started".to_owned());
        loop {
            let (controllers, first) = (self.controllers(), self.preferred.load(Ordering::Relaxed));
            for (&host, controller) in controllers.range(first..).chain(controllers.range(..first))
            {
                match controller.ask(&controller.api, request).await {
                    Err(
                        error
                        @ (ApiError::Unavailable(_) | ApiError::Refused { status: 500.., .. }),
                    ) => last = error,
                    answer => {
                        self.prefer(host);
                        return answer;
                    }
                }
            }
            if controllers.is_empty()
                || Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + PATIENCE)
            {
                return Err(last);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        path: &str,
        body: Option<(&'static str, &Value)>,
    ) -> Result<T, ApiError> {
        decode(path, &self.send(&request(method, path, body)).await?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        found(self.call("GET", path, None).await)
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.call("PATCH", path, Some(("application/merge-patch+json", patch)))
            .await
    }

    /// Deletes an object if it exists, and with `uid` only if it is still that one.
    pub async fn delete(&self, path: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        found(
            self.call::<Value>("DELETE", path, Some((JSON, &options)))
                .await,
        )
        .map(drop)
    }

    /// All the items of a collection, a page at a time. `query` is empty or ends in `&`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &str,
    ) -> Result<Vec<T>, ApiError> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: Value,
        }
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let page: Page<T> = self
                .call("GET", &format!("{path}?{query}limit=500{next}"), None)
                .await?;
            all.extend(page.items.unwrap_or_default());
            match page.metadata["continue"].as_str() {
                Some(token) if !token.is_empty() => next = format!("&continue={}", encode(token)),
                _ => return Ok(all),
            }
        }
    }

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

    /// Changes a Node, if it exists, without overwriting what someone else changes meanwhile.
    pub async fn edit_node(&self, name: &str, edit: impl Fn(&mut Node)) -> Result<(), ApiError> {
        let mut conflicts = 0;
        loop {
            let Some(before) = self.node(name).await? else {
                return Ok(());
            };
            let mut after = before.clone();
            edit(&mut after);
            let Some(patch) = before.patch_to(&after) else {
                return Ok(());
            };
            match self.merge(&node_path(name), &patch).await {
                Err(error) if error.is(409) && conflicts < 20 => conflicts += 1,
                result => return found(result).map(drop),
            }
        }
    }

    /// When the node's kubelet last renewed its Lease, by that kubelet's own clock.
    pub async fn lease_renewal(&self, node: &str) -> Result<Option<String>, ApiError> {
        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            encode(node)
        );
        Ok(self
            .get::<Value>(&path)
            .await?
            .and_then(|lease| lease["spec"]["renewTime"].as_str().map(str::to_owned)))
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

    /// Asks for a pod's eviction. A disruption budget refuses with status 429.
    ///
    /// One workload's pods are asked for in turn, whatever their nodes. Evictions that count down one
    /// budget at the same moment conflict, and the API server sits out half a second for each
    /// conflict. After twenty it answers 409, with the pod still running.
    pub async fn evict(&self, pod: &Pod, grace: Option<Duration>) -> Result<(), ApiError> {
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            // A StatefulSet's replacement has the same name, and may be on another node.
            "deleteOptions": {"gracePeriodSeconds": grace.map(|grace| grace.as_secs().max(1)), "preconditions": {"uid": pod.metadata.uid}},
        });
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/eviction",
            encode(namespace),
            encode(name)
        );
        let workload = format!(
            "{namespace}/{}",
            pod.metadata
                .owner_references
                .first()
                .map_or(name, |owner| &owner.name)
        );
        let queue = self
            .evicting
            .lock()
            .expect("no holder panics")
            .entry(workload)
            .or_default()
            .clone();
        let _turn = queue.lock().await;
        found(
            self.call::<Value>("POST", &path, Some((JSON, &eviction)))
                .await,
        )
        .map(drop)
    }
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", encode(name))
}
