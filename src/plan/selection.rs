//! What the hosts are called, and which of them a run works on.

use std::collections::{BTreeMap, BTreeSet};

use super::membership::node_of;
use crate::config::select::{NoMatch, Selector, Traits};
use crate::config::{Cluster, Host, HostId, HostName};
use crate::facts::Observed;
use crate::k8s::marks::Registration;

/// The name of a host's Node, or else its host name.
fn own_name(host: &Host, observed: &Observed) -> Option<String> {
    let hostname = observed.facts(host.id).map(|facts| facts.hostname.clone());
    node_of(host, observed)
        .map(|name| name.to_string())
        .or(hostname)
}

/// Each host's address, with its own name where that is known.
pub fn names(cluster: &Cluster, observed: &Observed) -> BTreeMap<HostId, HostName> {
    let mut names = BTreeMap::new();
    for host in &cluster.hosts {
        let own = own_name(host, observed).unwrap_or_default();
        names.insert(host.id, host.name.called(&own));
    }
    names
}

/// A host has the labels that the file gives it too, so that the run which adds one can pick by it.
fn traits(host: &Host, observed: Option<&Observed>) -> Traits {
    let mut traits = Traits {
        names: Vec::new(),
        labels: Vec::from_iter(Registration::of(&host.flags, host.role).labels),
    };
    let Some(observed) = observed else {
        return traits;
    };
    let hostname = observed.facts(host.id).map(|facts| facts.hostname.clone());
    traits.names.extend(hostname);
    if let Some(name) = node_of(host, observed) {
        if let Some(node) = observed.node(&name).value() {
            traits.labels.extend(node.metadata.labels.clone());
        }
        traits.names.push(name.to_string());
    }
    traits
}

/// The hosts that `selector` picks. Without `observed`, it goes by the file alone.
pub fn select(
    selector: &Selector,
    cluster: &Cluster,
    observed: Option<&Observed>,
) -> Result<BTreeSet<HostId>, NoMatch> {
    if selector.is_settled_by(&cluster.hosts) {
        return selector.pick(&cluster.hosts, &BTreeMap::new());
    }
    if selector.has_labels()
        && let Some(cause) = observed.and_then(|observed| observed.nodes.cause())
    {
        return Err(NoMatch::LabelsUnknown(cause.to_string()));
    }
    let each = cluster.hosts.iter();
    let traits = each.map(|host| (host.id, traits(host, observed))).collect();
    selector.pick(&cluster.hosts, &traits)
}
