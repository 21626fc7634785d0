//! What a new file says so that its cluster outlives any one of its controllers.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::k0s::Version;

/// The release on which the lab has seen node-local load balancing work.
const PROVEN: &str = "v1.36.3+k0s.0";

/// The address at which clients reach the API.
#[derive(Clone)]
pub enum Front {
    /// Each worker balances its own calls, and a client names one controller.
    None,
    /// The controllers pass it among them, and the password keeps another cluster's apart.
    VirtualIp { address: IpNet, password: String },
    /// A load balancer of the operator's.
    External(String),
}

fn keepalived(address: IpNet, password: &str) -> Value {
    // Two clusters on one network need different IDs, as they have different addresses.
    let last_byte = match address.addr() {
        IpAddr::V4(ip) => ip.octets()[3],
        IpAddr::V6(ip) => ip.octets()[15],
    };
    let instance = json!({"virtualIPs": [address.to_string()], "authPass": password, "virtualRouterID": last_byte.max(1)});
    json!({"enabled": true, "type": "Keepalived", "keepalived": {"vrrpInstances": [instance]}})
}

/// The keys of `spec.k0s`; `None` if `version` cannot do without a load balancer of the operator's.
///
/// A virtual IP alone would not do. k0s balances only the API behind it, so konnectivity's agents would
/// reach one controller, and `kubectl logs` would fail through the others.
pub fn settings(front: &Front, version: Option<&Version>) -> Option<Value> {
    let mut network = json!({"nodeLocalLoadBalancing": {"enabled": true, "type": "Traefik"}});
    match front {
        Front::External(address) => {
            return Some(json!({"config": {"spec": {"api": {"externalAddress": address}}}}));
        }
        Front::VirtualIp { address, password } => {
            network["controlPlaneLoadBalancing"] = keepalived(*address, password)
        }
        Front::None => {}
    }
    let has_traefik = version.is_none_or(|version| version.line() >= (1, 36));
    let version = version.map_or(PROVEN.to_owned(), Version::to_string);
    has_traefik.then(|| json!({"version": version, "config": {"spec": {"network": network}}}))
}
