//! Each controller's health, and etcd's membership, through etcd's JSON gateway.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, ApiError, Controller, JSON, PROBE_TIMEOUT, decode, request};
use crate::host::Request;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty until the member has first started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
}

impl Member {
    pub fn address(&self) -> &str {
        let authority = self
            .peer_urls
            .first()
            .and_then(|url| url.rsplit("://").next())
            .unwrap_or_default();
        authority
            .rsplit_once(':')
            .map_or(authority, |(address, _)| address)
            .trim_matches(['[', ']'])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub api_ready: bool,
    /// Its etcd member, if that answers.
    pub member: Option<String>,
    /// Whether that member can serve a read that needs the quorum.
    pub in_quorum: bool,
    pub leader: bool,
}

/// The controllers at one moment. One that could not be reached has no entry.
#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    pub health: BTreeMap<usize, Health>,
    /// Absent if no member answers, or the storage is not the embedded etcd.
    pub members: Option<Vec<Member>>,
}

impl Controller {
    async fn ask_etcd(&self, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let endpoint = self
            .etcd
            .as_ref()
            .ok_or_else(|| ApiError::Unavailable("this controller runs no etcd".to_owned()))?;
        let request = request(
            if body.is_some() { "POST" } else { "GET" },
            path,
            body.map(|body| (JSON, body)),
        );
        decode(
            path,
            &self
                .ask(
                    endpoint,
                    &Request {
                        timeout: PROBE_TIMEOUT,
                        ..request
                    },
                )
                .await?,
        )
    }

    async fn examine(&self) -> (Health, Option<Vec<Member>>) {
        let empty = json!({});
        let (ready, health, status, list) = tokio::join!(
            self.ready(),
            self.ask_etcd("/health", None),
            self.ask_etcd("/v3/maintenance/status", Some(&empty)),
            self.ask_etcd("/v3/cluster/member/list", Some(&empty)),
        );
        let status = status.unwrap_or_default();
        let member = status["header"]["member_id"].as_str().map(str::to_owned);
        let health = Health {
            api_ready: ready.is_ok(),
            in_quorum: health.is_ok_and(|health| health["health"] == "true"),
            leader: member.is_some() && status["leader"].as_str() == member.as_deref(),
            member,
        };
        (
            health,
            list.ok()
                .and_then(|list| Vec::deserialize(&list["members"]).ok()),
        )
    }

    pub async fn remove_member(&self, id: &str) -> Result<(), ApiError> {
        super::found(
            self.ask_etcd("/v3/cluster/member/remove", Some(&json!({"ID": id})))
                .await,
        )
        .map(drop)
    }
}

impl Api {
    pub async fn control_plane(&self) -> ControlPlane {
        let controllers = self.controllers();
        let answers = join_all(controllers.values().map(Controller::examine)).await;
        // A member outside the quorum may have an old list.
        let lists = answers
            .iter()
            .filter_map(|(health, list)| Some(((health.leader, health.in_quorum), list.clone()?)));
        let members = lists
            .max_by_key(|(standing, _)| *standing)
            .map(|(_, list)| list);
        let health: BTreeMap<usize, Health> = controllers
            .into_keys()
            .zip(answers.into_iter().map(|(health, _)| health))
            .collect();
        health
            .iter()
            .filter(|(_, health)| health.api_ready)
            .take(1)
            .for_each(|(&host, _)| self.prefer(host));
        ControlPlane { health, members }
    }
}
