//! The Kubernetes API and etcd, reached through the controllers' SSH connections. This file has the
//! requests and their way to a controller; the others know the resources.

mod dynamic_config;
mod error;
mod etcd;
mod keys;
mod leases;
mod metrics;
mod network;
mod nodes;
mod objects;
mod orphans;
mod pods;
mod readiness;
mod signing;
mod system;
mod workloads;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

pub use dynamic_config::Reconciled;
pub use error::{ApiError, found};
pub use objects::{Location, Objects};
pub use pods::PodEvent;
pub use signing::Signing;

use crate::config::HostId;
use crate::facts::{Endpoint, HostFacts};
use crate::host::{HttpRequest, Machine};
use crate::k8s::resources::WorkloadId;
use crate::plan::policy::drain::proxies;
use crate::retry::{self, Again};
use crate::secret;

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One part of a path or a query.
fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

fn get(path: &str) -> HttpRequest {
    HttpRequest {
        method: Method::GET,
        path: path.to_owned(),
        content_type: JSON,
        accept: "*/*",
        body: String::new(),
        timeout: Duration::from_secs(20),
    }
}

fn with_body(method: Method, path: &str, content_type: &'static str, body: &Value) -> HttpRequest {
    HttpRequest {
        method,
        content_type,
        body: body.to_string(),
        ..get(path)
    }
}

fn decode<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| ApiError::Unreadable {
        path: path.to_owned(),
        cause: secret::scrub(&error.to_string()),
    })
}

/// One controller's servers.
#[derive(Clone)]
pub struct Controller {
    machine: Arc<dyn Machine>,
    api: Endpoint,
    /// Absent with kine or an external etcd.
    etcd: Option<Endpoint>,
}

impl Controller {
    /// `None` if k0s has yet to make its certificates there.
    pub fn new(facts: &HostFacts, machine: &Arc<dyn Machine>) -> Option<Self> {
        Some(Self {
            machine: machine.clone(),
            api: facts.api_endpoint()?,
            etcd: facts.etcd_endpoint(),
        })
    }

    async fn ask(&self, endpoint: &Endpoint, request: &HttpRequest) -> Result<Vec<u8>, ApiError> {
        match self.machine.request(endpoint, request).await {
            Ok(response) if response.status < 300 => Ok(response.body),
            Ok(response) => Err(ApiError::of(&response)),
            Err(error) => Err(ApiError::Unavailable(error.to_string())),
        }
    }
}

#[derive(Default)]
struct Routes {
    controllers: BTreeMap<HostId, Controller>,
    preferred: Option<HostId>,
    /// Since when no controller has answered.
    failing_since: Option<Instant>,
    outages: Vec<Outage>,
}

/// A time in which the API did not answer.
#[derive(Clone, Copy)]
pub struct Outage {
    pub length: Duration,
    pub end: Instant,
}

/// The cluster's API, through whichever controller answers.
#[derive(Default)]
pub struct Api {
    routes: Mutex<Routes>,
    /// A queue for each workload's evictions.
    evicting: Mutex<BTreeMap<WorkloadId, Arc<tokio::sync::Mutex<()>>>>,
}

/// One answer to a request for a collection.
#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: Value,
}

/// A whole collection, and the version from which to watch it.
pub struct Listing<T> {
    pub items: Vec<T>,
    pub version: String,
}

fn no_controller() -> ApiError {
    ApiError::Unavailable("no controller has started".to_owned())
}

/// A webhook may be away only while its pod moves. A plan's dry run does not wait for that.
fn again(request: &HttpRequest, error: &ApiError) -> Again {
    match error {
        ApiError::Webhook(_) => Again::from(!request.path.contains("dryRun=")),
        _ => error.again(),
    }
}

impl Api {
    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().expect("no holder panics")
    }

    pub fn add(&self, host: HostId, controller: Controller) {
        self.routes().controllers.insert(host, controller);
    }

    pub fn forget(&self, host: HostId) {
        self.routes().controllers.remove(&host);
    }

    pub fn controller(&self, host: HostId) -> Option<Controller> {
        self.routes().controllers.get(&host).cloned()
    }

    pub fn known_controller(&self, host: HostId) -> Result<Controller, ApiError> {
        let known = self.controller(host);
        known.ok_or_else(|| ApiError::Unavailable("the controller has no certificates".to_owned()))
    }

    pub fn controllers(&self) -> Vec<HostId> {
        self.routes().controllers.keys().copied().collect()
    }

    /// Sends requests through another controller, if there is one, as this one is about to stop.
    pub fn avoid(&self, host: HostId) {
        let mut routes = self.routes();
        routes.preferred = routes
            .controllers
            .keys()
            .copied()
            .find(|other| *other != host);
    }

    /// Notes that an API server has been away for this long, and is back.
    pub fn note_outage(&self, length: Duration) {
        if length >= proxies::NO_OUTAGE {
            let end = Instant::now();
            self.routes().outages.push(Outage { length, end });
        }
    }

    pub fn outages(&self) -> Vec<Outage> {
        self.routes().outages.clone()
    }

    /// The preferred controller first.
    fn in_order(&self) -> Vec<(HostId, Controller)> {
        let routes = self.routes();
        let mut all = Vec::from_iter(routes.controllers.clone());
        let first = all
            .iter()
            .position(|(host, _)| Some(*host) >= routes.preferred);
        all.rotate_left(first.unwrap_or(0));
        all
    }

    /// A failure moves on to the next controller. A write whose answer was lost is so made twice,
    /// and its caller has to expect a conflict with itself.
    async fn send_to_any(&self, request: &HttpRequest) -> Result<Vec<u8>, ApiError> {
        let (mut last, began) = (no_controller(), Instant::now());
        for (host, controller) in self.in_order() {
            match controller.ask(&controller.api, request).await {
                Err(error) if again(request, &error) == Again::Soon => last = error,
                answer => {
                    self.routes().preferred = Some(host);
                    let failing_since = self.routes().failing_since.take();
                    if let Some(since) = failing_since {
                        self.note_outage(began.duration_since(since));
                    }
                    return answer;
                }
            }
        }
        if !matches!(last, ApiError::Webhook(_)) {
            self.routes().failing_since.get_or_insert(began);
        }
        Err(last)
    }

    async fn send(&self, request: &HttpRequest) -> Result<Vec<u8>, ApiError> {
        if self.routes().controllers.is_empty() {
            return Err(no_controller());
        }
        retry::API
            .run(
                async || self.send_to_any(request).await,
                |error| again(request, error),
            )
            .await
    }

    async fn call<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, ApiError> {
        decode(&request.path, &self.send(&request).await?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        found(self.call(get(path)).await)
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        let request = with_body(Method::PATCH, path, "application/merge-patch+json", patch);
        self.call(request).await
    }

    /// One of that name counts, as the answer to an earlier attempt may have been lost.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<(), ApiError> {
        match self
            .send(&with_body(Method::POST, collection, JSON, object))
            .await
        {
            Err(error) if error.is(409) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Deletes an object if it exists, and with `uid` only if it is still that one.
    pub async fn delete(&self, path: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        let request = with_body(Method::DELETE, path, JSON, &options);
        found(self.call::<Value>(request).await).map(drop)
    }

    /// All the items of a collection, a page at a time. `query` is empty or ends in `&`.
    async fn listing<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &str,
        accept: &'static str,
    ) -> Result<Listing<T>, ApiError> {
        let mut items = Vec::new();
        let mut next = String::new();
        loop {
            let request = HttpRequest {
                accept,
                ..get(&format!("{path}?{query}limit=500{next}"))
            };
            let page: Page<T> = self.call(request).await?;
            items.extend(page.items.unwrap_or_default());
            match page.metadata["continue"].as_str() {
                Some(token) if !token.is_empty() => next = format!("&continue={}", encode(token)),
                _ => {
                    let version = page.metadata["resourceVersion"]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned();
                    return Ok(Listing { items, version });
                }
            }
        }
    }

    async fn list<T: DeserializeOwned>(&self, path: &str, query: &str) -> Result<Vec<T>, ApiError> {
        Ok(self.listing(path, query, JSON).await?.items)
    }

    /// Lists only the objects' metadata, or the whole objects where a server has no such form.
    async fn list_metadata(&self, path: &str) -> Result<Vec<Value>, ApiError> {
        Ok(self.listing(path, "", METADATA).await?.items)
    }
}
