//! Client certificates, through a CertificateSigningRequest. The CA's key is never read.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, ApiError};

const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// How far a request has got.
pub enum Signing {
    Pending,
    /// In PEM.
    Issued(String),
    Refused(String),
}

impl Api {
    /// Makes the request, whose text is in PEM, and approves it.
    pub async fn request_certificate(
        &self,
        name: &str,
        request: &str,
        lifetime: Duration,
    ) -> Result<(), ApiError> {
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": {"name": name},
            "spec": {
                "request": BASE64_STANDARD.encode(request),
                "signerName": "kubernetes.io/kube-apiserver-client",
                "expirationSeconds": lifetime.as_secs(),
                "usages": ["digital signature", "client auth"],
            },
        });
        self.create(PATH, &object).await?;
        let approved = json!({"type": "Approved", "status": "True", "reason": "MusterIssue"});
        let patch = json!({"status": {"conditions": [approved]}});
        self.merge(&format!("{PATH}/{name}/approval"), &patch)
            .await
            .map(drop)
    }

    pub async fn signing(&self, name: &str) -> Result<Signing, ApiError> {
        let Some(object) = self.get::<Value>(&format!("{PATH}/{name}")).await? else {
            return Ok(Signing::Refused("the request has been deleted".to_owned()));
        };
        let status = &object["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        if let Some(refusal) = conditions.find(|condition| condition["type"] != "Approved") {
            return Ok(Signing::Refused(refusal["message"].to_string()));
        }
        let encoded = status["certificate"].as_str();
        Ok(
            match encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
                Some(pem) => Signing::Issued(String::from_utf8_lossy(&pem).into_owned()),
                None => Signing::Pending,
            },
        )
    }

    pub async fn delete_signing_request(&self, name: &str) -> Result<(), ApiError> {
        self.delete(&format!("{PATH}/{name}"), None).await
    }
}
