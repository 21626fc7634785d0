//! What a host needs before k0s starts on it. The plan asks, and a step asks again after the hooks.

use crate::config::{HostId, PreflightCheck};
use crate::facts::{Destination, HostFacts, InstallPaths, Listener, PreflightFacts, Reach};
use crate::k0s::ports::{Port, Server};

/// A connection that one host will have to make.
#[derive(Clone)]
pub struct Route {
    pub from: HostId,
    pub to: Destination,
    pub server: Server,
    /// Whether it is served already. Until then, a refusal shows that the way is open.
    pub is_served: bool,
}

/// One thing that a hook may bring about.
#[derive(Clone)]
pub enum Requirement {
    /// Nothing listens there.
    Port(Port),
    Route(Route),
    /// Free space under the data directory.
    Room {
        paths: InstallPaths,
        mebibytes: u64,
    },
}

impl Requirement {
    pub fn check(&self) -> PreflightCheck {
        match self {
            Self::Port(_) => PreflightCheck::Ports,
            Self::Route(_) => PreflightCheck::Network,
            Self::Room { .. } => PreflightCheck::Disk,
        }
    }
}

impl Route {
    /// In words that follow the name of the host that has tried it.
    pub fn problem(&self, facts: &PreflightFacts) -> Option<String> {
        let cause = match facts.connections.get(&self.to)? {
            Reach::Failed(cause) => cause,
            Reach::Refused if self.is_served => "connection refused",
            Reach::Refused | Reach::Connected => return None,
        };
        Some(format!(
            "cannot reach {} at {}: {cause}",
            self.server.name(),
            self.to
        ))
    }
}

fn is_in_the_way(listener: &Listener, port: &Port) -> bool {
    let overlaps = match (listener.address, port.address) {
        (Some(theirs), Some(ours)) => theirs == ours || ours.is_unspecified(),
        _ => true,
    };
    listener.port == port.number && overlaps
}

pub fn taken_port(port: &Port, facts: &PreflightFacts) -> Option<String> {
    let listener = facts
        .listeners
        .iter()
        .find(|listener| is_in_the_way(listener, port))?;
    Some(format!(
        "{} needs port {}, and {} listens on it",
        port.server.name(),
        port.number,
        listener.program.as_deref().unwrap_or("another program")
    ))
}

pub fn lack_of_room(facts: &HostFacts, data_dir: &str, needed: u64) -> Option<String> {
    let free = facts.space_at(data_dir)?.free >> 20;
    (free < needed).then(|| {
        format!("the disk under {data_dir} has {free} MiB free, and k0s needs {needed} MiB")
    })
}
