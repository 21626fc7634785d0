//! The file as it holds for one hop. Its edits go with the first hop, but for those that wait for the last.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Hop;
use crate::config::{Binary, Cluster, HookPoint, Host};
use crate::facts::HostFacts;
use crate::k0s::config::{PROFILES, items};
use crate::k0s::requirements::{self, FAIL_CGROUP_V1};
use crate::k0s::{config as k0s_config, table};
use crate::plan::Wave;
use crate::plan::apply::Draft;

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

impl Hop<'_> {
    /// Where a host gets this version; `None` if the file gives it no way.
    pub(super) fn binary_for(&self, host: &Host, facts: &HostFacts) -> Option<Binary> {
        match (&host.binary, self.via.and_then(|via| via.binary.as_ref())) {
            _ if facts.disk_version().as_ref() == Some(&self.version) => Some(Binary::Existing),
            (Binary::Existing, _) => None,
            (_, Some(path)) => Some(Binary::Local(path.clone())),
            (own, None) => own.names_the_version().then(|| own.clone()),
        }
    }

    fn narrow_host(&self, host: &mut Host, facts: &HostFacts) {
        if let Some(binary) = self.binary_for(host, facts) {
            host.binary = binary;
        }
        // A controller that is leaving stays within a minor version of the others until it does.
        host.reset = false;
        host.hooks.remove(&HookPoint::AfterApply);
        host.flags = table::known_to(&self.version, &host.flags);
        // The profile that the file names may be one that waits.
        host.flags.take("profile");
        if let Some(name) = facts.flags().unwrap_or_default().text("profile") {
            host.flags.set("profile", name);
        }
        // A download that is pinned to a digest is the last version's.
        host.files
            .retain(|file| file.sha256.is_none() || !file.content.names_the_version());
    }
}

pub(super) fn narrowed(draft: &Draft, hop: &Hop) -> Cluster {
    let mut cluster = draft.inputs.cluster.clone();
    cluster.version = Some(hop.version.clone());
    if let (Some(config), Some(in_use)) = (&mut cluster.k0s_config, draft.served.configs().next()) {
        hold_back(config, in_use);
        if requirements::minds_cgroup_v1(&hop.version) {
            keep_cgroup_switch(config, draft.inputs.cluster.config());
        }
    }
    let mut versions = draft
        .hosts
        .iter()
        .filter_map(|one| one.plan.version.as_ref());
    let awaits_containerd_2 = !requirements::has_containerd_2(&hop.version)
        && versions.any(requirements::has_containerd_2);
    for host in &mut cluster.hosts {
        if hop.hosts.contains(&host.id)
            && let Some(facts) = draft.inputs.observed.facts(host.id)
        {
            hop.narrow_host(host, facts);
        }
        if awaits_containerd_2 {
            host.files
                .retain(|file| file.is_derived || !requirements::is_containerd_drop_in(&file.path));
        }
    }
    cluster
}

/// The file for a start of the controllers that are down, each on the k0s that it has, and the oldest
/// of those versions.
pub(super) fn as_installed<'a>(draft: &Draft<'a>) -> Option<(Cluster, Hop<'a>)> {
    let mut installed = Vec::new();
    for one in draft.in_wave(Wave::RecoverControllers) {
        let facts = draft.inputs.observed.facts(one.host.id)?;
        let hop = Hop {
            version: facts.version()?,
            via: None,
            hosts: BTreeSet::new(),
            moves_controllers: false,
        };
        installed.push((hop, one.host.id, facts));
    }
    installed.sort_by(|(a, ..), (b, ..)| b.version.cmp(&a.version));
    let mut cluster = narrowed(draft, &installed.last()?.0);
    cluster.version = None;
    for (hop, id, facts) in &installed {
        hop.narrow_host(&mut cluster.hosts[id.position()], facts);
    }
    Some((cluster, installed.pop()?.0))
}
