//! What a cluster would lose with the hosts that are removed: volumes, and pods that no other node takes.

use std::collections::{BTreeMap, BTreeSet};

use crate::facts::Workloads;
use crate::k8s::resources::{Node, NodeName, PersistentVolume};
use crate::plan::policy::drain::LimitsByWorkload;
use crate::plan::policy::drain::placement::{Pinning, Placement};
use crate::plan::reset::volumes;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Findings, Inputs, Need, Wave};

/// A host that is about to be removed.
struct Leaving<'a> {
    work: &'a HostWork<'a>,
    node: Option<&'a Node>,
}

/// Whether it is removed with its pods' data. One that is dead and is not wiped has nothing more to lose.
fn loses_data(work: &HostWork) -> bool {
    let is_alive = work.wipe.is_some() || work.live_node.is_some_and(Node::is_ready);
    work.action == Action::Remove && work.host.role.runs_pods() && is_alive
}

/// Whether the run removes a host whose losses the API can tell.
fn is_concerned(scope: &Scope) -> bool {
    scope.inputs.observed.control_plane.has_ready_api()
        && scope
            .hosts
            .iter()
            .any(|work| work.wipe.is_some() || loses_data(work))
}

impl Leaving<'_> {
    fn wipes(&self, path: &str) -> bool {
        self.work.wipe.is_some_and(|wipe| wipe.deletes(path))
    }

    fn deletes(&self, volume: &PersistentVolume, inputs: Inputs) -> bool {
        let found = inputs.observed.survivors_on(self.work.host.id);
        self.node.is_none_or(|node| volume.is_reachable_from(node))
            && volume
                .path()
                .is_some_and(|path| self.wipes(&path) && found.contains(&path))
    }

    fn strands(&self, volume: &PersistentVolume, staying: &BTreeMap<NodeName, Node>) -> bool {
        volume.spec.node_affinity.required.is_some()
            && self.node.is_some_and(|node| volume.is_reachable_from(node))
            && !staying.values().any(|node| volume.is_reachable_from(node))
    }

    fn check_volumes(
        &self,
        inputs: Inputs,
        workloads: &Workloads,
        staying: &BTreeMap<NodeName, Node>,
        findings: &mut Findings,
    ) {
        let host = self.work.host;
        // A volume that has never been claimed holds nothing.
        for volume in workloads
            .volumes
            .iter()
            .filter(|volume| volume.spec.claim_ref.is_some())
        {
            let name = volumes::describe(volume);
            if self.deletes(volume, inputs) {
                findings.add(
                    Code::DeleteVolumes.about(host, format!("{name} would be deleted with it")),
                );
            } else if self.strands(volume, staying) {
                findings.add(Code::StrandData.about(
                    host,
                    format!("{name} stays on it, where no pod could reach it"),
                ));
            }
        }
    }

    fn check_pods(
        &self,
        workloads: &Workloads,
        limits: &LimitsByWorkload,
        findings: &mut Findings,
    ) {
        let (host, Some(node)) = (self.work.host, self.node) else {
            return;
        };
        let name = &node.name();
        let pods = workloads
            .pods
            .iter()
            .filter(|pod| pod.spec.node_name == *name && pod.is_active());
        let replicas =
            pods.filter(|pod| pod.is_replica() && !pod.is_of_daemon_set() && !pod.is_static());
        for pod in replicas {
            let id = pod.workload();
            let limits = limits.of(&id);
            for path in pod.written_host_paths().filter(|path| self.wipes(path)) {
                findings.add(
                    Code::DeleteVolumes
                        .about(
                            host,
                            format!("{path}, which {id} writes to, would be deleted with it"),
                        )
                        .with_fix("Move the data first"),
                );
            }
            match limits.pinning.get(name) {
                Some(Pinning::Volume) => {}
                Some(Pinning::Name | Pinning::NoRoom) => {
                    findings.add(Code::StrandPods.about(host, format!("{id} has a pod here that no other node can take")))
                }
                None if limits.writes_to_host => findings.add(Code::StrandData.about(
                    host,
                    format!("{id} writes to this node's disk, and would start on another without that data"),
                )),
                None => {}
            }
        }
    }
}

/// Asks for the volumes, and then which of their directories the wiped hosts have.
pub fn need(scope: &Scope) -> Option<Need> {
    let known = &scope.inputs.observed.workloads;
    if !is_concerned(scope) {
        return None;
    }
    if !known.was_asked() {
        return Some(Need::Workloads);
    }
    let workloads = known.value()?;
    let wiped = scope.hosts.iter().filter(|work| work.wipe.is_some());
    let paths: BTreeSet<String> = workloads
        .volumes
        .iter()
        .filter_map(PersistentVolume::path)
        .collect();
    let doomed = paths.into_iter().filter(|path| {
        let mut wipes = wiped.clone().filter_map(|work| work.wipe);
        wipes.any(|wipe| wipe.reaches(path))
    });
    Need::survivors(
        scope.inputs.observed,
        wiped.clone().map(|work| work.host.id),
        doomed,
    )
}

fn check_losses(scope: &Scope, workloads: &Workloads, findings: &mut Findings) {
    let nodes = scope
        .inputs
        .observed
        .nodes
        .value()
        .cloned()
        .unwrap_or_default();
    let mut staying = nodes.clone();
    for work in scope.with_action(Action::Remove) {
        staying.retain(|name, _| work.node != Some(name));
    }
    let grows = scope.has_wave(Wave::JoinWorkers);
    let placement = Placement::new(&staying, &workloads.pods, grows);
    let limits = LimitsByWorkload::new(workloads, &nodes, &placement);
    for work in scope.hosts.iter().filter(|work| loses_data(work)) {
        let leaving = Leaving {
            work,
            node: work.live_node,
        };
        leaving.check_volumes(scope.inputs, workloads, &staying, findings);
        leaving.check_pods(workloads, &limits, findings);
    }
}

/// Names what is lost, though the marked volumes are spared.
pub fn check(scope: &Scope) -> Findings {
    let (observed, mut findings) = (scope.inputs.observed, Findings::default());
    let (Some(workloads), true) = (observed.workloads.value(), is_concerned(scope)) else {
        return findings;
    };
    for work in &scope.hosts {
        let Some(wipe) = work.wipe else { continue };
        if work.host.role.runs_pods() {
            findings.extend(volumes::mistyped_marks(work.host, wipe, workloads));
        }
        if let Some(cause) = observed
            .survivors
            .get(&work.host.id)
            .and_then(|found| found.cause())
        {
            findings.add(Code::HostUnreachable.about(work.host, cause.to_string()));
        }
    }
    check_losses(scope, workloads, &mut findings);
    findings
}
