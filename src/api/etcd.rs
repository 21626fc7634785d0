//! Each controller's health, and etcd's membership, through etcd's JSON gateway.

use futures::future::join_all;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, Controller, JSON, PROBE_TIMEOUT, decode, found, get, with_body};
use crate::facts::{ControlPlane, ControllerHealth, Member};
use crate::host::HttpRequest;

fn post(path: &str, body: Value) -> HttpRequest {
    with_body(Method::POST, path, JSON, &body)
}

struct MemberHealth {
    in_quorum: bool,
    /// Whether it has the alarm NOSPACE.
    is_full: bool,
}

impl Controller {
    async fn ask_etcd(&self, request: HttpRequest) -> Result<Value, ApiError> {
        let Some(endpoint) = &self.etcd else {
            return Err(ApiError::Unavailable(
                "this controller runs no etcd".to_owned(),
            ));
        };
        let request = HttpRequest {
            timeout: PROBE_TIMEOUT,
            ..request
        };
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
        let (ready, MemberHealth { in_quorum, is_full }, status, list) = tokio::join!(
            self.ready(),
            self.etcd_health(),
            self.ask_etcd(post("/v3/maintenance/status", json!({}))),
            self.ask_etcd(post("/v3/cluster/member/list", json!({}))),
        );
        let status = status.unwrap_or_default();
        let member = status["header"]["member_id"].as_str();
        let members = Vec::<Member>::deserialize(&list.unwrap_or_default()["members"]).ok();
        let peers = members.iter().flatten().map(|peer| peer.id.clone());
        let size = status["dbSize"].as_str().and_then(|size| size.parse().ok());
        let health = ControllerHealth {
            api_ready: ready.is_ok(),
            api_trouble: ready
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default(),
            is_corrupt: status["errors"].to_string().contains("alarm:CORRUPT"),
            size: size.unwrap_or_default(),
            peers: peers.collect(),
            in_quorum,
            is_full,
            leader: member.is_some() && status["leader"].as_str() == member,
            member: member.map(str::to_owned),
        };
        (health, members)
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
