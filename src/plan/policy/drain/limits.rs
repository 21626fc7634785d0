//! What each workload allows, worked out once from the facts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::placement::{Pinning, Placement};
use crate::facts::Workloads;
use crate::k8s::baseline::Baseline;
use crate::k8s::detached::HASH_LABEL;
use crate::k8s::resources::{
    Claim, DisruptionBudget, Metadata, Node, NodeName, PersistentVolume, Pod, Selector, Service,
    Workload, WorkloadId, WorkloadKind,
};

/// One workload, as it was before the run.
#[derive(Clone, Debug, Default)]
pub struct WorkloadLimits {
    /// How many Ready pods it had.
    pub ready: usize,
    /// Whether that was fewer than it should have.
    pub is_degraded: bool,
    /// Whether it replaces no pod for that reason, as a StatefulSet that starts them in order.
    pub is_stalled: bool,
    /// The UIDs of the pods that were not Ready.
    pub broken: BTreeSet<String>,
    /// How many more than one of its pods a budget lets be away at once.
    pub extra_allowance: usize,
    /// How many second copies may run at once, or why none may.
    pub surge: Surge,
    /// How long a new pod has to be Ready before it counts.
    pub min_ready: Duration,
    pub services: Vec<Service>,
    /// By the names of their claims.
    pub volumes: BTreeMap<String, PersistentVolume>,
    /// The nodes on which it has a pod that can run nowhere else, and why.
    pub pinning: BTreeMap<NodeName, Pinning>,
    /// Whether it has data in a host's own directories, which a pod that moves leaves behind.
    pub writes_to_host: bool,
    /// Whether the plan shows that it may be interrupted.
    pub may_be_interrupted: bool,
}

impl WorkloadLimits {
    pub fn volumes_of(&self, pod: &Pod) -> Vec<&PersistentVolume> {
        pod.claim_names()
            .filter_map(|name| self.volumes.get(name))
            .collect()
    }

    /// Whether it would serve on while `node` is down, if another node had room for its pods.
    pub fn could_stay_up(&self, node: &NodeName) -> bool {
        let is_bound = self
            .pinning
            .get(node)
            .is_some_and(|why| *why != Pinning::NoRoom);
        let has_cover = self.ready > 1 || matches!(self.surge, Surge::UpTo(_));
        has_cover && !is_bound && !self.writes_to_host && !self.is_stalled
    }

    /// Whether the pod is still as unready as it, or its whole workload, was before the run. Nothing
    /// waits for such a pod.
    pub fn is_broken(&self, pod: &Pod) -> bool {
        !pod.is_ready()
            && (self.broken.contains(&pod.metadata.uid) || (self.is_degraded && self.ready == 0))
    }
}

/// Whether a workload's pods can be doubled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surge {
    UpTo(usize),
    Barred(&'static str),
}

impl Default for Surge {
    fn default() -> Self {
        Self::Barred("it was not there when the plan was made")
    }
}

/// The limits of every workload that has pods.
#[derive(Clone, Default)]
pub struct LimitsByWorkload {
    known: BTreeMap<WorkloadId, WorkloadLimits>,
    /// For a workload that is newer than the plan.
    unknown: WorkloadLimits,
}

/// The facts, by the names that pods know them by.
struct Index<'a> {
    placement: &'a Placement<'a>,
    owners: BTreeMap<WorkloadId, &'a Workload>,
    claims: BTreeMap<(&'a str, &'a str), &'a Claim>,
    volumes: BTreeMap<&'a str, &'a PersistentVolume>,
    namespaces: BTreeMap<&'a str, Namespace<'a>>,
    /// Those of the network policies' selectors that look at a pod's hash. A peer may be in any namespace.
    hash_selectors: Vec<&'a Selector>,
    /// The Ready pods that workloads had before an earlier run, which did not see them back.
    recorded: BTreeMap<WorkloadId, usize>,
}

/// What selects pods in one namespace.
#[derive(Default)]
struct Namespace<'a> {
    services: Vec<&'a Service>,
    budgets: Vec<&'a DisruptionBudget>,
}

fn by_namespace(facts: &Workloads) -> BTreeMap<&str, Namespace<'_>> {
    let mut all: BTreeMap<&str, Namespace> = BTreeMap::new();
    for service in &facts.services {
        all.entry(&service.metadata.namespace)
            .or_default()
            .services
            .push(service);
    }
    for budget in &facts.budgets {
        all.entry(&budget.metadata.namespace)
            .or_default()
            .budgets
            .push(budget);
    }
    all
}

fn by_id(kind: WorkloadKind, all: &[Workload]) -> impl Iterator<Item = (WorkloadId, &Workload)> {
    all.iter().map(move |workload| {
        let Metadata {
            namespace, name, ..
        } = &workload.metadata;
        (WorkloadId::new(kind.clone(), namespace, name), workload)
    })
}

impl<'a> Index<'a> {
    fn new(
        facts: &'a Workloads,
        nodes: &BTreeMap<NodeName, Node>,
        placement: &'a Placement,
    ) -> Self {
        let claims = facts
            .claims
            .iter()
            .map(|claim| ((&*claim.metadata.namespace, &*claim.metadata.name), claim));
        let baselines = nodes.values().filter_map(Baseline::of);
        let recorded = baselines.flat_map(|baseline| baseline.workloads);
        let selectors = facts
            .network_policies
            .iter()
            .flat_map(|policy| policy.selectors());
        Self {
            placement,
            namespaces: by_namespace(facts),
            hash_selectors: selectors
                .filter(|selector| selector.reads(HASH_LABEL))
                .collect(),
            owners: by_id(WorkloadKind::Deployment, &facts.deployments)
                .chain(by_id(WorkloadKind::StatefulSet, &facts.stateful_sets))
                .collect(),
            claims: claims.collect(),
            volumes: facts
                .volumes
                .iter()
                .map(|volume| (&*volume.metadata.name, volume))
                .collect(),
            recorded: recorded
                .map(|count| (count.workload, count.ready))
                .collect(),
        }
    }

    fn claims(&self, pod: &'a Pod) -> impl Iterator<Item = &'a Claim> {
        let names = pod.claim_names();
        names.filter_map(|name| self.claims.get(&(&pod.metadata.namespace, name)).copied())
    }

    fn bound_claims(
        &self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a Claim, &'a PersistentVolume)> {
        let claims = self.claims(pod);
        claims.filter_map(|claim| Some((claim, *self.volumes.get(&*claim.spec.volume_name)?)))
    }

    fn volumes(&self, pod: &'a Pod) -> Vec<&'a PersistentVolume> {
        self.bound_claims(pod).map(|(_, volume)| volume).collect()
    }

    fn services(&self, namespace: &str) -> impl Iterator<Item = &'a Service> {
        let found = self.namespaces.get(namespace).into_iter();
        found.flat_map(|namespace| namespace.services.iter().copied())
    }

    fn budgets(&self, namespace: &str) -> impl Iterator<Item = &'a DisruptionBudget> {
        let found = self.namespaces.get(namespace).into_iter();
        found.flat_map(|namespace| namespace.budgets.iter().copied())
    }

    /// Whether detaching the pod would change what selects it.
    fn is_selected_by_hash(&self, pod: &Pod) -> bool {
        let detached = pod.without_hash();
        let (before, after) = (&pod.metadata.labels, &detached.metadata.labels);
        let mut services = self.services(&pod.metadata.namespace);
        let mut budgets = self.budgets(&pod.metadata.namespace);
        let mut policies = self.hash_selectors.iter();
        services.any(|service| service.covers(pod) != service.covers(&detached))
            || budgets.any(|budget| budget.covers(pod) != budget.covers(&detached))
            || policies.any(|selector| selector.selects(before) != selector.selects(after))
    }

    fn has_exclusive_volume(&self, pod: &'a Pod) -> bool {
        self.claims(pod).any(|claim| !claim.is_shareable_by(pod))
            || pod.spec.volumes.iter().any(|volume| volume.is_disk())
    }

    fn surge(&self, id: &WorkloadId, pods: &[&'a Pod]) -> Surge {
        let (WorkloadKind::Deployment, Some(deployment)) = (&id.kind, self.owners.get(id)) else {
            return Surge::Barred("only a Deployment runs a second copy");
        };
        if deployment.max_surge() == 0 {
            Surge::Barred("its strategy allows no second copy")
        } else if pods.iter().any(|pod| self.has_exclusive_volume(pod)) {
            Surge::Barred("a second copy could not use its volume")
        } else if pods.iter().any(|pod| self.is_selected_by_hash(pod)) {
            Surge::Barred("it is selected by its pod-template-hash")
        } else {
            Surge::UpTo(deployment.max_surge())
        }
    }

    fn pinning(&self, id: &WorkloadId, pods: &[&'a Pod]) -> BTreeMap<NodeName, Pinning> {
        let is_pinned = self
            .owners
            .get(id)
            .is_some_and(|owner| !owner.spec.template.spec.node_name.is_empty());
        let mut by_node = BTreeMap::new();
        for pod in pods {
            let pinning = if is_pinned {
                Some(Pinning::Name)
            } else {
                self.placement.pinning(pod, &self.volumes(pod))
            };
            by_node.extend(pinning.map(|why| (pod.spec.node_name.clone(), why)));
        }
        by_node
    }

    fn writes_to_host(&self, pod: &'a Pod) -> bool {
        pod.written_host_paths().next().is_some()
            || self
                .volumes(pod)
                .iter()
                .any(|volume| volume.spec.host_path.is_some())
    }

    fn limits(&self, id: &WorkloadId, pods: &[&'a Pod]) -> WorkloadLimits {
        let owner = self.owners.get(id);
        let (ready, unready): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| pod.is_ready());
        let recorded = self.recorded.get(id).copied().unwrap_or(0);
        let replicas = owner.map_or(pods.len().max(recorded), |owner| owner.spec.replicas);
        // Where an earlier run has taken pods away, those that are starting are their replacements.
        let broken = if recorded > ready.len() {
            Vec::new()
        } else {
            unready
        };
        let ready = ready.len().max(recorded).min(replicas);
        let budgets = self
            .budgets(&id.namespace)
            .filter(|budget| pods.iter().any(|pod| budget.covers(pod)));
        let services = self
            .services(&id.namespace)
            .filter(|service| pods.iter().any(|pod| service.covers(pod)));
        let claims = pods.iter().flat_map(|pod| self.bound_claims(pod));
        WorkloadLimits {
            ready,
            is_degraded: ready < replicas,
            is_stalled: ready < replicas
                && owner.is_some_and(|owner| owner.spec.pod_management_policy == "OrderedReady"),
            broken: broken.iter().map(|pod| pod.metadata.uid.clone()).collect(),
            extra_allowance: budgets
                .map(|budget| budget.allowance().saturating_sub(1))
                .min()
                .unwrap_or(0),
            surge: self.surge(id, pods),
            min_ready: Duration::from_secs(owner.map_or(0, |owner| owner.spec.min_ready_seconds)),
            services: services.cloned().collect(),
            volumes: claims
                .map(|(claim, volume)| (claim.metadata.name.clone(), volume.clone()))
                .collect(),
            pinning: self.pinning(id, pods),
            writes_to_host: pods.iter().any(|pod| self.writes_to_host(pod)),
            may_be_interrupted: false,
        }
    }
}

impl LimitsByWorkload {
    pub fn new(facts: &Workloads, nodes: &BTreeMap<NodeName, Node>, placement: &Placement) -> Self {
        let index = Index::new(facts, nodes, placement);
        let mut replicas: BTreeMap<WorkloadId, Vec<&Pod>> = BTreeMap::new();
        for pod in facts
            .pods
            .iter()
            .filter(|pod| pod.is_active() && !pod.is_of_daemon_set())
        {
            replicas.entry(pod.workload()).or_default().push(pod);
        }
        for id in index.recorded.keys() {
            replicas.entry(id.clone()).or_default();
        }
        let known = replicas
            .iter()
            .map(|(id, pods)| (id.clone(), index.limits(id, pods)));
        Self {
            known: known.collect(),
            unknown: WorkloadLimits::default(),
        }
    }

    pub fn of(&self, id: &WorkloadId) -> &WorkloadLimits {
        self.known.get(id).unwrap_or(&self.unknown)
    }

    pub fn allowing_interruption_of(mut self, workloads: &BTreeSet<WorkloadId>) -> Self {
        for (id, limits) in &mut self.known {
            limits.may_be_interrupted = workloads.contains(id);
        }
        self
    }
}
