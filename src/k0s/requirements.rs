//! What each k0s version asks of a host, and the verdict of its own `k0s sysinfo`.

use std::path::Path;

use serde_json::Value;

use super::{CONTAINERD_DROP_INS, Flags, Role, Version, config};

pub const IGNORE_FLAG: &str = "ignore-pre-flight-checks";
pub const FAIL_CGROUP_V1: &str = "failCgroupV1";

/// How many minor versions a kubelet may be behind the API servers.
pub const KUBELET_LAG: u32 = 3;

/// How the names of some of `k0s sysinfo`'s probes begin.
pub const CGROUP_PROBE: &str = "Control Groups";
pub const DROP_IN_PROBE: &str = "Containerd config snippet";
pub const HOSTS_PROBE: &str = "Name resolution";

/// The MiB that k0s wants free under the data directory of a new host.
pub fn room(role: Role) -> u64 {
    let controller = if role.is_controller() { 500 } else { 0 };
    let worker = if role.runs_pods() { 1300 } else { 0 };
    controller + worker
}

pub fn minds_cgroup_v1(version: &Version) -> bool {
    version.has(&[(35, 0)])
}

/// The settings that a worker lacks to start on cgroup v1. k0s and the kubelet each have a switch.
pub fn lacks_for_cgroup_v1(version: &Version, flags: &Flags, profile: &Value) -> Vec<&'static str> {
    let mut lacking = Vec::new();
    if version.has(&[(35, 4)]) && !flags.is_on(IGNORE_FLAG) {
        lacking.push("the flag --ignore-pre-flight-checks");
    }
    let kubelet_starts = match flags.kubelet_arg("--fail-cgroupv1") {
        Some(value) => value == "false",
        None => profile[FAIL_CGROUP_V1] == false,
    };
    if minds_cgroup_v1(version) && !kubelet_starts {
        lacking.push("`failCgroupV1: false` in its worker profile");
    }
    lacking
}

/// Whether it is a v1.33 whose etcd is older than 3.5.26. v1.34 has etcd 3.6, which may bring back
/// the members that such a one has removed.
pub fn has_etcd_unfit_for_3_6(version: &Version) -> bool {
    version.line() == (1, 33)
        && "v1.33.8+k0s.1"
            .parse()
            .is_ok_and(|first: Version| *version < first)
}

/// Whether the controller manager gets a dual-stack cluster's IPv6 range first. From v1.36 the
/// primary family comes first.
pub fn puts_ipv6_range_first(version: &Version, config: &Value) -> bool {
    let family = config::text(config, "/spec/network/primaryAddressFamily");
    let address = config::text(config, config::EXTERNAL_ADDRESS)
        .or(config::text(config, config::API_ADDRESS));
    let is_ipv6 = address.is_some_and(|address| {
        address.starts_with('[') || address.parse::<std::net::Ipv6Addr>().is_ok()
    });
    version.line() < (1, 36) || family.map_or(is_ipv6, |family| family == "IPv6")
}

pub fn has_containerd_2(version: &Version) -> bool {
    version.has(&[(36, 0)])
}

pub fn is_containerd_drop_in(path: &str) -> bool {
    Path::new(path).parent() == Some(Path::new(CONTAINERD_DROP_INS)) && path.ends_with(".toml")
}

/// Whether a drop-in is in a format that only containerd 1 reads. One that is not TOML is left to k0s.
pub fn is_for_containerd_1(drop_in: &str) -> bool {
    let Ok(settings) = toml::from_str::<Value>(drop_in) else {
        return false;
    };
    let is_old_version = settings.get("version").is_some_and(|version| version != 3);
    is_old_version || !settings["plugins"]["io.containerd.grpc.v1.cri"].is_null()
}

/// The lines of `k0s sysinfo` that stop k0s from starting. Before v1.32 it prints only text.
pub fn rejections(sysinfo: &str) -> Vec<&str> {
    let lines = sysinfo.lines().map(str::trim);
    lines
        .filter(|line| line.contains("(rejected") || line.contains(": error"))
        .collect()
}
