//! Which address each host has in the cluster. An address in use stays; detection is for new hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::revision::{self, Revision};
use crate::config::{Cluster, Host};
use crate::k0s::config as k0s_config;
use crate::k0s::token;
use crate::observe::{Address, Facts};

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
    /// Whether the file says which.
    stated: bool,
    /// Whether k0s, left alone, would pick an address that other hosts have too.
    default_is_shared: bool,
}

pub struct Addresses {
    hosts: Vec<Own>,
    /// The controllers' addresses, for each one's certificate.
    pub sans: Vec<String>,
    /// The same, with those of controllers that are leaving.
    pub known: BTreeSet<String>,
    leaving: BTreeSet<String>,
    /// Where a worker goes when its controller leaves.
    refuge: Option<String>,
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

/// k0sctl's choice, without its mistakes: the first private interface, and no address at all if
/// that is the one SSH already uses on the default route.
fn detect(
    host: &Host,
    facts: &Facts,
    usable: &dyn Fn(&Address) -> bool,
    dual_stack: bool,
) -> Option<String> {
    let mut candidates: Vec<&Address> = facts
        .addresses
        .iter()
        .filter(|address| usable(address))
        .collect();
    candidates.retain(|address| {
        host.private_interface
            .as_ref()
            .is_none_or(|name| *name == address.interface)
    });
    candidates.sort_by_key(|address| {
        (
            address.floating,
            address.ip.is_ipv6(),
            !is_private(address.ip),
        )
    });
    let first = candidates.first()?;
    let other = candidates.iter().find(|address| {
        dual_stack
            && address.interface == first.interface
            && address.ip.is_ipv6() != first.ip.is_ipv6()
    });
    let is_obvious = first.ip.to_string() == host.address()
        && facts.default_interface.as_ref() == Some(&first.interface);
    match other {
        Some(other) => Some(format!("{},{}", first.ip, other.ip)),
        None if is_obvious
            && host.private_interface.is_none()
            && candidates.iter().all(|a| !a.floating) =>
        {
            None
        }
        None => Some(first.ip.to_string()),
    }
}

fn first_of(pair: &str) -> &str {
    pair.split(',').next().unwrap_or(pair)
}

impl Addresses {
    pub fn new<'a>(cluster: &Cluster, facts_of: impl Fn(usize) -> Option<&'a Facts>) -> Self {
        let config = cluster.config();
        let mut holders: BTreeMap<IpAddr, usize> = BTreeMap::new();
        let everywhere = (0..cluster.hosts.len())
            .filter_map(&facts_of)
            .flat_map(|facts| &facts.addresses);
        everywhere.for_each(|address| *holders.entry(address.ip).or_default() += 1);
        // Every machine of Vagrant, QEMU or VirtualBox has the same address behind its own NAT.
        let is_shared = |address: &Address| {
            holders[&address.ip] > 1 || address.ip == IpAddr::from([10, 0, 2, 15])
        };
        let virtual_ips = k0s_config::virtual_ips(config);
        let usable = |address: &Address| {
            !is_shared(address)
                && !virtual_ips.contains(address.ip.to_string().as_str())
                && !NOT_OURS
                    .iter()
                    .any(|prefix| address.interface.starts_with(prefix))
        };
        let dual_stack = config["spec"]["network"]["dualStack"]["enabled"] == true;

        let own = |(i, host): (usize, &Host)| Own {
            private: host
                .private_address
                .clone()
                .or_else(|| detect(host, facts_of(i)?, &usable, dual_stack)),
            stated: host.private_address.is_some() || host.private_interface.is_some(),
            default_is_shared: facts_of(i).is_some_and(|facts| {
                let routed = facts
                    .addresses
                    .iter()
                    .find(|address| facts.default_interface.as_ref() == Some(&address.interface));
                facts
                    .addresses
                    .first()
                    .into_iter()
                    .chain(routed)
                    .any(is_shared)
            }),
        };
        let hosts = cluster.hosts.iter().enumerate().map(own).collect();
        let mut all = Self {
            hosts,
            sans: Vec::new(),
            known: BTreeSet::new(),
            leaving: BTreeSet::new(),
            refuge: None,
        };
        for (i, host) in cluster
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| host.role.is_controller())
        {
            let private = all.hosts[i].private.iter().flat_map(|pair| pair.split(','));
            let named: Vec<String> = [host.address()]
                .into_iter()
                .chain(private)
                .map(str::to_owned)
                .collect();
            let local = facts_of(i)
                .into_iter()
                .flat_map(|facts| &facts.addresses)
                .filter(|address| usable(address));
            let every: Vec<String> = named
                .iter()
                .cloned()
                .chain(local.map(|address| address.ip.to_string()))
                .collect();
            all.known.extend(every.iter().cloned());
            if host.reset {
                all.leaving.extend(every);
                continue;
            }
            all.refuge.get_or_insert(k0s_config::url(
                named.get(1).unwrap_or(&named[0]),
                k0s_config::api_port(config),
            ));
            for address in named {
                if !all.sans.contains(&address) {
                    all.sans.push(address);
                }
            }
        }
        all
    }

    pub fn private(&self, host: usize) -> Option<&str> {
        self.hosts[host].private.as_deref().map(first_of)
    }

    pub fn is_stated(&self, host: usize) -> bool {
        self.hosts[host].stated
    }

    pub fn default_is_shared(&self, host: usize) -> bool {
        self.hosts[host].default_is_shared
    }

    /// The kubelet's `--node-ip`. A joined host keeps what it has unless the file says otherwise.
    pub fn node_ip<'a>(
        &'a self,
        host: usize,
        joined: bool,
        in_use: Option<&'a str>,
    ) -> Option<&'a str> {
        let own = &self.hosts[host];
        if joined && !own.stated {
            in_use
        } else {
            own.private.as_deref()
        }
    }

    /// The API server that a joined worker should be moved to. It keeps the one from its join token
    /// for good, even once that address has gone.
    pub fn new_server(&self, cluster: &Cluster, facts: &Facts) -> Option<String> {
        let current = token::field(
            facts.kubelet_conf().filter(|_| !facts.is_controller())?,
            "server",
        )?;
        let address = current
            .strip_prefix("https://")?
            .rsplit_once(':')?
            .0
            .trim_matches(['[', ']']);
        let had_external = Revision::running(facts).is_some_and(|running| {
            running
                .input(revision::EXTERNAL)
                .is_some_and(|mark| mark != revision::NONE)
        });
        let is_gone =
            self.leaving.contains(address) || (had_external && !self.known.contains(address));
        let wanted = k0s_config::external_url(cluster.config())
            .or_else(|| self.refuge.clone().filter(|_| is_gone))?;
        (wanted != current).then_some(wanted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
        let facts =
            Facts::parse(answer.as_bytes(), &crate::observe::site(&cluster.hosts[0])).unwrap();
        Addresses::new(&cluster, |_| Some(&facts))
            .node_ip(0, false, None)
            .map(str::to_owned)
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
    }
}
