//! The TCP ports that k0s and its components listen on.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::Value;

use super::config::{self, Storage};
use super::{Flags, Role};

const KONNECTIVITY_ADDRESS: &str = "/spec/konnectivity/externalAddress";
const ETCD_CLIENTS: u16 = 2379;
pub const ETCD_PEERS: u16 = 2380;

/// What listens on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Api,
    /// k0s's own API, through which controllers join.
    Join,
    Konnectivity,
    EtcdClients,
    EtcdPeers,
    Kubelet,
}

impl Server {
    pub fn name(self) -> &'static str {
        match self {
            Self::Api => "the Kubernetes API",
            Self::Join => "k0s's join API",
            Self::Konnectivity => "konnectivity",
            Self::EtcdClients | Self::EtcdPeers => "etcd",
            Self::Kubelet => "the kubelet",
        }
    }
}

/// One listening socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub server: Server,
    pub number: u16,
    /// Absent for every address.
    pub address: Option<IpAddr>,
}

/// `host`, `host:port` or `[host]:port`.
fn split_port(address: &str) -> (&str, Option<u16>) {
    match address.rsplit_once(':') {
        Some((host, port)) if config::has_port(address) => {
            (host.trim_matches(['[', ']']), port.parse().ok())
        }
        _ => (address, None),
    }
}

impl Port {
    /// The addresses and ports that k0s.yaml tells other hosts for it, in the order that k0s prefers them.
    pub fn named_addresses<'a>(&self, config: &'a Value) -> Vec<(&'a str, u16)> {
        let pointers: &[&str] = match self.server {
            Server::EtcdPeers => &[config::PEER_ADDRESS],
            Server::Konnectivity => &[
                KONNECTIVITY_ADDRESS,
                config::EXTERNAL_ADDRESS,
                config::API_ADDRESS,
            ],
            _ => &[config::EXTERNAL_ADDRESS, config::API_ADDRESS],
        };
        let mut named = Vec::new();
        for pointer in pointers {
            let Some((host, port)) = config::text(config, pointer).map(split_port) else {
                continue;
            };
            // The port in `api.externalAddress` is the API's alone.
            let is_own = self.server == Server::Api || *pointer == KONNECTIVITY_ADDRESS;
            match port {
                Some(port) if is_own => named.push((host, port)),
                _ => named.push((host, self.number)),
            }
        }
        named
    }
}

fn address(config: &Value, pointer: &str) -> Option<IpAddr> {
    config::text(config, pointer)?.parse().ok()
}

/// None where `extraArgs` moves them.
fn of_etcd(config: &Value) -> Vec<Port> {
    let arguments = &config["spec"]["storage"]["etcd"]["extraArgs"];
    let mut ports = Vec::new();
    if arguments["listen-client-urls"].is_null() {
        ports.push(Port {
            server: Server::EtcdClients,
            number: ETCD_CLIENTS,
            address: Some(Ipv4Addr::LOCALHOST.into()),
        });
    }
    if arguments["listen-peer-urls"].is_null() {
        ports.push(Port {
            server: Server::EtcdPeers,
            number: ETCD_PEERS,
            address: address(config, config::PEER_ADDRESS),
        });
    }
    ports
}

/// The ports of a controller with this k0s.yaml.
pub fn of_controller(role: Role, flags: &Flags, config: &Value) -> Vec<Port> {
    let spec = &config["spec"];
    let mut bound = None;
    if spec["api"]["onlyBindToAddress"] == true {
        bound = address(config, config::API_ADDRESS);
    }
    let mut ports = vec![Port {
        server: Server::Api,
        number: config::api_port(config),
        address: bound,
    }];
    if role != Role::Single && !flags.disables("control-api") {
        ports.push(Port {
            server: Server::Join,
            number: config::port(&spec["api"]["k0sApiPort"]).unwrap_or(9443),
            address: bound,
        });
    }
    if role != Role::Single && !flags.disables("konnectivity-server") {
        ports.push(Port {
            server: Server::Konnectivity,
            number: config::port(&spec["konnectivity"]["agentPort"]).unwrap_or(8132),
            address: None,
        });
    }
    if Storage::of(config, role) == Storage::Etcd {
        ports.extend(of_etcd(config));
    }
    ports
}

/// The port of a kubelet with this worker profile.
pub fn of_kubelet(flags: &Flags, profile: &Value) -> Port {
    let port = flags
        .kubelet_arg("--port")
        .and_then(|port| port.parse().ok());
    let bound = flags
        .kubelet_arg("--address")
        .or(profile["address"].as_str());
    Port {
        server: Server::Kubelet,
        number: port.or(config::port(&profile["port"])).unwrap_or(10250),
        address: bound.and_then(|address| address.parse().ok()),
    }
}
