//! Which address each host has in the cluster. An address in use stays, unless the file names
//! another or the host has lost it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;

use super::notes::Notes;
use super::stamp::{self, Stamp};
use crate::config::{Cluster, Host, HostId};
use crate::facts::{Address, HostFacts, Observed};
use crate::k0s::config as k0s_config;

/// Interfaces that Kubernetes, its network plugins and container runtimes make.
const NOT_OURS: [&str; 16] = [
    "kube-",
    "cni",
    "cali",
    "flannel",
    "tunl",
    "vxlan",
    "cilium",
    "lxc",
    "docker",
    "podman",
    "br-",
    "veth",
    "virbr",
    "dummyvip",
    "nodelocaldns",
    "wireguard.cali",
];

#[derive(Default)]
struct Own {
    /// One address, or one of each family with a comma between.
    private: Option<String>,
    /// The one that k0s would pick.
    first: Option<String>,
    /// Whether the file says which.
    stated: bool,
    /// Whether k0s, left alone, would pick an address that other hosts have too.
    default_is_shared: bool,
    /// Where a controller's etcd member is going to listen, if that is not where it does.
    moves_to: Option<String>,
}

impl Own {
    fn primary(&self) -> Option<&str> {
        self.private.as_deref()?.split(',').next()
    }

    fn new_peer_address(&self, host: &Host, facts: &HostFacts) -> Option<String> {
        if host.uploads(&facts.paths.config) {
            return None;
        }
        let in_use = facts.peer_address()?;
        let is_asked_for = |address: &&str| {
            key_for_other_address(host, facts, &in_use).is_some()
                && !has_done_without(facts, address)
        };
        let address = match k0s_config::text(&host.k0s_config, k0s_config::PEER_ADDRESS) {
            Some(stated) => stated,
            None if facts.has_lost(&in_use) => self.primary().or(self.first.as_deref())?,
            None => self.primary().filter(is_asked_for)?,
        };
        (address != in_use).then(|| address.to_owned())
    }
}

/// The addresses of all the hosts, which depend on each other.
#[derive(Default)]
pub struct Addresses {
    hosts: BTreeMap<HostId, Own>,
    /// The controllers' addresses, for each one's certificate.
    pub sans: Vec<String>,
    /// Every address of every controller, also of one that is leaving.
    pub known: BTreeSet<String>,
    /// Whether every controller has told its addresses.
    are_complete: bool,
    /// Whether a controller is away for maintenance, and cannot tell its private address.
    pub has_absent: bool,
    leaving: BTreeSet<String>,
    /// The addresses that controllers move away from.
    pub former: BTreeSet<String>,
    /// Whatever else may lead to an API server.
    others: BTreeSet<String>,
    /// Where a worker goes when its controller leaves.
    fallback_server: Option<String>,
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

impl Address {
    /// Neither a virtual IP nor one for containers.
    fn is_the_machines(&self, virtual_ips: &BTreeSet<&str>) -> bool {
        let is_for_containers = NOT_OURS
            .iter()
            .any(|prefix| self.interface.starts_with(prefix));
        !is_for_containers && !virtual_ips.contains(self.ip.to_string().as_str())
    }
}

/// The address that k0s takes for its own where k0s.yaml names none.
pub fn first_address(facts: &HostFacts, virtual_ips: &BTreeSet<&str>) -> Option<IpAddr> {
    let own = facts
        .addresses
        .iter()
        .filter(|address| address.is_the_machines(virtual_ips));
    own.map(|address| address.ip).min_by_key(IpAddr::is_ipv6)
}

/// The key of the host's entry that asks for another address than `in_use`, if one does.
pub fn key_for_other_address(host: &Host, facts: &HostFacts, in_use: &str) -> Option<&'static str> {
    if let Some(pair) = &host.private_address {
        return pair
            .split(',')
            .all(|own| own != in_use)
            .then_some("privateAddress");
    }
    let name = host.private_interface.as_ref()?;
    let mut addresses = facts.addresses.iter();
    let has_it = addresses.any(|own| own.interface == *name && own.ip.to_string() == in_use);
    (!has_it).then_some("privateInterface")
}

/// Whether k0s has picked the peer's address although the file already named `address`, as in a cluster
/// that was taken over. An unchanged file moves nothing.
fn has_done_without(facts: &HostFacts, address: &str) -> bool {
    let config = facts.k0s_config().unwrap_or_default();
    let is_new = Notes::of(facts).is_some()
        && !k0s_config::strings(config, k0s_config::SANS).contains(&address);
    k0s_config::text(config, k0s_config::PEER_ADDRESS).is_none() && !is_new
}

fn has_joined_on_ipv6(facts: &HostFacts) -> bool {
    let (flags, config) = (
        facts.flags().unwrap_or_default(),
        facts.k0s_config().unwrap_or_default(),
    );
    let in_use = flags
        .kubelet_arg("--node-ip")
        .or(k0s_config::text(config, k0s_config::PEER_ADDRESS))
        .or(k0s_config::text(config, k0s_config::API_ADDRESS));
    in_use
        .and_then(|pair| pair.split(',').next())
        .is_some_and(|first| first.contains(':'))
}

/// Tells a host's own addresses from those that it shares, or that belong to containers.
struct Detector<'a> {
    /// How many hosts have each address.
    holders: BTreeMap<IpAddr, usize>,
    virtual_ips: BTreeSet<&'a str>,
    dual_stack: bool,
    prefers_ipv6: bool,
}

impl<'a> Detector<'a> {
    fn new(cluster: &'a Cluster, reached: &BTreeMap<HostId, &HostFacts>) -> Self {
        let mut holders: BTreeMap<IpAddr, usize> = BTreeMap::new();
        for address in reached.values().flat_map(|facts| &facts.addresses) {
            *holders.entry(address.ip).or_default() += 1;
        }
        Self {
            holders,
            virtual_ips: k0s_config::virtual_ips(cluster.config()),
            dual_stack: cluster.config()["spec"]["network"]["dualStack"]["enabled"] == true,
            prefers_ipv6: k0s_config::prefers_ipv6(cluster.config()),
        }
    }

    /// Every machine of Vagrant, QEMU or VirtualBox has the same address behind its own NAT.
    fn is_shared(&self, address: &Address) -> bool {
        self.holders[&address.ip] > 1 || address.ip == IpAddr::from([10, 0, 2, 15])
    }

    fn usable<'f>(&self, facts: &'f HostFacts) -> Vec<&'f Address> {
        let usable = facts.addresses.iter().filter(|address| {
            !self.is_shared(address) && address.is_the_machines(&self.virtual_ips)
        });
        usable.collect()
    }

    /// k0sctl's choice, without its mistakes: the first private interface, and no address at all if
    /// that is the one SSH already uses on the default route.
    fn detect(&self, host: &Host, facts: &HostFacts) -> Option<String> {
        let mut candidates = self.usable(facts);
        if let Some(name) = &host.private_interface {
            candidates.retain(|address| address.interface == *name);
        }
        let puts_ipv6_first =
            self.prefers_ipv6 && (!facts.has_had_cluster() || has_joined_on_ipv6(facts));
        candidates.sort_by_key(|address| {
            (
                address.floating,
                address.ip.is_ipv6() != puts_ipv6_first,
                !is_private(address.ip),
            )
        });
        let first = candidates.first()?;
        let other_family = candidates.iter().find(|address| {
            address.interface == first.interface && address.ip.is_ipv6() != first.ip.is_ipv6()
        });
        if self.dual_stack
            && let Some(other) = other_family
        {
            return Some(format!("{},{}", first.ip, other.ip));
        }
        let is_obvious = first.ip.to_string() == host.address()
            && facts.default_interface.as_ref() == Some(&first.interface)
            && host.private_interface.is_none()
            && candidates.iter().all(|address| !address.floating);
        if is_obvious {
            None
        } else {
            Some(first.ip.to_string())
        }
    }

    fn own(&self, host: &Host, facts: Option<&HostFacts>) -> Own {
        let mut own = Own {
            private: host.private_address.clone(),
            stated: host.private_address.is_some() || host.private_interface.is_some(),
            ..Own::default()
        };
        if let Some(facts) = facts {
            own.private = own.private.or_else(|| self.detect(host, facts));
            let default = facts.default_interface.as_ref();
            let routed = facts
                .addresses
                .iter()
                .find(|address| default == Some(&address.interface));
            let mut defaults = facts.addresses.first().into_iter().chain(routed);
            own.default_is_shared = defaults.any(|address| self.is_shared(address));
            own.first = first_address(facts, &self.virtual_ips).map(|ip| ip.to_string());
            own.moves_to = own.new_peer_address(host, facts);
        }
        own
    }
}

impl Addresses {
    pub fn new(cluster: &Cluster, reached: &BTreeMap<HostId, &HostFacts>) -> Self {
        let detector = Detector::new(cluster, reached);
        let mut all = Self {
            are_complete: cluster
                .controllers()
                .all(|host| reached.contains_key(&host.id) || host.is_lost),
            has_absent: cluster
                .controllers()
                .any(|host| host.maintenance && !reached.contains_key(&host.id)),
            ..Self::default()
        };
        for host in &cluster.hosts {
            let facts = reached.get(&host.id).copied();
            all.hosts.insert(host.id, detector.own(host, facts));
            if host.role.is_controller() {
                let local = facts
                    .map(|facts| detector.usable(facts))
                    .unwrap_or_default();
                all.add_controller(cluster, host, &local);
                all.add_other_ways(cluster, host, facts);
            }
        }
        all
    }

    /// The hosts' addresses, with what etcd's members tell: of controllers that have moved, and of unlisted ones.
    pub fn observed(cluster: &Cluster, observed: &Observed) -> Self {
        let mut all = Self::new(cluster, &observed.reached().collect());
        for member in observed.control_plane.members.iter().flatten() {
            let mut controllers = observed.joined_controllers();
            let address = member.address();
            if controllers
                .any(|(_, facts)| facts.hostname == member.name && facts.has_lost(address))
            {
                all.former.insert(address.to_owned());
            } else {
                all.others.insert(address.to_owned());
            }
        }
        all
    }

    fn add_other_ways(&mut self, cluster: &Cluster, host: &Host, facts: Option<&HostFacts>) {
        let mut configs = vec![cluster.config(), &host.k0s_config];
        let mut added = Vec::new();
        if let Some(facts) = facts {
            self.others
                .extend(facts.addresses.iter().map(|own| own.ip.to_string()));
            if self.hosts[&host.id].moves_to.is_some() {
                self.former.extend(facts.peer_address());
            }
            if !cluster.gives_settings() {
                configs.extend(facts.k0s_config());
                added = Notes::of(facts).unwrap_or_default().controllers;
            }
        }
        for config in configs {
            let mut named = k0s_config::strings(config, k0s_config::SANS);
            named.retain(|name| !added.iter().any(|own| own == name));
            named.extend(k0s_config::text(config, k0s_config::API_ADDRESS));
            named.extend(k0s_config::virtual_ips(config));
            let external = k0s_config::external_url(config);
            named.extend(external.as_deref().and_then(k0s_config::host_of));
            self.others.extend(named.into_iter().map(str::to_owned));
        }
    }

    fn add_controller(&mut self, cluster: &Cluster, host: &Host, local: &[&Address]) {
        let mut named = vec![host.address().to_owned()];
        if let Some(pair) = &self.hosts[&host.id].private {
            named.extend(pair.split(',').map(str::to_owned));
        }
        let mut every = named.clone();
        every.extend(local.iter().map(|address| address.ip.to_string()));
        self.known.extend(every.iter().cloned());
        if host.reset {
            self.leaving.extend(every);
            return;
        }
        if self.fallback_server.is_none() && cluster.serves_runs(host) {
            let address = self.private(host.id).unwrap_or(host.address());
            self.fallback_server = Some(k0s_config::url(
                address,
                k0s_config::api_port(cluster.config()),
            ));
        }
        for address in named {
            if !self.sans.contains(&address) {
                self.sans.push(address);
            }
        }
    }

    /// The controllers' addresses, for a certificate that was given `before` for them.
    pub fn sans<'a>(&self, before: impl Iterator<Item = &'a str>) -> Vec<String> {
        let mut sans = Vec::new();
        if self.has_absent {
            sans.extend(
                before
                    .filter(|name| !self.leaving.contains(*name))
                    .map(str::to_owned),
            );
        }
        for name in &self.sans {
            if !sans.contains(name) {
                sans.push(name.clone());
            }
        }
        sans
    }

    pub fn private(&self, host: HostId) -> Option<&str> {
        self.hosts[&host].primary()
    }

    /// The controllers' addresses, with those that they move away from.
    pub fn past_and_present(&self) -> BTreeSet<String> {
        &self.known | &self.former
    }

    pub fn moves_to(&self, host: HostId) -> Option<&str> {
        self.hosts[&host].moves_to.as_deref()
    }

    /// The address by which the other controllers know this one.
    pub fn of_controller<'a>(&'a self, host: &'a Host) -> &'a str {
        let own = &self.hosts[&host.id];
        self.private(host.id)
            .or(own.first.as_deref())
            .unwrap_or(host.address())
    }

    pub fn default_is_shared(&self, host: HostId) -> bool {
        self.hosts[&host].default_is_shared
    }

    /// The kubelet's `--node-ip`. A joined host keeps what it has, unless the file says otherwise or
    /// the address is gone.
    pub fn node_ip<'a>(&'a self, host: HostId, joined: Option<&'a HostFacts>) -> Option<&'a str> {
        let own = &self.hosts[&host];
        let Some((facts, flags)) = joined.and_then(|facts| Some((facts, facts.flags()?))) else {
            return own.private.as_deref();
        };
        let in_use = flags.kubelet_arg("--node-ip");
        let is_gone = in_use.is_some_and(|pair| pair.split(',').any(|ip| facts.has_lost(ip)));
        if own.stated || is_gone {
            own.private.as_deref()
        } else {
            in_use
        }
    }

    /// Whether an IP address leads to no controller any more, and is in no certificate of theirs.
    fn leads_nowhere(&self, address: &str) -> bool {
        self.are_complete
            && address.parse::<IpAddr>().is_ok_and(|ip| !ip.is_loopback())
            && !self.known.contains(address)
            && !self.others.contains(address)
    }

    /// Whether `address` is a controller's, or one that their certificates are given.
    fn is_served(&self, config: &Value, address: &str) -> bool {
        self.known.contains(address)
            || k0s_config::strings(config, k0s_config::SANS).contains(&address)
            || k0s_config::virtual_ips(config).contains(address)
    }

    /// The API server that the file names for all workers, if `address` will no longer do.
    fn stated_server(&self, config: &Value, address: &str) -> Option<String> {
        let stated = k0s_config::text(config, k0s_config::API_ADDRESS)?;
        let is_own = self.known.contains(address);
        let is_unbound = is_own && config["spec"]["api"]["onlyBindToAddress"] == true;
        let is_unnamed = address.parse::<IpAddr>().is_ok() && !self.is_served(config, address);
        let moves = stated != address && self.are_complete && (is_unbound || is_unnamed);
        moves.then(|| k0s_config::url(stated, k0s_config::api_port(config)))
    }

    /// The API server that a joined worker should be moved to. It keeps the one from its join token
    /// for good, even once that address has gone.
    pub fn new_server(&self, cluster: &Cluster, facts: &HostFacts) -> Option<String> {
        if facts.is_controller() {
            return None;
        }
        let config = cluster.config();
        let current = facts.api_server()?;
        let address = k0s_config::host_of(current)?;
        let running = Stamp::running(facts).unwrap_or_default();
        let lost_external = cluster.k0s_config.is_some()
            && running
                .input(stamp::EXTERNAL)
                .is_some_and(|hash| hash != stamp::NONE);
        let is_gone = self.leaving.contains(address)
            || self.former.contains(address)
            || self.leads_nowhere(address)
            || (lost_external && !self.known.contains(address))
            || (Stamp::predates_restore(facts) && !self.is_served(config, address));
        let stated =
            k0s_config::external_url(config).or_else(|| self.stated_server(config, address));
        let desired = match stated {
            Some(stated) => stated,
            None if is_gone => self.fallback_server.clone()?,
            None => return None,
        };
        (desired != current).then_some(desired)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The address found for a host that is reached at 203.0.113.5 on eth0, and has these too.
    fn detected(network: Value, interface: Option<&str>, others: &[&str]) -> Option<String> {
        let host = json!({"role": "single", "ssh": {"address": "203.0.113.5"}, "privateInterface": interface});
        let cluster = crate::config::tests::cluster(
            &json!({"hosts": [host], "k0s": {"config": {"spec": {"network": network}}}}),
        );
        let lines: String = ["eth0 inet 203.0.113.5/24"]
            .iter()
            .chain(others)
            .map(|line| format!("2: {line}\n"))
            .collect();
        let answer = format!(
            "B\n\nB host\nnow=1\nuptime=1\n\nB addresses\n{lines}\nB default-interface\neth0"
        );
        let host = &cluster.hosts[0];
        let paths = crate::facts::InstallPaths::of(host);
        let facts = crate::host::answer::facts(answer.as_bytes(), &paths).unwrap();
        let addresses = Addresses::new(&cluster, &[(host.id, &facts)].into());
        addresses.node_ip(host.id, None).map(str::to_owned)
    }

    #[test]
    fn virtual_ips_and_container_networks_are_skipped() {
        let balanced = json!({"controlPlaneLoadBalancing": {"enabled": true, "keepalived": {"vrrpInstances": [{"virtualIPs": ["10.0.0.100/24"]}]}}});
        let noise = [
            "kube-bridge inet 10.244.0.1/24",
            "docker0 inet 172.17.0.1/16",
            "eth1 inet 10.0.0.100/24",
        ];
        assert_eq!(detected(balanced.clone(), None, &noise), None);
        let with_own = [
            &noise[..],
            &["eth1 inet 10.0.0.99/32", "eth1 inet 10.0.0.5/24"],
        ]
        .concat();
        assert_eq!(
            detected(balanced, None, &with_own).as_deref(),
            Some("10.0.0.5")
        );
    }

    #[test]
    fn a_named_interface_and_dual_stack() {
        let both = [
            "eth1 inet 10.0.0.5/24",
            "eth2 inet 10.1.0.5/24",
            "eth2 inet6 fd00::5/64",
        ];
        assert_eq!(
            detected(json!({}), Some("eth2"), &both).as_deref(),
            Some("10.1.0.5")
        );
        assert_eq!(
            detected(json!({"dualStack": {"enabled": true}}), Some("eth2"), &both).as_deref(),
            Some("10.1.0.5,fd00::5")
        );
        let ipv6_first = json!({"dualStack": {"enabled": true}, "primaryAddressFamily": "IPv6"});
        assert_eq!(
            detected(ipv6_first, None, &both).as_deref(),
            Some("fd00::5,10.1.0.5")
        );
    }
}
