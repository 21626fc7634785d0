//! The file as it holds for one hop. Its edits go with the first hop, but for those that wait for the last.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Hop;
use crate::config::{Cluster, HookPoint, Host};
use crate::facts::HostFacts;
use crate::k0s::config as k0s_config;
use crate::k0s::config::{PROFILES, items};
use crate::k0s::requirements::{self, FAIL_CGROUP_V1};
use crate::plan::Wave;
use crate::plan::scope::Scope;

const IMAGES: &str = "/spec/images";
const GATES: &str = "/spec/featureGates";

/// Profiles and images are written for the last version's kubelets and system pods.
fn hold_back(config: &mut Value, in_use: &Value) {
    for pointer in [PROFILES, IMAGES] {
        let old = in_use.pointer(pointer).unwrap_or_default();
        if old != config.pointer(pointer).unwrap_or_default() {
            k0s_config::set(config, pointer, old.clone());
        }
    }
    // A component stops at a gate that it does not know, be that one too new or one that has gone.
    if let Some(Value::Array(gates)) = config.pointer_mut(GATES) {
        let old_gates = items(in_use, GATES);
        gates.retain(|gate| old_gates.iter().any(|old| old["name"] == gate["name"]));
    }
}

/// Without this value, v1.35 starts neither a kubelet nor a controller with a profile on cgroup v1.
fn keep_cgroup_switch(config: &mut Value, file: &Value) {
    for profile in items(file, PROFILES) {
        if profile["values"][FAIL_CGROUP_V1] != false {
            continue;
        }
        let switch = json!({"name": profile["name"], "values": {FAIL_CGROUP_V1: false}});
        let mut held = items(config, PROFILES).to_vec();
        match held.iter_mut().find(|old| old["name"] == profile["name"]) {
            Some(old) => k0s_config::merge(old, &switch),
            None => held.push(switch),
        }
        k0s_config::set(config, PROFILES, held.into());
    }
}

fn narrow_host(hop: &Hop, earlier: &[Hop], host: &mut Host, facts: &HostFacts) {
    if let Some(binary) = hop.binary_for(host, facts, earlier) {
        host.binary = binary;
    }
    // A controller that is leaving stays within a minor version of the others until it does.
    host.reset = false;
    host.hooks.remove(&HookPoint::AfterApply);
    host.flags = host.flags.known_to(&hop.version);
    // The profile that the file names may be one that waits.
    host.flags.take("profile");
    if let Some(name) = facts.flags().unwrap_or_default().text("profile") {
        host.flags.set("profile", name);
    }
    // A download that is pinned to a digest is the last version's.
    host.files
        .retain(|file| file.sha256.is_none() || !file.content.names_the_version());
}

pub fn narrowed(scope: &Scope, hop: &Hop, earlier: &[Hop]) -> Cluster {
    let mut cluster = scope.inputs.cluster.clone();
    cluster.version = Some(hop.version.clone());
    if let (Some(config), Some(in_use)) =
        (&mut cluster.k0s_config, scope.diff.served.configs().next())
    {
        hold_back(config, in_use);
        if requirements::minds_cgroup_v1(&hop.version) {
            keep_cgroup_switch(config, scope.inputs.cluster.config());
        }
    }
    let mut versions = scope.hosts.iter().filter_map(|work| work.version());
    let awaits_containerd_2 = !requirements::has_containerd_2(&hop.version)
        && versions.any(requirements::has_containerd_2);
    for host in &mut cluster.hosts {
        if hop.hosts.contains(&host.id)
            && let Some(facts) = scope.inputs.observed.facts(host.id)
        {
            narrow_host(hop, earlier, host, facts);
        }
        if awaits_containerd_2 {
            host.files
                .retain(|file| file.is_derived || !requirements::is_containerd_drop_in(&file.path));
        }
    }
    cluster
}

/// The file for a start of the controllers that are down, each on the k0s that it has. The hop has
/// those controllers, and the oldest of their versions.
pub fn as_installed<'a>(scope: &Scope<'a>) -> Option<(Cluster, Hop<'a>)> {
    let mut installed = Vec::new();
    for work in scope.in_wave(Wave::RecoverControllers) {
        let facts = scope.inputs.observed.facts(work.host.id)?;
        let hop = Hop {
            version: facts.version()?,
            via: None,
            hosts: BTreeSet::new(),
            moves_controllers: false,
        };
        installed.push((hop, work.host.id, facts));
    }
    installed.sort_by(|(a, ..), (b, ..)| b.version.cmp(&a.version));
    let mut cluster = narrowed(scope, &installed.last()?.0, &[]);
    cluster.version = None;
    for (hop, id, facts) in &installed {
        narrow_host(hop, &[], &mut cluster.hosts[id.position()], facts);
    }
    let hosts = installed.iter().map(|(_, id, _)| *id).collect();
    Some((
        cluster,
        Hop {
            hosts,
            ..installed.pop()?.0
        },
    ))
}
