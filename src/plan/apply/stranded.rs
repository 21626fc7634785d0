//! What a cluster would lose with the hosts that are removed: volumes, and pods that no other node takes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, HostDraft};
use crate::facts::Workloads;
use crate::facts::resources::{Node, PersistentVolume};
use crate::plan::drain::Profiles;
use crate::plan::drain::placement::{Pinning, Placement};
use crate::plan::{Action, Code, Findings, Inputs, Need, Wave, volumes};

/// A host that is about to be removed.
struct Leaving<'a> {
    draft: &'a HostDraft<'a>,
    node: Option<&'a Node>,
}

impl Draft<'_> {
    /// Whether it is removed with its pods' data. One that is dead and is not wiped has nothing more to lose.
    fn loses_node(&self, draft: &HostDraft) -> bool {
        let is_alive = draft.wipe.is_some() || self.node_of(draft).is_some_and(Node::is_ready);
        draft.plan.action == Action::Remove && draft.host.role.runs_pods() && is_alive
    }
}

impl Leaving<'_> {
    fn wipes(&self, path: &str) -> bool {
        self.draft
            .wipe
            .as_ref()
            .is_some_and(|wipe| wipe.deletes(path))
    }

    fn deletes(&self, volume: &PersistentVolume, inputs: Inputs) -> bool {
        let found = inputs.observed.survivors_on(self.draft.host.id);
        self.node.is_none_or(|node| volume.is_reachable_from(node))
            && volume
                .path()
                .is_some_and(|path| self.wipes(&path) && found.contains(&path))
    }

    fn strands(&self, volume: &PersistentVolume, staying: &BTreeMap<String, Node>) -> bool {
        volume.spec.node_affinity.required.is_some()
            && self.node.is_some_and(|node| volume.is_reachable_from(node))
            && !staying.values().any(|node| volume.is_reachable_from(node))
    }

    fn check_volumes(
        &self,
        inputs: Inputs,
        workloads: &Workloads,
        staying: &BTreeMap<String, Node>,
        findings: &mut Findings,
    ) {
        let host = self.draft.host;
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

    fn check_pods(&self, workloads: &Workloads, profiles: &Profiles, findings: &mut Findings) {
        let (host, Some(node)) = (self.draft.host, self.node) else {
            return;
        };
        let name = &node.metadata.name;
        let pods = workloads
            .pods
            .iter()
            .filter(|pod| pod.spec.node_name == *name && pod.is_active());
        let replicas =
            pods.filter(|pod| pod.is_replica() && !pod.is_of_daemon_set() && !pod.is_static());
        for pod in replicas {
            let id = pod.workload();
            let profile = profiles.of(&id);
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
            match profile.pinning.get(name) {
                Some(Pinning::Volume) => {}
                Some(Pinning::Name | Pinning::NoRoom) => {
                    findings.add(Code::StrandPods.about(host, format!("{id} has a pod here that no other node can take")))
                }
                None if profile.writes_to_host => findings.add(Code::StrandData.about(
                    host,
                    format!("{id} writes to this node's disk, and would start on another without that data"),
                )),
                None => {}
            }
        }
    }
}

fn ask_for_volumes(draft: &Draft, workloads: &Workloads) -> Option<Need> {
    let wiped = draft.hosts.iter().filter(|one| one.wipe.is_some());
    let paths: BTreeSet<String> = workloads
        .volumes
        .iter()
        .filter_map(PersistentVolume::path)
        .collect();
    let doomed = paths.into_iter().filter(|path| {
        let mut wipes = wiped.clone().filter_map(|one| one.wipe.as_ref());
        wipes.any(|wipe| wipe.reaches(path))
    });
    Need::survivors(
        draft.inputs.observed,
        wiped.clone().map(|one| one.host.id),
        doomed,
    )
}

fn check_losses(draft: &Draft, workloads: &Workloads, findings: &mut Findings) {
    let nodes = draft
        .inputs
        .observed
        .nodes
        .value()
        .cloned()
        .unwrap_or_default();
    let mut staying = nodes.clone();
    for one in draft
        .changed()
        .filter(|one| one.plan.action == Action::Remove)
    {
        staying.retain(|name, _| one.plan.node.as_ref() != Some(name));
    }
    let grows = draft.in_wave(Wave::JoinWorkers).next().is_some();
    let profiles = Profiles::new(workloads, &nodes, &Placement::new(&staying, grows));
    for one in draft.hosts.iter().filter(|one| draft.loses_node(one)) {
        let leaving = Leaving {
            draft: one,
            node: draft.node_of(one),
        };
        leaving.check_volumes(draft.inputs, workloads, &staying, findings);
        leaving.check_pods(workloads, &profiles, findings);
    }
}

/// Spares the marked volumes, and names what is lost all the same.
pub(super) fn check(draft: &mut Draft) {
    let observed = draft.inputs.observed;
    let is_concerned = |one: &HostDraft| one.wipe.is_some() || draft.loses_node(one);
    if !draft.hosts.iter().any(is_concerned) || !observed.control_plane.has_ready_api() {
        return;
    }
    let Some(workloads) = observed.workloads.value() else {
        if !observed.workloads.was_asked() {
            draft.needs.push(Need::Workloads);
        }
        return;
    };
    let mut findings = std::mem::take(&mut draft.findings);
    for one in draft
        .hosts
        .iter_mut()
        .filter(|one| one.host.role.runs_pods())
    {
        if let Some(wipe) = &mut one.wipe {
            volumes::spare_marked(one.host, wipe, workloads, &mut findings);
        }
    }
    draft.needs.extend(ask_for_volumes(draft, workloads));
    for one in draft.hosts.iter().filter(|one| one.wipe.is_some()) {
        if let Some(cause) = observed
            .survivors
            .get(&one.host.id)
            .and_then(|found| found.cause())
        {
            findings.add(Code::HostUnreachable.about(one.host, cause.to_string()));
        }
    }
    check_losses(draft, workloads, &mut findings);
    draft.findings = findings;
}
