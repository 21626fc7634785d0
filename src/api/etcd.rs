//! Each controller's health, and etcd's membership and maintenance, through etcd's JSON gateway.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, Controller, JSON, PROBE_TIMEOUT, decode, found, get, with_body};
use crate::facts::{ControlPlane, ControllerHealth, Member};
use crate::host::HttpRequest;

/// A compaction or a defragmentation takes a few seconds for each gigabyte, on a good disk.
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// The range of the Secrets' keys.
const SECRETS: &str = "/registry/secrets/";
const AFTER_SECRETS: &str = "/registry/secrets0";
/// Each may have a megabyte.
const SECRETS_A_PAGE: usize = 50;

fn post(path: &str, body: Value) -> HttpRequest {
    with_body(Method::POST, path, JSON, &body)
}

/// The gateway writes a number as a string, and leaves a zero out.
fn number(value: &Value) -> u64 {
    let number = value.as_str().and_then(|text| text.parse().ok());
    number.unwrap_or_default()
}

struct MemberHealth {
    in_quorum: bool,
    /// Whether it has the alarm NOSPACE.
    is_full: bool,
}

impl Controller {
    async fn ask_etcd(&self, request: HttpRequest) -> Result<Value, ApiError> {
        self.ask_etcd_within(PROBE_TIMEOUT, request).await
    }

    async fn ask_etcd_within(
        &self,
        timeout: Duration,
        request: HttpRequest,
    ) -> Result<Value, ApiError> {
        let Some(endpoint) = &self.etcd else {
            return Err(ApiError::Unavailable(
                "this controller runs no etcd".to_owned(),
            ));
        };
        let request = HttpRequest { timeout, ..request };
        decode(&request.path, &self.ask(endpoint, &request).await?)
    }

    async fn is_in_quorum(&self, path: &str) -> Result<bool, ApiError> {
        Ok(self.ask_etcd(get(path)).await?["health"] == "true")
    }

    async fn etcd_health(&self) -> MemberHealth {
        match self.is_in_quorum("/health").await {
            Err(ApiError::EtcdFull) => {
                let otherwise = self.is_in_quorum("/health?exclude=NOSPACE").await;
                MemberHealth {
                    in_quorum: otherwise.unwrap_or(false),
                    is_full: true,
                }
            }
            answer => MemberHealth {
                in_quorum: answer.unwrap_or(false),
                is_full: false,
            },
        }
    }

    async fn examine(&self) -> (ControllerHealth, Option<Vec<Member>>) {
        let (mut ready, MemberHealth { in_quorum, is_full }, status, list) = tokio::join!(
            self.ready(),
            self.etcd_health(),
            self.etcd_status(),
            self.ask_etcd(post("/v3/cluster/member/list", json!({}))),
        );
        // An API server repeats its last verdict on etcd for a moment after the quorum has gone.
        if ready.is_ok() && status.is_ok() && !in_quorum {
            ready = self.ready().await;
        }
        let status = status.unwrap_or_default();
        let member = status["header"]["member_id"].as_str();
        let members = Vec::<Member>::deserialize(&list.unwrap_or_default()["members"]).ok();
        let health = ControllerHealth {
            api_ready: ready.is_ok(),
            api_trouble: ready
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default(),
            is_corrupt: status["errors"].to_string().contains("alarm:CORRUPT"),
            size: number(&status["dbSize"]),
            size_in_use: number(&status["dbSizeInUse"]),
            revision: number(&status["header"]["revision"]),
            peers: members.clone().unwrap_or_default(),
            in_quorum,
            is_full,
            leader: member.is_some() && status["leader"].as_str() == member,
            member: member.map(str::to_owned),
        };
        (health, members)
    }

    async fn etcd_status(&self) -> Result<Value, ApiError> {
        self.ask_etcd(post("/v3/maintenance/status", json!({})))
            .await
    }

    /// Drops all past revisions, and gives their space back. Returns the database's size before and after.
    pub async fn defragment(&self) -> Result<(u64, u64), ApiError> {
        let before = self.etcd_status().await?;
        // With `physical`, the answer waits until this member has deleted them, also if it is a refusal.
        let compaction = json!({"revision": before["header"]["revision"], "physical": true});
        match self
            .ask_etcd_within(LONG_TIMEOUT, post("/v3/kv/compaction", compaction))
            .await
        {
            Err(error) if error.to_string().contains("has been compacted") => {}
            answer => drop(answer?),
        }
        self.ask_etcd_within(LONG_TIMEOUT, post("/v3/maintenance/defragment", json!({})))
            .await?;
        Ok((
            number(&before["dbSize"]),
            number(&self.etcd_status().await?["dbSize"]),
        ))
    }

    /// Clears the alarm NOSPACE of every member.
    pub async fn clear_no_space(&self) -> Result<(), ApiError> {
        let path = "/v3/maintenance/alarm";
        let raised = self.ask_etcd(post(path, json!({"action": "GET"}))).await?;
        for alarm in raised["alarms"].as_array().into_iter().flatten() {
            let request =
                json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
            self.ask_etcd(post(path, request)).await?;
        }
        Ok(())
    }

    /// Writes a key outside Kubernetes' own, and deletes it.
    pub async fn try_write(&self) -> Result<(), ApiError> {
        let key = json!({"key": BASE64_STANDARD.encode("/muster/probe")});
        self.ask_etcd(post("/v3/kv/put", key.clone())).await?;
        self.ask_etcd(post("/v3/kv/deleterange", key))
            .await
            .map(drop)
    }

    /// The Secrets whose value in etcd does not begin with `prefix`, by namespace and name.
    pub async fn secrets_not_stored_as(&self, prefix: &str) -> Result<Vec<String>, ApiError> {
        let bytes = |value: &Value| {
            BASE64_STANDARD
                .decode(value.as_str().unwrap_or_default())
                .unwrap_or_default()
        };
        let (mut from, mut others) = (SECRETS.as_bytes().to_vec(), Vec::new());
        loop {
            let range = json!({
                "key": BASE64_STANDARD.encode(&from),
                "range_end": BASE64_STANDARD.encode(AFTER_SECRETS),
                "limit": SECRETS_A_PAGE,
            });
            let page = self
                .ask_etcd_within(LONG_TIMEOUT, post("/v3/kv/range", range))
                .await?;
            for pair in page["kvs"].as_array().into_iter().flatten() {
                from = bytes(&pair["key"]);
                if !bytes(&pair["value"]).starts_with(prefix.as_bytes()) {
                    others.push(String::from_utf8_lossy(&from).replacen(SECRETS, "", 1));
                }
                from.push(0);
            }
            if page["more"] != true {
                return Ok(others);
            }
        }
    }

    pub async fn move_member(&self, id: &str, url: &str) -> Result<(), ApiError> {
        let request = post(
            "/v3/cluster/member/update",
            json!({"ID": id, "peerURLs": [url]}),
        );
        self.ask_etcd(request).await.map(drop)
    }

    pub async fn remove_member(&self, id: &str) -> Result<(), ApiError> {
        let request = post("/v3/cluster/member/remove", json!({"ID": id}));
        found(self.ask_etcd(request).await).map(drop)
    }
}

impl Api {
    /// Asks every controller at once. Later requests go to the first that is ready.
    pub async fn control_plane(&self) -> ControlPlane {
        let controllers = self.routes().controllers.clone();
        let answers = join_all(controllers.values().map(Controller::examine)).await;
        // A member outside the quorum may have an old list.
        let with_list = answers.iter().filter(|(_, list)| list.is_some());
        let best = with_list.max_by_key(|(health, _)| (health.leader, health.in_quorum));
        let plane = ControlPlane {
            members: best.and_then(|(_, list)| list.clone()),
            health: controllers
                .into_keys()
                .zip(answers.into_iter().map(|(health, _)| health))
                .collect(),
        };
        if let Some(ready) = plane.health.keys().find(|host| plane.is_ready(**host)) {
            self.routes().preferred = Some(*ready);
        }
        plane
    }
}
