//! k0s.yaml: reading settings from it, and what two of them must share to mean the same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};

use super::Role;
use super::flags::clean_path;
use crate::mask::Masked;

/// Where a cluster keeps its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Etcd,
    ExternalEtcd,
    Kine,
}

impl Storage {
    pub fn of(config: &Value, role: Role) -> Self {
        let is_kine = match text(config, "/spec/storage/type") {
            Some(kind) => kind == "kine",
            None => role == Role::Single,
        };
        if is_kine {
            Self::Kine
        } else if config["spec"]["storage"]["etcd"]["externalCluster"].is_object() {
            Self::ExternalEtcd
        } else {
            Self::Etcd
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ExternalEtcd => "external etcd",
            Self::Kine => "kine",
        }
    }
}

/// What an archive of `k0s backup` can hold of a cluster's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Etcd,
    Sqlite,
}

impl Database {
    /// The database in the backups of such a controller; `None` if its data lives elsewhere.
    pub fn of(config: &Value, role: Role) -> Option<Self> {
        match Storage::of(config, role) {
            Storage::Etcd => Some(Self::Etcd),
            Storage::ExternalEtcd => None,
            Storage::Kine => text(config, DATA_SOURCE)
                .is_none_or(|source| source.starts_with("sqlite:"))
                .then_some(Self::Sqlite),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd snapshot",
            Self::Sqlite => "SQLite database",
        }
    }
}

pub const DATA_SOURCE: &str = "/spec/storage/kine/dataSource";
pub const API_ADDRESS: &str = "/spec/api/address";
pub const PEER_ADDRESS: &str = "/spec/storage/etcd/peerAddress";
pub const OWN_PEER_URLS: &str = "/spec/storage/etcd/extraArgs/initial-advertise-peer-urls";
pub const EXTERNAL_ADDRESS: &str = "/spec/api/externalAddress";
pub const SANS: &str = "/spec/api/sans";
pub const PROFILES: &str = "/spec/workerProfiles";
pub const VRRP_INSTANCES: &str = "/spec/network/controlPlaneLoadBalancing/keepalived/vrrpInstances";
pub const CHARTS: &str = "/spec/extensions/helm/charts";

/// The sections of k0s.yaml that the stamp covers where the configuration is dynamic. Stored stamps fix this list;
/// `dynamic_config::is_read_at_start` says what a controller restarts for.
const STAMPED_SECTIONS: [&str; 4] = ["api", "installConfig", "network", "storage"];

/// A string setting that is present and not empty.
pub fn text<'a>(config: &'a Value, pointer: &str) -> Option<&'a str> {
    config
        .pointer(pointer)?
        .as_str()
        .filter(|text| !text.is_empty())
}

/// Empty for anything but a list.
pub fn items<'a>(config: &'a Value, pointer: &str) -> &'a [Value] {
    match config.pointer(pointer) {
        Some(Value::Array(items)) => items,
        _ => &[],
    }
}

pub fn strings<'a>(config: &'a Value, pointer: &str) -> Vec<&'a str> {
    match config.pointer(pointer) {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        Some(Value::String(one)) => vec![one],
        _ => Vec::new(),
    }
}

/// Sets one nested key, and leaves its siblings alone.
pub fn set(config: &mut Value, pointer: &str, value: Value) {
    set_below(config, &Vec::from_iter(pointer.split('/').skip(1)), value);
}

/// Sets the value that these keys lead to, and makes a map of whatever is in the way.
pub fn set_below(root: &mut Value, path: &[&str], value: Value) {
    let mut slot = root;
    for key in path {
        if !slot.is_object() {
            *slot = json!({});
        }
        slot = &mut slot[key];
    }
    *slot = value;
}

/// `None` too for zero, which k0s takes for its default.
pub fn duration(config: &Value, pointer: &str) -> Option<std::time::Duration> {
    let time = humantime::parse_duration(text(config, pointer)?).ok();
    time.filter(|time| !time.is_zero())
}

/// Takes a value out, with the maps below `spec` that this leaves empty.
pub fn remove(config: &mut Value, pointer: &str) {
    let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
    if let Some(Value::Object(map)) = config.pointer_mut(parent) {
        map.remove(key);
        if map.is_empty() && parent != "/spec" {
            remove(config, parent);
        }
    }
}

/// The value that `extraArgs` or `rawArgs` give an argument of the program at a pointer such as `/spec/api`.
pub fn argument<'a>(config: &'a Value, program: &str, name: &str) -> Option<&'a str> {
    let raw = strings(config, &format!("{program}/rawArgs"));
    let flag = format!("--{name}");
    let given =
        raw.iter()
            .enumerate()
            .rev()
            .find_map(|(at, word)| match word.strip_prefix(&flag)? {
                "" => raw.get(at + 1).copied(),
                rest => rest.strip_prefix('='),
            });
    given.or_else(|| text(config, &format!("{program}/extraArgs/{name}")))
}

/// A k0s.yaml with no settings.
pub fn empty() -> Value {
    json!({"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig"})
}

/// Merges `over` into `base`: maps key by key, anything else by replacement, and null deletes.
pub fn merge(base: &mut Value, over: &Value) {
    let Value::Object(over) = over else {
        *base = over.clone();
        return;
    };
    if !base.is_object() {
        *base = json!({});
    }
    let Value::Object(base) = base else { return };
    for (key, value) in over {
        if value.is_null() {
            base.remove(key);
        } else {
            merge(base.entry(key).or_insert(Value::Null), value);
        }
    }
}

/// kine's data source, or else the SQLite file that k0s gives it.
pub fn data_source(config: &Value, data_dir: &str) -> String {
    text(config, DATA_SOURCE)
        .map_or_else(|| format!("sqlite://{data_dir}/db/state.db"), str::to_owned)
}

/// What of kine's database has to stay: its kind, and an SQLite database's file. A password or a
/// server's address may change.
pub fn database_identity(config: &Value, data_dir: &str) -> String {
    let source = data_source(config, data_dir);
    match source.split_once(':').unwrap_or_default() {
        ("sqlite", rest) => {
            let file = rest.split('?').next().unwrap_or_default();
            let file = file.trim_start_matches("//").trim_start_matches("file:");
            // k0s runs kine in the data directory.
            clean_path(&Path::new(data_dir).join(file).display().to_string())
        }
        ("postgresql", _) => "postgres".to_owned(),
        (scheme, _) => scheme.to_owned(),
    }
}

/// SQLite's file, where a controller with these settings keeps its data in one.
pub fn sqlite_file(config: &Value, role: Role, data_dir: &str) -> Option<String> {
    (Database::of(config, role) == Some(Database::Sqlite))
        .then(|| database_identity(config, data_dir))
}

pub(super) fn port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

pub fn api_port(config: &Value) -> u16 {
    port(&config["spec"]["api"]["port"]).unwrap_or(6443)
}

/// Whether the file puts IPv6 first. k0s then wants an API address of that family, and picks none itself.
pub fn prefers_ipv6(config: &Value) -> bool {
    config["spec"]["network"]["primaryAddressFamily"] == "IPv6"
}

/// The host in a URL that `url` made.
pub fn host_of(url: &str) -> Option<&str> {
    let (host, _port) = url.strip_prefix("https://")?.rsplit_once(':')?;
    Some(host.trim_matches(['[', ']']))
}

pub fn url(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    }
}

/// Whether it is `host:port` or `[host]:port`, and no bare IPv6 address.
pub(super) fn has_port(address: &str) -> bool {
    address.contains("]:") || address.matches(':').count() == 1
}

/// The URL that `spec.api.externalAddress` gives, which may carry a port of its own.
pub fn external_url(config: &Value) -> Option<String> {
    let address = text(config, EXTERNAL_ADDRESS)?;
    if has_port(address) {
        Some(format!("https://{address}"))
    } else {
        Some(url(address, api_port(config)))
    }
}

/// One of keepalived's lists; empty unless control plane load balancing is on.
fn keepalived<'a>(config: &'a Value, list: &str) -> &'a [Value] {
    let balancing = &config["spec"]["network"]["controlPlaneLoadBalancing"];
    if balancing["enabled"] == true
        && let Value::Array(items) = &balancing["keepalived"][list]
    {
        items
    } else {
        &[]
    }
}

/// Those of the virtual servers first.
fn listed_virtual_ips(config: &Value) -> impl Iterator<Item = &str> {
    let servers = keepalived(config, "virtualServers").iter();
    let instances = keepalived(config, "vrrpInstances").iter();
    let ranges = instances.flat_map(|instance| strings(instance, "/virtualIPs"));
    let served = servers.filter_map(|server| server["ipAddress"].as_str());
    served.chain(ranges.filter_map(|range| range.split('/').next()))
}

/// The addresses that move between controllers, and so belong to none.
pub fn virtual_ips(config: &Value) -> BTreeSet<&str> {
    listed_virtual_ips(config).collect()
}

pub fn virtual_ip_for_clients(config: &Value) -> Option<&str> {
    listed_virtual_ips(config).next()
}

/// Whether each worker spreads its calls over the controllers itself.
pub fn balances_on_nodes(config: &Value) -> bool {
    config["spec"]["network"]["nodeLocalLoadBalancing"]["enabled"] == true
}

/// The bytes that etcd's database may take.
pub fn etcd_quota(config: &Value) -> u64 {
    const DEFAULT: u64 = 2 << 30;
    let etcd = &config["spec"]["storage"]["etcd"];
    let mut raw = strings(etcd, "/rawArgs").into_iter().rev();
    let raw = raw.find_map(|argument| argument.strip_prefix("--quota-backend-bytes="));
    let given = match &etcd["extraArgs"]["quota-backend-bytes"] {
        Value::Number(bytes) if raw.is_none() => bytes.as_u64(),
        other => raw.or(other.as_str()).and_then(|bytes| bytes.parse().ok()),
    };
    given.filter(|bytes| *bytes > 0).unwrap_or(DEFAULT)
}

/// The accounts that k0s runs its components as.
pub fn system_users(config: &Value) -> BTreeSet<String> {
    let defaults = [
        ("etcdUser", "etcd"),
        ("kineUser", "kube-apiserver"),
        ("konnectivityUser", "konnectivity-server"),
        ("kubeAPIserverUser", "kube-apiserver"),
        ("kubeSchedulerUser", "kube-scheduler"),
    ];
    let named = &config["spec"]["installConfig"]["users"];
    defaults
        .iter()
        .map(|(key, default)| named[key].as_str().unwrap_or(default).to_owned())
        .collect()
}

/// The profiles that a worker can ask for.
pub fn profile_names(config: &Value) -> Vec<&str> {
    let own = items(config, PROFILES).iter();
    own.filter_map(|profile| profile["name"].as_str())
        .chain(["default"])
        .collect()
}

/// The settings of one worker profile; null where the file has none.
pub fn worker_profile<'a>(config: &'a Value, name: &str) -> &'a Value {
    match items(config, PROFILES)
        .iter()
        .find(|profile| profile["name"] == name)
    {
        Some(profile) => &profile["values"],
        None => &Value::Null,
    }
}

fn collect_settings(path: String, value: &Value, all: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::Object(map) => {
            for (key, value) in map {
                collect_settings(format!("{path}.{key}"), value, all);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (i, item) in items.iter().enumerate() {
                collect_settings(format!("{path}[{i}]"), item, all);
            }
        }
        Value::String(text) => {
            all.insert(path, text.clone());
        }
        other => {
            all.insert(path, other.to_string());
        }
    }
}

/// Every setting under `spec`, by its dotted path. Nulls and empty maps set nothing.
pub fn settings(config: &Value) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    collect_settings("spec".to_owned(), &config["spec"], &mut all);
    all
}

/// What a restart would pick up from a file. Names in the certificate count as a set, and those
/// in `implied` not at all: they are the controllers' own addresses, which come and go with them.
pub fn meaning(
    config: &Value,
    implied: &BTreeSet<String>,
    dynamic: bool,
) -> BTreeMap<String, String> {
    let mut all = settings(config);
    all.retain(|path, _| !path.starts_with("spec.api.sans"));
    if dynamic {
        all.retain(|path, _| is_in_stamped_section(path));
    }
    for san in strings(config, SANS) {
        if !implied.contains(san) && san != "127.0.0.1" {
            all.insert(format!("spec.api.sans {san}"), String::new());
        }
    }
    all
}

fn is_in_stamped_section(path: &str) -> bool {
    let section = path.split(['.', '[']).nth(1).unwrap_or_default();
    STAMPED_SECTIONS.contains(&section)
}

/// Whether the setting at `path` is free-form, and so may be a secret.
pub fn is_free_form(path: &str) -> bool {
    const PLAIN: [&str; 16] = [
        "externaladdress",
        "name",
        "namespace",
        "chartname",
        "version",
        "image",
        "repository",
        "provider",
        "mode",
        "type",
        "default_pull_policy",
        "interface",
        "cgroupdriver",
        "overlay",
        "timeout",
        "components",
    ];
    let last_step = path.rsplit('.').next().unwrap_or_default();
    let key = last_step.split('[').next().unwrap_or_default();
    path.contains(".extraArgs.") || !PLAIN.contains(&key.to_lowercase().as_str())
}

pub fn show(path: &str, value: &str) -> Masked {
    if is_free_form(path) {
        Masked::unless_harmless(path, value)
    } else {
        Masked::url(value)
    }
}
