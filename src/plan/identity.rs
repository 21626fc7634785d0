//! Which cluster each host belongs to. A cluster is known by its CA.

use super::{Code, Finding, Findings, Inputs};
use crate::config::Host;
use crate::facts::authority::ClusterId;
use crate::facts::{HostFacts, Observed};
use crate::k0s::config as k0s_config;

/// The CA that most controllers have, or of several the first.
pub fn cluster_id(observed: &Observed) -> Option<ClusterId> {
    let ids: Vec<ClusterId> = observed
        .joined_controllers()
        .filter_map(|(_, facts)| facts.cluster_id())
        .collect();
    ids.iter()
        .rev()
        .max_by_key(|id| ids.iter().filter(|other| id.is_same(other)).count())
        .cloned()
}

/// Whether a host is known to belong to another cluster than `ours`. A worker that has missed a
/// rotation joins again, but a controller that has missed one can only be removed.
pub fn is_foreign(ours: &ClusterId, host: &Host, facts: &HostFacts) -> bool {
    facts.cluster_id().is_some_and(|own| {
        if host.role.is_controller() && !host.reset {
            !ours.is_same(&own)
        } else {
            !ours.is_or_was(&own)
        }
    })
}

pub fn other_cluster(host: &Host) -> Finding {
    let problem = "it belongs to another cluster: its CA is not the controllers'";
    Code::OtherCluster.about(host, problem)
}

/// Whether a worker's kubelet calls the API at an address that the file gives its controllers.
fn calls_listed_controller(facts: &HostFacts, inputs: Inputs) -> bool {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let Some(address) = facts.api_server().and_then(k0s_config::host_of) else {
        return false;
    };
    let config = cluster.config();
    let external = k0s_config::external_url(config);
    external.as_deref().and_then(k0s_config::host_of) == Some(address)
        || k0s_config::virtual_ips(config).contains(address)
        || cluster.controllers().any(|host| {
            host.is_at(address)
                || observed
                    .facts(host.id)
                    .is_some_and(|facts| facts.has_address(address))
        })
}

/// Refuses a reset or a rebuild of the hosts that are in a cluster other than the controllers'.
pub fn check_before_reset(inputs: Inputs, findings: &mut Findings) {
    let ours = cluster_id(inputs.observed);
    for (id, facts) in inputs.observed.reached() {
        let (host, Some(own)) = (&inputs.cluster[id], facts.cluster_id()) else {
            continue;
        };
        match &ours {
            Some(ours) if !ours.is_or_was(&own) => findings.add(other_cluster(host)),
            None if !facts.is_controller() && !calls_listed_controller(facts, inputs) => findings.add(Code::WipeUnknownCluster.about(
                host,
                "it has joined a cluster whose controllers the file does not list, and which may be in use",
            )),
            _ => {}
        }
    }
}
