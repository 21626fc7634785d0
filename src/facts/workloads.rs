//! What runs in the cluster, and all that decides how it may be moved.

use std::collections::BTreeSet;

use crate::k8s::resources::{
    Claim, DisruptionBudget, NetworkPolicy, PersistentVolume, Pod, Service, Workload,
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

impl Workloads {
    pub fn is_selected(&self, pod: &Pod) -> bool {
        self.selected
            .as_ref()
            .is_none_or(|uids| uids.contains(&pod.metadata.uid))
    }
}
