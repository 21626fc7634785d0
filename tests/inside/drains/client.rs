//! A client of the lab's API server that shares no code with muster's.

use http::Method;
use serde_json::Value;

use crate::facts::Endpoint;
use crate::host;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Self {
        let _ = host::crypto().install_default();
        let identity = format!("{}\n{}", endpoint.certificate, endpoint.key);
        let builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(endpoint.ca.as_bytes()).unwrap()])
            .identity(reqwest::Identity::from_pem(identity.as_bytes()).unwrap());
        Self {
            http: builder.build().unwrap(),
            url: endpoint.url.clone(),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// Returns the answer. Only a change to an object that has gone, or has been replaced, may fail.
    async fn call(&self, method: Method, path: &str, form: &str, body: String) -> Value {
        let may_be_gone = method == Method::PATCH || method == Method::DELETE;
        let request = self.request(method, path).header("content-type", form);
        let response = request.body(body).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        let is_gone = matches!(status.as_u16(), 404 | 409) || text.contains("metadata.uid");
        assert!(
            status.is_success() || (may_be_gone && is_gone),
            "{path}: {text}"
        );
        serde_json::from_str(&text).unwrap()
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, "application/json", String::new())
            .await
    }

    pub async fn create(&self, path: &str, object: &Value) {
        self.call(Method::POST, path, "application/json", object.to_string())
            .await;
    }

    pub async fn patch(&self, path: &str, patch: &Value) {
        let form = "application/strategic-merge-patch+json";
        self.call(Method::PATCH, path, form, patch.to_string())
            .await;
    }

    pub async fn delete(&self, path: &str, options: &Value) {
        self.call(
            Method::DELETE,
            path,
            "application/json",
            options.to_string(),
        )
        .await;
    }

    /// Hands each object of a collection to `see` whenever it changes, with whether it has gone.
    /// `path` ends in `?` or `&`. It panics if the watch ends, as a change could then be missed.
    pub async fn watch(&self, path: &str, mut see: impl FnMut(Value, bool)) -> ! {
        let path = format!("{path}watch=1&resourceVersion=0");
        let mut response = self.request(Method::GET, &path).send().await.unwrap();
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await.unwrap() {
            unread.extend_from_slice(&chunk);
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&unread[..end]).unwrap();
                unread.drain(..=end);
                assert!(event["object"]["kind"] != "Status", "{path}: {event}");
                see(event["object"].take(), event["type"] == "DELETED");
            }
        }
        panic!("{path} has ended: {}", String::from_utf8_lossy(&unread))
    }
}
