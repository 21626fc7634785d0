//! The Leases by which the controller manager and the scheduler elect their leaders.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, encode};

/// A Lease at one moment.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenure {
    /// Empty while it is free.
    pub holder_identity: String,
    /// By the holder's clock.
    pub renew_time: String,
    acquire_time: String,
    lease_transitions: u64,
}

impl Tenure {
    /// How long its holder has had it, if another had it before.
    pub fn since_election(&self) -> Option<Duration> {
        let time = |text: &str| humantime::parse_rfc3339(text).ok();
        let held = time(&self.renew_time)?.duration_since(time(&self.acquire_time)?);
        (self.lease_transitions > 0).then(|| held.unwrap_or_default())
    }
}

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
