//! Which k0s version each host should run.

use std::collections::BTreeMap;

use super::purpose::Purpose;
use crate::config::{Binary, Host, HostId};
use crate::k0s::Version;
use crate::plan::{Code, Findings, Inputs, Need};

fn archived(inputs: Inputs<'_>) -> Option<&Version> {
    inputs.observed.local.archive.as_ref()?.version.as_ref()
}

/// The version that a host's own binary settles.
fn own(host: &Host, inputs: Inputs) -> Option<Version> {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    match &host.binary {
        Binary::Existing => observed.facts(host.id)?.disk_version(),
        Binary::Local(path) => observed
            .local
            .versions
            .get(&observed.local.files.get(path)?.digest)
            .cloned(),
        Binary::Download { .. } if cluster.version.is_some() => None,
        Binary::Download { .. } => {
            let facts = observed
                .facts(host.id)
                .filter(|facts| facts.has_had_cluster())?;
            // A restore takes a host back to the backup's minor version.
            let backup = archived(inputs);
            facts
                .version()
                .filter(|own| backup.is_none_or(|backup| own.line() <= backup.line()))
        }
    }
}

/// The version for a download that nothing else settles.
fn shared(inputs: Inputs, purpose: Purpose, needs: &mut Vec<Need>) -> Option<Version> {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let staying = cluster.controllers().filter(|host| !host.reset);
    let settled = cluster
        .version
        .clone()
        .or_else(|| staying.filter_map(|host| own(host, inputs)).min())
        .or_else(|| archived(inputs).cloned());
    let is_new = cluster.controllers().all(|host| {
        matches!(host.binary, Binary::Download { .. })
            && observed.facts(host.id).is_some_and(|facts| !facts.joined())
    });
    if settled.is_some() || !is_new {
        return settled;
    }
    // A rebuild leaves the binary on the hosts, and stays with its version.
    let left_behind = cluster
        .controllers()
        .find_map(|host| observed.facts(host.id)?.disk_version());
    if matches!(purpose, Purpose::Rebuild(_)) && left_behind.is_some() {
        return left_behind;
    }
    if observed.local.latest.is_none() {
        needs.push(Need::LatestVersion);
    }
    observed.local.latest.clone()
}

fn check(host: &Host, own: Option<&Version>, inputs: Inputs, findings: &mut Findings) {
    let (cluster, observed) = (inputs.cluster, inputs.observed);
    let Some(facts) = observed.facts(host.id) else {
        return;
    };
    match (&host.binary, own, &cluster.version) {
        (Binary::Existing, None, _) => findings.add(Code::BinaryVersion.about(
            host,
            "`useExistingK0s` is set, and the host has no k0s that runs",
        )),
        (_, Some(own), Some(pinned)) if own != pinned => {
            findings.add(Code::BinaryVersion.about(
                host,
                format!("its k0s binary is {own}, and the version asked for is {pinned}"),
            ));
        }
        (Binary::Local(path), None, None) if facts.joined() => {
            let path = path.display();

            findings.add(Code::VersionUnknown.about(
                host,
                format!("the version of {path} is not known until apply runs it"),
            ));
        }
        _ => {}
    }
}

pub fn choose(
    inputs: Inputs,
    purpose: Purpose,
    findings: &mut Findings,
    needs: &mut Vec<Need>,
) -> BTreeMap<HostId, Version> {
    let shared = shared(inputs, purpose, needs);
    let mut versions = BTreeMap::new();
    for host in &inputs.cluster.hosts {
        let own = own(host, inputs);
        if inputs.works_on(host.id) && !host.reset {
            check(host, own.as_ref(), inputs, findings);
        }
        let otherwise = match host.binary {
            Binary::Download { .. } => &shared,
            Binary::Existing | Binary::Local(_) => &inputs.cluster.version,
        };
        if let Some(version) = own.or_else(|| otherwise.clone()) {
            versions.insert(host.id, version);
        }
    }
    versions
}
