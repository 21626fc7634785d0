//! A blocking client for the Kubernetes API.

use serde_json::{Value, json};

use crate::{Result, read};

pub struct Api {
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
    server: String,
    bearer: Option<String>,
}

impl Api {
    /// `identity` is a certificate and its key in PEM.
    pub fn new(
        server: &str,
        ca: &str,
        identity: Option<&str>,
        bearer: Option<&str>,
    ) -> Result<Self> {
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .timeout(std::time::Duration::from_secs(10))
            .tls_certs_only([reqwest::Certificate::from_pem(ca.as_bytes())?]);
        if let Some(pem) = identity {
            builder = builder.identity(reqwest::Identity::from_pem(pem.as_bytes())?);
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Self {
            runtime,
            client: builder.build()?,
            server: server.to_owned(),
            bearer: bearer.map(str::to_owned),
        })
    }

    pub fn admin(data_dir: &str) -> Result<Self> {
        let pki = |name: &str| read(&format!("{data_dir}/pki/{name}"));
        Self::new(
            "https://127.0.0.1:6443",
            &pki("ca.crt")?,
            Some(&(pki("admin.crt")? + &pki("admin.key")?)),
            None,
        )
    }

    pub fn call(&self, method: &str, path: &str, kind: &str, body: &Value) -> Result<Value> {
        let mut request = self
            .client
            .request(method.parse()?, format!("{}{path}", self.server));
        if !body.is_null() {
            request = request
                .header("content-type", format!("application/{kind}"))
                .body(body.to_string());
        }
        if let Some(token) = &self.bearer {
            request = request.bearer_auth(token);
        }
        self.runtime.block_on(async {
            let response = request.send().await?;
            let (status, text) = (response.status(), response.text().await?);
            if status.is_success() {
                Ok(serde_json::from_str(&text).unwrap_or_default())
            } else {
                Err(format!("{status}: {text}").into())
            }
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, "", &Value::Null)
    }

    /// Applies an object, named `name`, to a collection.
    pub fn apply(&self, collection: &str, kind: &str, name: &str, mut object: Value) -> Result {
        let version = collection
            .split("/namespaces/")
            .next()
            .unwrap()
            .trim_start_matches("/apis/")
            .trim_start_matches("/api/");
        let version = version.split_inclusive("v1").next().unwrap();
        (object["apiVersion"], object["kind"], object["metadata"]) =
            (version.into(), kind.into(), json!({"name": name}));
        self.call(
            "PATCH",
            &format!("{collection}/{name}?fieldManager=k0s&force=true"),
            "apply-patch+yaml",
            &object,
        )
        .map(drop)
    }
}
