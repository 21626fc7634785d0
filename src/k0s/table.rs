//! The one table of what each k0s version accepts.

use super::{Role, Version};
use crate::text::did_you_mean;

/// The minors that the table describes. For any other, only the binary on the host can say.
const KNOWN: std::ops::RangeInclusive<(u32, u32)> = (1, 27)..=(1, 37);

/// A flag's type, which also decides what repeating it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagKind {
    Bool,
    Text,
    Path,
    Integer,
    Duration,
    /// Repeats add up.
    List,
    /// `key=value` pairs; repeats merge by key.
    Map,
    /// Another program's arguments; the last occurrence wins.
    Args,
}

/// A flag or a component, with the releases that have it.
pub struct FlagEntry {
    pub name: &'static str,
    pub kind: FlagKind,
    controller_only: bool,
    since: &'static [(u32, u32)],
    removed_in: Option<u32>,
}

const fn any(name: &'static str, kind: FlagKind) -> FlagEntry {
    FlagEntry {
        name,
        kind,
        controller_only: false,
        since: &[],
        removed_in: None,
    }
}

const fn controller(name: &'static str, kind: FlagKind) -> FlagEntry {
    FlagEntry {
        controller_only: true,
        ..any(name, kind)
    }
}

const fn component(name: &'static str) -> FlagEntry {
    any(name, FlagKind::Text)
}

impl FlagEntry {
    const fn since(self, since: &'static [(u32, u32)]) -> Self {
        Self { since, ..self }
    }

    const fn removed_in(mut self, minor: u32) -> Self {
        self.removed_in = Some(minor);
        self
    }
}

const FLAGS: &[FlagEntry] = &[
    any("api-server", FlagKind::Text).removed_in(28),
    any("cidr-range", FlagKind::Text),
    any("cluster-dns", FlagKind::Text).removed_in(28),
    any("cri-socket", FlagKind::Text),
    any("data-dir", FlagKind::Path),
    any("debug", FlagKind::Bool),
    any("debugListenOn", FlagKind::Text),
    any("enable-cloud-provider", FlagKind::Bool),
    any("ignore-pre-flight-checks", FlagKind::Bool),
    any("iptables-mode", FlagKind::Text),
    any("kubelet-extra-args", FlagKind::Args),
    any("kubelet-root-dir", FlagKind::Path).since(&[(31, 8), (32, 1)]),
    any("labels", FlagKind::Map),
    any("logging", FlagKind::Map),
    any("profile", FlagKind::Text),
    any("status-socket", FlagKind::Text),
    any("taints", FlagKind::List),
    any("token-file", FlagKind::Path),
    any("verbose", FlagKind::Bool),
    controller("api-server-stop-timeout", FlagKind::Duration).since(&[(36, 0)]),
    controller("config", FlagKind::Path),
    controller("disable-components", FlagKind::List),
    controller("enable-dynamic-config", FlagKind::Bool),
    controller("enable-k0s-cloud-provider", FlagKind::Bool),
    controller("enable-metrics-scraper", FlagKind::Bool),
    controller("enable-worker", FlagKind::Bool),
    controller("feature-gates", FlagKind::Map).since(&[(34, 0)]),
    controller("init-only", FlagKind::Bool).since(&[(33, 0)]),
    controller("k0s-cloud-provider-port", FlagKind::Integer),
    controller("k0s-cloud-provider-update-frequency", FlagKind::Duration),
    controller("kube-controller-manager-extra-args", FlagKind::Args),
    controller("no-taints", FlagKind::Bool),
    controller("single", FlagKind::Bool),
];

const COMPONENTS: &[FlagEntry] = &[
    component("applier-manager").since(&[(29, 0)]),
    component("autopilot"),
    component("control-api"),
    component("coredns"),
    component("csr-approver"),
    component("endpoint-reconciler"),
    component("helm"),
    component("konnectivity-server"),
    component("kube-controller-manager"),
    component("kube-proxy"),
    component("kube-scheduler"),
    component("metrics-server"),
    component("network-provider"),
    component("node-role"),
    component("system-rbac"),
    component("update-prober").since(&[(32, 10), (33, 6)]),
    component("windows-node").since(&[(30, 0)]),
    component("worker-config"),
];

/// Accepted, yet missing from the help of some versions.
pub(super) const UNLISTED: [&str; 3] = ["cidr-range", "ignore-pre-flight-checks", "worker-config"];

pub const SHORT: [(&str, &str); 5] = [
    ("c", "config"),
    ("d", "debug"),
    ("e", "env"),
    ("l", "logging"),
    ("v", "verbose"),
];

/// The log levels that `--logging` leaves in place for the keys it does not name.
pub const LOG_LEVELS: [(&str, &str); 7] = [
    ("containerd", "info"),
    ("etcd", "info"),
    ("konnectivity-server", "1"),
    ("kube-apiserver", "1"),
    ("kube-controller-manager", "1"),
    ("kube-scheduler", "1"),
    ("kubelet", "1"),
];

/// Values that mean the same as leaving the flag out.
pub const DEFAULTS: [(&str, &str); 8] = [
    ("config", super::CONFIG_PATH),
    ("data-dir", super::DATA_DIR),
    ("debugListenOn", ":6060"),
    ("iptables-mode", "auto"),
    ("k0s-cloud-provider-port", "10258"),
    ("k0s-cloud-provider-update-frequency", "2m0s"),
    ("profile", "default"),
    ("status-socket", "/run/k0s/status.sock"),
];

pub fn kind(flag: &str) -> Option<FlagKind> {
    FLAGS
        .iter()
        .find(|entry| entry.name == flag)
        .map(|entry| entry.kind)
}

/// Whether only later versions have this flag.
pub fn flag_arrives_after(name: &str, version: &Version) -> bool {
    arrives_after(FLAGS, name, version)
}

/// Whether only later versions have this component.
pub fn component_arrives_after(name: &str, version: &Version) -> bool {
    arrives_after(COMPONENTS, name, version)
}

fn arrives_after(table: &[FlagEntry], name: &str, version: &Version) -> bool {
    table
        .iter()
        .any(|entry| entry.name == name && !version.has(entry.since))
}

pub fn describes(version: &Version) -> bool {
    KNOWN.contains(&version.line())
}

/// Why `role` on `version` would reject the flag, by the table.
pub fn reject_flag(flag: &str, role: Role, version: Option<&Version>) -> Option<String> {
    let controller_only = FLAGS
        .iter()
        .any(|entry| entry.name == flag && entry.controller_only);
    if controller_only && !role.is_controller() {
        return Some(format!(
            "`--{flag}` is a flag of controllers, and this host is a worker"
        ));
    }
    reject(FLAGS, "flag", "--", flag, version)
}

/// Why `version` would reject the name in `--disable-components`, by the table.
pub fn reject_component(name: &str, version: Option<&Version>) -> Option<String> {
    reject(COMPONENTS, "component", "", name, version)
}

pub(super) fn hint<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
    prefix: &str,
) -> String {
    if name == "node-labels" {
        "; did you mean `--labels`?".to_owned()
    } else if prefix == "--" && super::schema::is_kubelet_flag(name) {
        format!("; it is the kubelet's, so write `--kubelet-extra-args=--{name}=VALUE`")
    } else {
        did_you_mean(name, known, prefix)
    }
}

fn reject(
    table: &[FlagEntry],
    what: &str,
    prefix: &str,
    name: &str,
    version: Option<&Version>,
) -> Option<String> {
    let k0s = version.map_or("k0s".to_owned(), |version| format!("k0s {version}"));
    let lacks = format!("{k0s} has no {what} `{prefix}{name}`");
    let Some(entry) = table.iter().find(|entry| entry.name == name) else {
        return Some(lacks + &hint(name, table.iter().map(|entry| entry.name), prefix));
    };
    let version = version?;
    if !version.has(entry.since) {
        let firsts: Vec<String> = entry
            .since
            .iter()
            .map(|(minor, patch)| format!("v1.{minor}.{patch}"))
            .collect();
        return Some(format!("{lacks}; it arrived in {}", firsts.join(" and ")));
    }
    if let Some(minor) = entry.removed_in
        && version.line() >= (1, minor)
    {
        return Some(format!("{lacks}; v1.{} was the last to have it", minor - 1));
    }
    None
}
