//! `restore`, and what it shares with `recover`: the hosts that are left out.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::{Cluster, Host, HostId};
use crate::plan::diff::Purpose;
use crate::plan::{
    Apply, Code, Findings, Inputs, Intent, Plan, Restoring, Severity, Subject, apply,
};

/// A controller that cannot be fenced may still serve, so the operator has to know of each.
pub fn unnamed_losses(inputs: Inputs) -> Findings {
    let unnamed = inputs
        .cluster
        .controllers()
        .filter(|host| !host.is_lost && !host.reset);
    let silent = Vec::from_iter(
        unnamed.filter_map(|host| Some((host, inputs.observed.hosts[&host.id].cause()?))),
    );
    let all = inputs
        .cluster
        .hosts
        .iter()
        .filter(|host| host.is_lost)
        .chain(silent.iter().map(|(host, _)| *host));
    let addresses = Vec::from_iter(all.map(Host::address)).join(",");
    let fix = format!("Bring it back, or make sure that it is off and give `--lost {addresses}`");
    silent
        .iter()
        .map(|(host, cause)| {
            Code::HostUnreachable
                .about(*host, cause.to_string())
                .with_fix(&fix)
        })
        .collect()
}

/// A plan that only has something to say.
pub fn without_work(inputs: Inputs, findings: Findings) -> Plan {
    Plan {
        findings,
        ..Plan::empty(inputs.cluster)
    }
}

/// Whether the run may work on a host. It removes none, and waits for none that does not answer.
pub fn is_at_hand(host: &Host, inputs: Inputs) -> bool {
    !host.is_lost && !host.reset && !host.maintenance && inputs.observed.facts(host.id).is_some()
}

/// A worker that does not answer holds no restore up, but may still have to be told of it.
pub fn with_silent_workers(mut plan: Plan, inputs: Inputs) -> Plan {
    let is_awaited = |host: &Host| !host.role.is_controller() && !host.is_lost && !host.reset;
    let findings = plan
        .findings
        .into_iter()
        .map(|finding| match &finding.subject {
            Subject::Host(id, _)
                if finding.code == Code::HostUnreachable
                    && finding.severity == Severity::Warning
                    && is_awaited(&inputs.cluster[*id]) =>
            {
                finding
                    .with_severity(Severity::Blocked)
                    .with_fix("Run `muster apply` once it is back, or name it with --lost")
            }
            _ => finding,
        });
    plan.findings = findings.collect();
    plan
}

/// The file as far as this run goes: no worker is to call the controllers that it leaves out.
pub fn with_controllers(cluster: &Cluster, staying: &BTreeSet<HostId>) -> Cluster {
    let mut file = cluster.clone();
    for host in &mut file.hosts {
        if host.role.is_controller() && !staying.contains(&host.id) {
            host.is_lost |= host.reset;
            host.reset = true;
        }
    }
    file
}

/// Workers go back to the backup's version with their controllers.
pub fn request(archive: &Path, restoring: Restoring) -> Apply {
    Apply {
        restore: Some(archive.to_owned()),
        restoring,
        intent: Intent {
            allow_downgrade: true,
            ..Intent::default()
        },
        ..Apply::default()
    }
}

pub fn plan(archive: &Path, inputs: Inputs) -> Plan {
    let mut findings = unnamed_losses(inputs);
    if inputs
        .observed
        .joined_controllers()
        .any(|(_, facts)| facts.database().is_none())
    {
        let problem =
            "the cluster's data is in a database of its own, which no backup of k0s's holds";
        findings.add(
            Code::BackupImpossible
                .about_cluster(problem)
                .with_fix("Restore that with its own tools"),
        );
    }
    if !findings.is_empty() {
        return without_work(inputs, findings);
    }
    let hosts = inputs
        .cluster
        .hosts
        .iter()
        .filter(|host| is_at_hand(host, inputs));
    let selected = hosts.map(|host| host.id).collect();
    let inputs = Inputs {
        cluster: &with_controllers(inputs.cluster, &selected),
        selected: &selected,
        ..inputs
    };
    with_silent_workers(
        apply::plan(
            &request(archive, Restoring::LiveCluster),
            Purpose::Apply,
            inputs,
        ),
        inputs,
    )
}
