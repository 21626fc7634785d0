//! `etcd defrag`: each member gives back the space of old revisions, and etcd then takes writes again.

use super::check::host::lack_of_room;
use super::policy::quorum::{Disruption, Gate, Topology, Verdict};
use super::{ClusterStep, Code, HostTask, Inputs, Phase, PhaseName, Plan, Schedule, Step};
use crate::config::HostId;

fn gate(topology: Topology) -> Gate {
    Gate {
        disruption: Disruption::Restart,
        topology,
    }
}

/// Defragments these controllers' members, one at a time.
pub fn phase(topology: Topology, members: &[HostId]) -> Option<Phase> {
    let tasks = members
        .iter()
        .map(|id| HostTask::new(*id, vec![Step::Gate(gate(topology)), Step::Defragment]));
    Phase::on_hosts(PhaseName::Defragment, Schedule::LeaderLast, tasks.collect())
}

pub fn plan(inputs: Inputs) -> Plan {
    let (cluster, observed, plane) = (
        inputs.cluster,
        inputs.observed,
        &inputs.observed.control_plane,
    );
    let mut plan = Plan::empty(cluster);
    let gate = gate(Topology::of(cluster, observed));
    if !gate.topology.has_etcd {
        let finding = Code::NoCluster.about_cluster("no controller runs an etcd of k0s's");
        plan.findings
            .add(finding.with_fix("With kine or an external etcd, use the database's own tools"));
        return plan;
    }
    if !plane.has_quorum() {
        plan.findings
            .add(Code::ApiDown.about_cluster("etcd has no quorum"));
        return plan;
    }
    let mut members: Vec<HostId> = Vec::new();
    for host in cluster.controllers() {
        let health = plane.health.get(&host.id).filter(|health| health.in_quorum);
        let (Some(facts), Some(health), false) =
            (observed.facts(host.id), health, host.maintenance)
        else {
            let finding = Code::HostSkipped.about(
                host,
                "its etcd member is not defragmented, as it is down or in maintenance",
            );
            plan.findings.add(finding.into_warning());
            continue;
        };
        // etcd writes the new database beside the old one.
        let directory = format!("{}/etcd", facts.paths.data_dir);
        plan.findings.extend(lack_of_room(
            host,
            facts,
            &directory,
            health.size_in_use,
            "defragmenting",
        ));
        match gate.verdict(host.id, plane) {
            Verdict::Safe => {}
            Verdict::Outage(_) => {
                let why = "with fewer than three controllers, the Kubernetes API waits while one is defragmented";
                plan.outage = Some(why.to_owned());
            }
            Verdict::Unsafe(why) => plan.findings.add(
                Code::QuorumAtRisk.about(host, format!("it cannot be defragmented now: {why}")),
            ),
        }
        members.push(host.id);
    }
    plan.phases.extend(phase(gate.topology, &members));
    plan.phases.extend(Phase::on_cluster(
        PhaseName::Defragment,
        vec![ClusterStep::ResumeWrites(members)],
    ));
    plan
}
