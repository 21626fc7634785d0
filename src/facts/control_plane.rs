//! Each controller's health, and etcd's membership.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::HostId;
use crate::k0s::config::host_of;
use crate::k0s::ports::ETCD_PEERS;

/// A member of the embedded etcd.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: String,
    /// Empty until the member has first started. On etcd 3.6, a peer that joined later may not know it either.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
}

impl Member {
    pub fn address(&self) -> &str {
        let url = self.peer_urls.first().map_or("", String::as_str);
        host_of(url).unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        let port = self
            .peer_urls
            .first()
            .and_then(|url| url.rsplit(':').next()?.parse().ok());
        port.unwrap_or(ETCD_PEERS)
    }
}

/// What one controller's API server and etcd member say of themselves.
#[derive(Clone, Debug, Default)]
pub struct ControllerHealth {
    pub api_ready: bool,
    /// Why it is not.
    pub api_trouble: String,
    /// Its etcd member, if that answers.
    pub member: Option<String>,
    /// Whether that member can serve a read that needs the quorum.
    pub in_quorum: bool,
    pub leader: bool,
    /// Whether etcd has the alarm NOSPACE, and so takes no write.
    pub is_full: bool,
    /// Whether etcd has the alarm CORRUPT.
    pub is_corrupt: bool,
    /// The bytes of that member's database file, which etcd's quota limits.
    pub size: u64,
    /// Those of them that a defragmentation would keep, were nothing compacted first.
    pub size_in_use: u64,
    /// That member's revision; zero if it has not said.
    pub revision: u64,
    /// The members that this one knows of; empty if it has not said.
    pub peers: Vec<Member>,
}

impl ControllerHealth {
    /// Whether this member has `other` in its list.
    pub fn lists(&self, other: &Self) -> bool {
        let mut peers = self.peers.iter();
        peers.any(|peer| other.member.as_ref() == Some(&peer.id))
    }
}

/// The controllers at one moment. One that could not be reached has no entry.
#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    pub health: BTreeMap<HostId, ControllerHealth>,
    /// Absent if no member answers, or the storage is not the embedded etcd.
    pub members: Option<Vec<Member>>,
}

impl ControlPlane {
    pub fn is_ready(&self, host: HostId) -> bool {
        self.health
            .get(&host)
            .is_some_and(|health| health.api_ready)
    }

    /// The first of `controllers` that is ready.
    pub fn first_ready<'a, T>(&self, controllers: &'a [(HostId, T)]) -> Option<&'a (HostId, T)> {
        controllers.iter().find(|(id, _)| self.is_ready(*id))
    }

    pub fn has_ready_api(&self) -> bool {
        self.health.values().any(|health| health.api_ready)
    }

    /// Whether any member can serve a read that needs the quorum.
    pub fn has_quorum(&self) -> bool {
        self.health.values().any(|health| health.in_quorum)
    }

    pub fn is_full(&self) -> bool {
        self.health.values().any(|health| health.is_full)
    }

    pub fn is_leader(&self, host: HostId) -> bool {
        self.health.get(&host).is_some_and(|health| health.leader)
    }

    /// The controllers that have a quorum, by the etcd cluster in which they have it. Only the lists of
    /// members tell two apart: a restore keeps the CA, and one by k0s itself may keep the cluster's ID.
    pub fn sides(&self) -> Vec<Vec<HostId>> {
        let mut sides: Vec<Vec<HostId>> = Vec::new();
        for (id, own) in &self.health {
            if !own.in_quorum || !own.lists(own) {
                continue;
            }
            let is_own = |side: &&mut Vec<HostId>| {
                let other = &self.health[&side[0]];
                own.lists(other) && other.lists(own)
            };
            match sides.iter_mut().find(is_own) {
                Some(side) => side.push(*id),
                None => sides.push(vec![*id]),
            }
        }
        sides
    }

    pub fn member_of(&self, host: HostId) -> Option<&Member> {
        let id = self.health.get(&host)?.member.as_ref()?;
        self.members
            .iter()
            .flatten()
            .find(|member| member.id == *id)
    }
}
