//! The hosts of a case. Each operation succeeds at once, and requests go to the lab's API server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::pool::Pool;
use crate::facts::Endpoint;
use crate::host::{Attempt, Holder, HostError, HttpRequest, Lease, Machine, Op, Response};

/// The resources of which a case has objects in its namespace.
const NAMESPACED: [&str; 6] = [
    "pods",
    "deployments",
    "replicasets",
    "statefulsets",
    "poddisruptionbudgets",
    "resourcequotas",
];

pub struct FakeHost {
    pub pool: Arc<Pool>,
    /// Absent for the controller.
    pub node: Option<String>,
}

impl FakeHost {
    /// Narrows a list or a watch of the whole cluster to the case, so that muster sees a cluster
    /// that has nothing else, however many cases share the API server.
    fn narrowed(&self, path: &str) -> String {
        let Some((collection, query)) = path.split_once('?') else {
            return path.to_owned();
        };
        let (group, resource) = collection.rsplit_once('/').unwrap();
        if resource == "nodes" {
            format!("{collection}?{query}&{}", self.pool.node_query())
        } else if NAMESPACED.contains(&resource) && !group.contains("/namespaces/") {
            let namespace = self.pool.case.name();
            format!("{group}/namespaces/{namespace}/{resource}?{query}")
        } else {
            path.to_owned()
        }
    }

    async fn forward(&self, request: &HttpRequest) -> reqwest::Result<Response> {
        let (method, path) = (request.method.clone(), self.narrowed(&request.path));
        let message = self.pool.client.request(method, &path);
        let response = message
            .header("content-type", request.content_type)
            .header("accept", request.accept)
            .timeout(request.timeout)
            .body(request.body.clone())
            .send()
            .await?;
        let header = response.headers().get("retry-after");
        let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Response {
            status: response.status().as_u16(),
            retry_after: seconds.map(Duration::from_secs),
            body: response.bytes().await?.into(),
        })
    }
}

#[async_trait]
impl Machine for FakeHost {
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError> {
        if let (Op::Reboot { .. }, Some(node)) = (op, &self.node) {
            self.pool.reboot(node).await;
        }
        Ok(Vec::new())
    }

    async fn cancel(&self) -> Result<(), HostError> {
        Ok(())
    }

    async fn request(&self, _: &Endpoint, request: &HttpRequest) -> Result<Response, HostError> {
        let response = self.forward(request).await;
        response.map_err(|error| HostError::Request(error.to_string()))
    }

    async fn lock(&self, _: &Holder) -> Result<Attempt, HostError> {
        Ok(Attempt::Taken {
            lease: Box::new(Uncontested),
            previous: None,
        })
    }
}

struct Uncontested;

#[async_trait]
impl Lease for Uncontested {
    async fn renew(&mut self) -> Result<(), HostError> {
        Ok(())
    }

    async fn release(self: Box<Self>) {}
}
