//! What a change to each key of k0s.yaml takes before it is in effect, or that nothing would do.

use std::collections::BTreeMap;

use serde_json::Value;

use super::config;

/// What an edit of one key takes. Each includes a restart of the controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Controllers,
    /// It is in the worker profile, which a worker reads only when it starts.
    Workers,
    /// It is in the kubelets' kubeconfigs.
    Repoints,
    /// It cannot change on a live cluster. The value is what k0s takes where the key is absent.
    Fixed(&'static str),
    /// It cannot change its value on a live cluster, but may be added or taken out.
    FixedWhileSet,
    /// It cannot change on a live cluster. Its default depends on the host, so it is compared there.
    FixedOnHost,
}

use Effect::{Controllers, Fixed, FixedOnHost, FixedWhileSet, Repoints, Workers};

const CA_LIFE: &str = "87600h";

/// By path below `spec`. A row stands for all that is beneath its key.
pub const TABLE: &[(&str, Effect)] = &[
    ("api.address", Repoints),
    ("api.ca.certificatesExpireAfter", Controllers),
    ("api.ca.expiresAfter", Fixed(CA_LIFE)),
    ("api.externalAddress", Repoints),
    ("api.extraArgs", Controllers),
    ("api.k0sApiPort", Controllers),
    ("api.onlyBindToAddress", Repoints),
    ("api.port", Fixed("6443")),
    ("api.rawArgs", Controllers),
    ("api.sans", Controllers),
    ("api.tunneledNetworkingMode", Controllers),
    ("controllerManager.extraArgs", Controllers),
    ("controllerManager.rawArgs", Controllers),
    ("extensions.helm", Controllers),
    ("extensions.storage", Controllers),
    ("featureGates", Workers),
    ("images.calico", Controllers),
    ("images.coredns", Controllers),
    ("images.default_pull_policy", Workers),
    ("images.konnectivity", Controllers),
    ("images.kubeproxy", Controllers),
    ("images.kuberouter", Controllers),
    ("images.metricsserver", Controllers),
    ("images.pause", Workers),
    ("images.pushgateway", Controllers),
    ("images.repository", Workers),
    ("images.windows", Controllers),
    ("installConfig.users", Controllers),
    ("konnectivity.adminPort", Controllers),
    ("konnectivity.agentPort", Workers),
    ("konnectivity.externalAddress", Controllers),
    ("metricsServer.patches", Controllers),
    ("network.calico", Controllers),
    ("network.clusterDomain", Workers),
    ("network.controlPlaneLoadBalancing", Controllers),
    ("network.coreDNS", Controllers),
    ("network.dualStack.IPv6podCIDR", FixedWhileSet),
    ("network.dualStack.IPv6serviceCIDR", FixedWhileSet),
    ("network.dualStack.enabled", Workers),
    ("network.kubeProxy", Controllers),
    ("network.kuberouter", Controllers),
    ("network.nodeLocalLoadBalancing", Workers),
    ("network.podCIDR", Fixed("10.244.0.0/16")),
    ("network.primaryAddressFamily", Fixed("IPv4")),
    ("network.provider", Fixed("kuberouter")),
    ("network.serviceCIDR", Fixed("10.96.0.0/12")),
    ("scheduler.extraArgs", Controllers),
    ("scheduler.rawArgs", Controllers),
    ("storage.etcd.ca.certificatesExpireAfter", Controllers),
    ("storage.etcd.ca.expiresAfter", Fixed(CA_LIFE)),
    ("storage.etcd.externalCluster.caFile", Controllers),
    ("storage.etcd.externalCluster.clientCertFile", Controllers),
    ("storage.etcd.externalCluster.clientKeyFile", Controllers),
    ("storage.etcd.externalCluster.endpoints", Controllers),
    ("storage.etcd.externalCluster.etcdPrefix", FixedWhileSet),
    ("storage.etcd.extraArgs", Controllers),
    ("storage.etcd.peerAddress", Controllers),
    ("storage.etcd.rawArgs", Controllers),
    ("storage.kine.dataSource", FixedOnHost),
    ("storage.kine.extraArgs", Controllers),
    ("storage.kine.rawArgs", Controllers),
    ("storage.type", FixedOnHost),
    ("telemetry.enabled", Controllers),
    ("workerProfiles", Workers),
];

/// The keys in which controllers may differ. A dynamic configuration gives all of them the last two.
pub fn of_one_controller(is_dynamic: bool) -> impl Iterator<Item = &'static str> + Clone {
    const KEYS: [&str; 14] = [
        "spec.api.address",
        "spec.api.extraArgs",
        "spec.api.onlyBindToAddress",
        "spec.api.rawArgs",
        "spec.api.sans",
        "spec.installConfig",
        "spec.network.controlPlaneLoadBalancing.keepalived",
        "spec.storage.etcd.extraArgs",
        "spec.storage.etcd.peerAddress",
        "spec.storage.etcd.rawArgs",
        "spec.storage.kine.extraArgs",
        "spec.storage.kine.rawArgs",
        "spec.controllerManager",
        "spec.scheduler",
    ];
    KEYS.into_iter()
        .take(KEYS.len() - if is_dynamic { 2 } else { 0 })
}

/// Whether `path` is `key`, or beneath it.
pub fn is_under(path: &str, key: &str) -> bool {
    path.strip_prefix(key)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The effect of the setting at a path such as `spec.api.port`; `None` for an unknown key.
pub fn of(path: &str) -> Option<Effect> {
    let path = path.strip_prefix("spec.")?;
    let row = TABLE.iter().find(|(key, _)| is_under(path, key));
    row.map(|(_, effect)| *effect)
}

/// The feature gates that the kubelet gets, in a form in which their order does not count.
fn kubelet_gates(config: &Value) -> BTreeMap<String, String> {
    let mut gates = BTreeMap::new();
    for gate in config::items(config, "/spec/featureGates") {
        let components = config::strings(gate, "/components");
        if components.is_empty() || components.contains(&"kubelet") {
            let name = gate["name"].as_str().unwrap_or_default();
            let is_enabled = gate["enabled"] == true;
            gates.insert(format!("spec.featureGates.{name}"), is_enabled.to_string());
        }
    }
    gates
}

/// The settings that reach every worker, whichever profile it has. An unknown key may, so it counts.
pub fn worker_settings(config: &Value, dynamic: bool) -> BTreeMap<String, String> {
    let config = &super::schema::normalised(config);
    let mut all = config::settings(config);
    all.retain(|path, _| {
        matches!(of(path), Some(Workers) | None)
            && !is_under(path, "spec.workerProfiles")
            && !is_under(path, "spec.featureGates")
    });
    all.extend(kubelet_gates(config));
    if dynamic {
        all.retain(|path, _| super::dynamic_config::stays_in_the_file(path));
    }
    all
}

/// A change to a key that cannot change.
#[derive(Debug, PartialEq, Eq)]
pub struct FixedChange {
    pub path: String,
    pub from: String,
    pub to: String,
}

/// What must stay the same of one key's value; `None` if nothing.
fn fixed_value<'a>(
    settings: &'a BTreeMap<String, String>,
    key: &str,
    effect: Effect,
) -> Option<&'a str> {
    let given = settings.get(&format!("spec.{key}")).map(String::as_str);
    let given = given.filter(|value| !matches!(*value, "" | "0" | "0s"));
    match effect {
        Fixed(default) => Some(given.unwrap_or(default)),
        FixedWhileSet => given,
        Controllers | Workers | Repoints | FixedOnHost => None,
    }
}

fn is_same(a: &str, b: &str) -> bool {
    match (humantime::parse_duration(a), humantime::parse_duration(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => a == b,
    }
}

/// The keys that differ between two configurations, and may not.
pub fn fixed_changes(old: &Value, new: &Value) -> Vec<FixedChange> {
    let (old, new) = (config::settings(old), config::settings(new));
    let mut changes = Vec::new();
    for &(key, effect) in TABLE {
        if let Some(from) = fixed_value(&old, key, effect)
            && let Some(to) = fixed_value(&new, key, effect)
            && !is_same(from, to)
        {
            changes.push(FixedChange {
                path: format!("spec.{key}"),
                from: from.to_owned(),
                to: to.to_owned(),
            });
        }
    }
    changes
}
