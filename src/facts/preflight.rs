//! What a host is asked only before it is installed or changes its version.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use crate::k0s::config;

/// A name or an address, and a TCP port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    pub address: String,
    pub port: u16,
}

impl Destination {
    /// The server of a kubeconfig.
    pub fn of_url(url: &str) -> Option<Self> {
        Some(Self {
            address: config::host_of(url)?.to_owned(),
            port: url.rsplit_once(':')?.1.parse().ok()?,
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {}", self.port, self.address)
    }
}

/// What became of a connection from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Connected,
    Refused,
    /// No answer came from the other end, for this reason.
    Failed(String),
}

/// A socket that some program listens on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// Absent for every address.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub program: Option<String>,
}

/// One host's answer. A drop-in may hold a registry's password, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct PreflightFacts {
    /// Whether it has a k0s service, to which its ports and its data then belong.
    pub has_service: bool,
    pub has_cgroup_v1: bool,
    /// Its connections on port 179.
    pub bgp_sessions: usize,
    pub listeners: Vec<Listener>,
    /// The text of containerd's drop-ins, by path.
    pub drop_ins: BTreeMap<String, String>,
    /// Empty if the host has no program to try with.
    pub connections: BTreeMap<Destination, Reach>,
}

impl PreflightFacts {
    /// Whether no connection that it tried has failed.
    pub fn reaches_all(&self) -> bool {
        self.connections
            .values()
            .all(|reach| *reach == Reach::Connected)
    }
}
