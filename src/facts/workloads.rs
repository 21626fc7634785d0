//! What runs in the cluster, and all that decides how it may be moved.

use std::collections::BTreeSet;

use crate::k8s::resources::{
    Claim, DisruptionBudget, Metadata, NetworkPolicy, PersistentVolume, Pod, Service, Workload,
    WorkloadId, WorkloadKind,
};

/// One list of each kind, over all namespaces.
#[derive(Clone, Default)]
pub struct Workloads {
    pub pods: Vec<Pod>,
    /// The UIDs of the pods that `drain.podSelector` picks, if it is set.
    pub selected: Option<BTreeSet<String>>,
    pub deployments: Vec<Workload>,
    pub stateful_sets: Vec<Workload>,
    /// What adopts a pod that has no controller, and is no Deployment's.
    pub adopters: Vec<Workload>,
    pub budgets: Vec<DisruptionBudget>,
    pub services: Vec<Service>,
    pub network_policies: Vec<NetworkPolicy>,
    pub claims: Vec<Claim>,
    pub volumes: Vec<PersistentVolume>,
}

fn by_id(kind: WorkloadKind, all: &[Workload]) -> impl Iterator<Item = (WorkloadId, &Workload)> {
    all.iter().map(move |workload| {
        let Metadata {
            namespace, name, ..
        } = &workload.metadata;
        (WorkloadId::new(kind.clone(), namespace, name), workload)
    })
}

impl Workloads {
    /// The Deployments and the StatefulSets.
    pub fn owners(&self) -> impl Iterator<Item = (WorkloadId, &Workload)> {
        by_id(WorkloadKind::Deployment, &self.deployments)
            .chain(by_id(WorkloadKind::StatefulSet, &self.stateful_sets))
    }

    pub fn is_selected(&self, pod: &Pod) -> bool {
        self.selected
            .as_ref()
            .is_none_or(|uids| uids.contains(&pod.metadata.uid))
    }
}
