//! The objects that depend on the cluster's keys: Secrets, and the ConfigMaps that hand out its CAs.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, ApiError, encode, found};

const SECRETS: &str = "/api/v1/secrets";
const AUTHENTICATION: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

/// Where a Secret is.
pub struct SecretName {
    namespace: String,
    name: String,
}

impl SecretName {
    fn of(object: &Value) -> Self {
        let field = |key: &str| {
            object["metadata"][key]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        Self {
            namespace: field("namespace"),
            name: field("name"),
        }
    }

    fn path(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/secrets/{}",
            encode(&self.namespace),
            encode(&self.name)
        )
    }
}

impl std::fmt::Display for SecretName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub struct StoredToken {
    pub secret: SecretName,
    pub token: String,
    pub is_immutable: bool,
}

impl Api {
    pub async fn secret_names(&self) -> Result<Vec<SecretName>, ApiError> {
        let all = self.list_metadata(SECRETS).await?;
        Ok(all.iter().map(SecretName::of).collect())
    }

    /// An API server stores an object again if it has read it with another provider than its first,
    /// even for a patch that changes nothing.
    pub async fn rewrite_secret(&self, secret: &SecretName) -> Result<(), ApiError> {
        found(self.merge(&secret.path(), &json!({})).await).map(drop)
    }

    /// The Secrets that hold a service account's token. One that has yet to be filled in is left out.
    pub async fn stored_tokens(&self) -> Result<Vec<StoredToken>, ApiError> {
        let query = format!(
            "fieldSelector={}&",
            encode("type=kubernetes.io/service-account-token")
        );
        let all: Vec<Value> = self.list(SECRETS, &query).await?;
        let tokens = all.iter().filter_map(|secret| {
            let token = BASE64_STANDARD
                .decode(secret["data"]["token"].as_str()?)
                .ok()?;
            Some(StoredToken {
                secret: SecretName::of(secret),
                token: String::from_utf8(token).ok()?,
                is_immutable: secret["immutable"] == true,
            })
        });
        Ok(tokens.collect())
    }

    /// The controller manager then signs another.
    pub async fn clear_token(&self, secret: &SecretName) -> Result<(), ApiError> {
        let patch = json!({"data": {"token": null}});
        found(self.merge(&secret.path(), &patch).await).map(drop)
    }

    /// Whether the Secret has a token, or is gone.
    pub async fn has_token(&self, secret: &SecretName) -> Result<bool, ApiError> {
        let found: Option<Value> = self.get(&secret.path()).await?;
        Ok(found.is_none_or(|secret| secret["data"]["token"].is_string()))
    }

    /// The CAs that each namespace gives its pods. One that is being deleted starts no pod.
    pub async fn root_cas(&self) -> Result<Vec<(String, String)>, ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let namespaces = self.list_metadata("/api/v1/namespaces").await?;
        let active = namespaces.iter().map(|namespace| &namespace["metadata"]);
        let active = active.filter(|metadata| metadata["deletionTimestamp"].is_null());
        let active: BTreeSet<String> = active.map(|metadata| text(&metadata["name"])).collect();
        let query = "fieldSelector=metadata.name%3Dkube-root-ca.crt&";
        let maps: Vec<Value> = self.list("/api/v1/configmaps", query).await?;
        let each = maps.iter().map(|map| {
            (
                text(&map["metadata"]["namespace"]),
                text(&map["data"]["ca.crt"]),
            )
        });
        Ok(each
            .filter(|(namespace, _)| active.contains(namespace))
            .collect())
    }

    /// Sets whose clients the aggregated API servers accept, directly and through an API server.
    pub async fn set_client_cas(
        &self,
        cluster: &str,
        front_proxies: Option<&str>,
    ) -> Result<(), ApiError> {
        let mut data = json!({"client-ca-file": cluster});
        if let Some(bundle) = front_proxies {
            data["requestheader-client-ca-file"] = bundle.into();
        }
        found(self.merge(AUTHENTICATION, &json!({"data": data})).await).map(drop)
    }
}
