//! A proxy that k0s would use for the cluster's own traffic, as `NO_PROXY` does not exempt it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::{Cluster, Host};
use crate::k0s::{config as k0s_config, schema};

/// As Go reads them: the upper-case name first, and an empty value as none.
fn variable<'a>(host: &'a Host, name: &str) -> Option<(&'a str, &'a str)> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    let mut given = spellings
        .iter()
        .filter_map(|name| host.environment.get_key_value(name));
    let (name, value) = given.find(|(_, value)| !value.is_empty())?;
    Some((name, value))
}

fn network(text: &str) -> Option<IpNet> {
    let address = text.parse::<IpAddr>().map(IpNet::from);
    address.or_else(|_| text.parse()).ok()
}

fn exempts(entry: &str, destination: &str) -> bool {
    if let (Some(exempt), Some(destination)) = (network(entry), network(destination)) {
        return exempt.contains(&destination);
    }
    let (entry, name) = (entry.to_lowercase(), destination.to_lowercase());
    let domain = entry.trim_start_matches(['*', '.']);
    entry == "*" || entry == name || name.ends_with(&format!(".{domain}"))
}

/// The controllers, the pods and the services.
fn destinations(cluster: &Cluster) -> Vec<String> {
    let config = cluster.config();
    let mut controllers: BTreeSet<String> = BTreeSet::new();
    for host in cluster.controllers().filter(|host| !host.reset) {
        let own = host.private_address.as_deref().unwrap_or(host.address());
        controllers.extend(own.split(',').map(str::to_owned));
    }
    controllers.remove("127.0.0.1");
    let external = k0s_config::external_url(config).unwrap_or_default();
    controllers.extend(k0s_config::host_of(&external).map(str::to_owned));
    controllers.extend(
        k0s_config::virtual_ips(config)
            .into_iter()
            .map(str::to_owned),
    );
    let ranges = schema::ranges(config).into_iter();
    controllers
        .into_iter()
        .chain(ranges.map(|range| range.network.to_string()))
        .collect()
}

pub fn check(cluster: &Cluster, nodes: &[&YamlNode], found: &mut Diagnostics) {
    let destinations = destinations(cluster);
    for (host, node) in cluster
        .hosts
        .iter()
        .zip(nodes)
        .filter(|(host, _)| !host.reset)
    {
        let Some((proxy, _)) = variable(host, "HTTPS_PROXY").or(variable(host, "HTTP_PROXY"))
        else {
            continue;
        };
        let (name, exempted) = variable(host, "NO_PROXY").unwrap_or(("NO_PROXY", ""));
        let mut entries: Vec<&str> = exempted.split(',').map(str::trim).collect();
        entries.retain(|entry| !entry.is_empty());
        let mut missing: Vec<&str> = destinations.iter().map(String::as_str).collect();
        missing.retain(|destination| !entries.iter().any(|entry| exempts(entry, destination)));
        if missing.is_empty() {
            continue;
        }
        // The API server calls webhooks by these names.
        if !entries.contains(&".svc") {
            missing.push(".svc");
        }
        let variables = node.at("environment");
        found.warn(
            &variables.get(name).unwrap_or(variables.at(proxy)).place,
            format!(
                "k0s would reach the controllers, pods or services through the proxy; write `{name}: {}`",
                [entries, missing].concat().join(",")
            ),
        );
    }
}
