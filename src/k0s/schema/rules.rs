//! What k0s.yaml has to meet beyond each value's own shape.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use super::{Problem, ProblemKind, SchemaTarget};
use crate::k0s::config::{
    CHARTS, DATA_SOURCE, EXTERNAL_ADDRESS, PROFILES, VRRP_INSTANCES, items, strings, text,
};
use crate::k0s::labels::is_dns_label;

const POD_CIDR: &str = "/spec/network/podCIDR";
const SERVICE_CIDR: &str = "/spec/network/serviceCIDR";
const DUAL_STACK: &str = "/spec/network/dualStack";
const EXTERNAL_ETCD: &str = "/spec/storage/etcd/externalCluster";
/// The controller manager gives a node at most this many bits more than the cluster's IPv6 range has.
const MOST_NODE_BITS: u8 = 16;
const MOST_SERVICE_BITS: u8 = 20;

/// Addresses that the cluster hands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub pointer: &'static str,
    pub network: IpNet,
    pub is_for_pods: bool,
}

impl Range {
    pub fn key(&self) -> &'static str {
        self.pointer.rsplit('/').next().unwrap_or_default()
    }
}

fn is_ipv6(ranges: &[Range], pointer: &str) -> Option<bool> {
    let range = ranges.iter().find(|range| range.pointer == pointer)?;
    Some(range.network.addr().is_ipv6())
}

fn is_release_name(name: &str) -> bool {
    name.len() <= 53 && name.split('.').all(is_dns_label)
}

fn is_dual_stack(config: &Value) -> bool {
    config["spec"]["network"]["dualStack"]["enabled"] == true
}

/// Those of the pods and of the services, with k0s's defaults.
pub fn ranges(config: &Value) -> Vec<Range> {
    let mut all = vec![
        (POD_CIDR, "10.244.0.0/16", true),
        (SERVICE_CIDR, "10.96.0.0/12", false),
    ];
    if is_dual_stack(config) {
        all.push(("/spec/network/dualStack/IPv6podCIDR", "", true));
        all.push(("/spec/network/dualStack/IPv6serviceCIDR", "", false));
    }
    let parsed = all
        .into_iter()
        .filter_map(|(pointer, default, is_for_pods)| {
            Some(Range {
                pointer,
                network: text(config, pointer).unwrap_or(default).parse().ok()?,
                is_for_pods,
            })
        });
    parsed.collect()
}

struct Rules<'a> {
    config: &'a Value,
    target: SchemaTarget<'a>,
    found: Vec<Problem>,
}

impl Rules<'_> {
    fn report(&mut self, pointer: &str, message: impl Into<String>) {
        let value = self.config.pointer(pointer).unwrap_or_default();
        self.found.push(Problem::new(pointer, value, message));
    }

    fn is_at_least(&self, minor: u32) -> bool {
        self.target
            .version
            .is_none_or(|version| version.minor >= minor)
    }

    fn overlaps(&mut self) {
        let ranges = ranges(self.config);
        for pods in ranges.iter().filter(|range| range.is_for_pods) {
            for services in ranges.iter().filter(|range| !range.is_for_pods) {
                let (a, b) = (pods.network, services.network);
                if a.contains(&b.network()) || b.contains(&a.network()) {
                    let given = if self.config.pointer(pods.pointer).is_some() {
                        pods
                    } else {
                        services
                    };
                    let message = format!("`{}` {a} overlaps `{}` {b}", pods.key(), services.key());
                    let value = self.config.pointer(given.pointer).unwrap_or_default();
                    self.found.push(Problem {
                        kind: ProblemKind::Overlap,
                        ..Problem::new(given.pointer, value, message)
                    });
                }
            }
        }
    }

    fn families(&mut self) {
        let ranges = ranges(self.config);
        let (Some(pods), Some(services)) =
            (is_ipv6(&ranges, POD_CIDR), is_ipv6(&ranges, SERVICE_CIDR))
        else {
            return;
        };
        if pods != services {
            self.report(
                POD_CIDR,
                "`podCIDR` and `serviceCIDR` are both IPv4, or both IPv6",
            );
        } else if pods && is_dual_stack(self.config) {
            self.report(POD_CIDR, "with `dualStack`, this range is the IPv4 one");
        } else if pods && self.is_at_least(34) && !self.target.allows_ipv6_alone {
            let advice =
                "IPv6 alone needs the controllers' flag --feature-gates=IPv6SingleStack=true";
            self.report(POD_CIDR, advice);
        }
    }

    fn dual_stack(&mut self) {
        if !is_dual_stack(self.config) {
            return;
        }
        for key in ["IPv6podCIDR", "IPv6serviceCIDR"] {
            if text(self.config, &format!("{DUAL_STACK}/{key}")).is_none() {
                self.report(DUAL_STACK, format!("`{key}` is missing"));
            }
        }
        let network = &self.config["spec"]["network"];
        if network["provider"] == "calico" && network["calico"]["mode"] != "bird" {
            self.report(
                DUAL_STACK,
                "with Calico, `dualStack` needs `calico.mode: bird`",
            );
        }
    }

    /// The argument that sets the prefix of a node's part of a pod range, and k0s's own value for it.
    fn node_prefix(&self, is_ipv6: bool) -> Option<(&'static str, u8)> {
        match (is_ipv6, is_dual_stack(self.config)) {
            (false, false) => Some(("node-cidr-mask-size", 24)),
            (false, true) => Some(("node-cidr-mask-size-ipv4", 24)),
            (true, false) if self.is_at_least(34) => Some(("node-cidr-mask-size", 117)),
            (true, false) => None,
            (true, true) if self.is_at_least(34) => Some(("node-cidr-mask-size-ipv6", 117)),
            (true, true) => Some(("node-cidr-mask-size-ipv6", 110)),
        }
    }

    /// The controller manager exits if it cannot cut a pod range into those of the nodes.
    fn node_ranges(&mut self) {
        let arguments = &self.config["spec"]["controllerManager"]["extraArgs"];
        if self.target.has_manager_arguments || arguments["allocate-node-cidrs"] == "false" {
            return;
        }
        for range in ranges(self.config).iter().filter(|range| range.is_for_pods) {
            let (prefix, is_ipv6) = (range.network.prefix_len(), range.network.addr().is_ipv6());
            let Some((key, default)) = self.node_prefix(is_ipv6) else {
                continue;
            };
            let given = arguments[key].as_str().and_then(|size| size.parse().ok());
            let size: u8 = given.unwrap_or(default);
            let problem = if size < prefix {
                format!("does not fit into its /{prefix}")
            } else if is_ipv6 && size - prefix > MOST_NODE_BITS {
                format!("has to be at most {MOST_NODE_BITS} bits longer than its /{prefix}")
            } else {
                continue;
            };
            let message = format!(
                "each node gets a /{size} of `{}`, which {problem}; set `{key}` under `controllerManager.extraArgs`",
                range.key()
            );
            self.report(range.pointer, message);
        }
    }

    /// Before v1.34 the API server keeps a bitmap of the range, and exits if that is too large.
    fn service_ranges(&mut self) {
        if self.is_at_least(34) {
            return;
        }
        for range in ranges(self.config)
            .iter()
            .filter(|range| !range.is_for_pods)
        {
            let least = range.network.max_prefix_len() - MOST_SERVICE_BITS;
            if range.network.prefix_len() < least {
                let message = format!(
                    "before v1.34, the API server takes no `{}` larger than a /{least}",
                    range.key()
                );
                self.report(range.pointer, message);
            }
        }
    }

    /// k0s reads `kine` only with that type, and the storage can never change.
    fn storage(&mut self) {
        let is_untyped = text(self.config, "/spec/storage/type").is_none();
        if is_untyped && !self.target.is_single && text(self.config, DATA_SOURCE).is_some() {
            self.report(
                "/spec/storage/kine",
                "`kine` has no effect without `type: kine`, and the storage would be etcd",
            );
        }
        let is_kine = self.target.is_single || self.config["spec"]["storage"]["type"] == "kine";
        if is_kine && text(self.config, DATA_SOURCE).is_some_and(|source| !source.contains("://")) {
            self.report(
                DATA_SOURCE,
                "`dataSource` starts with its kind of database, as in postgres://",
            );
        }
        let etcd = &self.config["spec"]["storage"]["etcd"];
        let value = &etcd["extraArgs"]["force-new-cluster"];
        let raw = strings(etcd, "/rawArgs");
        let at = if !value.is_null() && value != "false" && value != false {
            "/spec/storage/etcd/extraArgs/force-new-cluster"
        } else if raw
            .iter()
            .any(|word| matches!(*word, "--force-new-cluster" | "--force-new-cluster=true"))
        {
            "/spec/storage/etcd/rawArgs"
        } else {
            return;
        };
        self.report(
            at,
            "`force-new-cluster` throws the other members out at every start; `muster recover` brings back a lost quorum",
        );
    }

    /// k0s puts two dashes before each name itself.
    fn extra_args(&mut self) {
        for at in [
            "/spec/api/extraArgs",
            "/spec/controllerManager/extraArgs",
            "/spec/scheduler/extraArgs",
            "/spec/storage/etcd/extraArgs",
            "/spec/storage/kine/extraArgs",
            "/spec/network/kubeProxy/extraArgs",
            "/spec/network/kuberouter/extraArgs",
        ] {
            let arguments = self.config.pointer(at).and_then(Value::as_object);
            for key in arguments
                .into_iter()
                .flat_map(|map| map.keys())
                .filter(|key| key.starts_with('-'))
            {
                let name = key
                    .trim_start_matches('-')
                    .split(['=', ' '])
                    .next()
                    .unwrap_or_default();
                self.report(
                    &format!("{at}/{}", key.replace('/', "~1")),
                    format!("write `{name}` without dashes, which k0s adds"),
                );
            }
        }
    }

    fn load_balancing(&mut self) {
        let node_local = "/spec/network/nodeLocalLoadBalancing/enabled";
        if self.config.pointer(node_local) == Some(&Value::Bool(true))
            && text(self.config, EXTERNAL_ADDRESS).is_some()
        {
            self.report(
                node_local,
                "`nodeLocalLoadBalancing` excludes `api.externalAddress`",
            );
        }
        for (position, instance) in items(self.config, VRRP_INSTANCES).iter().enumerate() {
            let at = format!("{VRRP_INSTANCES}/{position}");
            if text(instance, "/authPass").is_some_and(|password| password.len() > 8) {
                self.report(
                    &format!("{at}/authPass"),
                    "`authPass` has at most 8 characters",
                );
            }
        }
    }

    fn external_etcd(&mut self) {
        let files = ["caFile", "clientCertFile", "clientKeyFile"];
        let given = files.map(|key| text(self.config, &format!("{EXTERNAL_ETCD}/{key}")).is_some());
        if given.contains(&true) && given.contains(&false) {
            self.report(
                EXTERNAL_ETCD,
                format!("give all of {}, or none", files.join(", ")),
            );
        }
    }

    /// Of two entries with one name, k0s would use one and say nothing.
    fn unique_names(&mut self, list: &str) {
        let mut seen = BTreeSet::new();
        for (position, item) in items(self.config, list).iter().enumerate() {
            if text(item, "/name").is_some_and(|name| !seen.insert(name)) {
                self.report(
                    &format!("{list}/{position}/name"),
                    "an earlier entry has this name",
                );
            }
        }
    }

    fn profiles(&mut self) {
        self.unique_names(PROFILES);
        let mut reserved = vec!["clusterDNS", "clusterDomain", "staticPodURL"];
        if !self.is_at_least(34) {
            reserved.extend(["apiVersion", "kind"]);
        }
        for (position, profile) in items(self.config, PROFILES).iter().enumerate() {
            let at = format!("{PROFILES}/{position}");
            if self.is_at_least(34)
                && text(profile, "/name").is_some_and(|name| !is_dns_label(name))
            {
                let problem = "a profile's name holds only lower-case letters, digits and dashes";
                self.report(&format!("{at}/name"), problem);
            }
            for key in reserved
                .iter()
                .filter(|key| !profile["values"][**key].is_null())
            {
                self.report(
                    &format!("{at}/values/{key}"),
                    format!("k0s sets `{key}` itself"),
                );
            }
        }
    }

    fn charts(&mut self) {
        self.unique_names(CHARTS);
        for (position, chart) in items(self.config, CHARTS).iter().enumerate() {
            if chart["timeout"]
                .as_i64()
                .is_some_and(|nanoseconds| (1..1_000_000_000).contains(&nanoseconds))
            {
                let problem =
                    "k0s reads a bare `timeout` as nanoseconds; give its unit, as in 600s";
                self.report(&format!("{CHARTS}/{position}/timeout"), problem);
            }
            if text(chart, "/namespace").is_some_and(|name| !is_dns_label(name)) {
                let problem =
                    "a namespace's name has at most 63 lower-case letters, digits and dashes";
                self.report(&format!("{CHARTS}/{position}/namespace"), problem);
            }
            if text(chart, "/name").is_some_and(|name| !is_release_name(name)) {
                let problem =
                    "a release's name has at most 53 lower-case letters, digits, dots and dashes";
                self.report(&format!("{CHARTS}/{position}/name"), problem);
            }
        }
    }
}

pub(super) fn check(config: &Value, target: SchemaTarget) -> Vec<Problem> {
    let mut rules = Rules {
        config,
        target,
        found: Vec::new(),
    };
    rules.overlaps();
    rules.families();
    rules.dual_stack();
    rules.node_ranges();
    rules.service_ranges();
    rules.storage();
    rules.extra_args();
    rules.load_balancing();
    rules.external_etcd();
    rules.profiles();
    rules.charts();
    rules.found
}
