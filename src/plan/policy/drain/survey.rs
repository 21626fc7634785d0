//! Works out each workload's limits from the facts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::limits::{Interruption, LimitsByWorkload, Surge, WorkloadLimits};
use super::placement::{Pinning, Placement};
use crate::facts::Workloads;
use crate::k8s::baseline::Baseline;
use crate::k8s::detached::HASH_LABEL;
use crate::k8s::resources::{
    Claim, DisruptionBudget, Node, NodeName, PersistentVolume, Pod, Selector, Service, Workload,
    WorkloadId, WorkloadKind,
};
use crate::k8s::wishes::Wish;

/// The facts, by the names that pods know them by.
struct Index<'a> {
    placement: &'a Placement<'a>,
    owners: BTreeMap<WorkloadId, &'a Workload>,
    adopters: &'a [Workload],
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
            owners: facts.owners().collect(),
            adopters: &facts.adopters,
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

    fn wishes(&self, id: &WorkloadId, pods: &[&Pod], wish: Wish) -> bool {
        let owner = self.owners.get(id).map(|owner| &owner.metadata);
        let mut all = pods.iter().map(|pod| &pod.metadata).chain(owner);
        all.any(|metadata| wish.is_made_by(metadata))
    }

    fn would_be_adopted(&self, pod: &Pod) -> bool {
        let detached = pod.without_hash();
        self.adopters
            .iter()
            .any(|other| other.would_adopt(&detached))
    }

    /// A budget counts a second copy as healthy, and would let the original go.
    fn is_undisruptable(&self, pod: &Pod) -> bool {
        let mut budgets = self.budgets(&pod.metadata.namespace);
        budgets.any(|budget| budget.forbids_disruption() && budget.covers(pod))
    }

    fn surge(&self, id: &WorkloadId, pods: &[&'a Pod]) -> Surge {
        let (WorkloadKind::Deployment, Some(deployment)) = (&id.kind, self.owners.get(id)) else {
            return Surge::Barred("only a Deployment runs a second copy");
        };
        if deployment.max_surge() == 0 {
            Surge::Barred("its strategy allows no second copy")
        } else if self.wishes(id, pods, Wish::NoSurge) {
            Surge::Barred("it asks for no second copy")
        } else if pods.iter().any(|pod| self.is_undisruptable(pod)) {
            Surge::Barred("its disruption budget lets no pod go")
        } else if pods.iter().any(|pod| self.would_be_adopted(pod)) {
            Surge::Barred("another controller would adopt its detached pod")
        } else if pods.iter().any(|pod| self.has_exclusive_volume(pod)) {
            Surge::Barred("a second copy could not use its volume")
        } else if pods.iter().any(|pod| self.is_selected_by_hash(pod)) {
            Surge::Barred("it is selected by its pod-template-hash")
        } else {
            Surge::UpTo(deployment.max_surge())
        }
    }

    /// A Service that selects by a label which the template lacks picks whichever pod is given it.
    fn is_lone(&self, service: &Service, id: &WorkloadId, pods: &[&Pod]) -> bool {
        let misses_copies = match (&id.kind, self.owners.get(id)) {
            (WorkloadKind::Deployment, Some(owner)) => {
                !service.selects(&owner.spec.template.metadata.labels)
            }
            _ => false,
        };
        let picked = pods.iter().filter(|pod| service.covers(pod)).count();
        let is_selective = picked < pods.len() || misses_copies;
        let endpoints = pods
            .iter()
            .filter(|pod| pod.is_ready() && service.covers(pod));
        is_selective && endpoints.count() <= 1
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

    fn writes_to_host(&self, id: &WorkloadId, pod: &'a Pod) -> bool {
        (pod.written_host_paths().next().is_some()
            && !self.wishes(id, &[pod], Wish::IgnoreHostPaths))
            || self
                .volumes(pod)
                .iter()
                .any(|volume| volume.spec.host_path.is_some())
    }

    fn limits(&self, id: &WorkloadId, pods: &[&'a Pod]) -> WorkloadLimits {
        let owner = self.owners.get(id);
        let (ready_pods, unready): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| pod.is_ready());
        let recorded = self.recorded.get(id).copied().unwrap_or(0);
        let replicas = owner.map_or(pods.len().max(recorded), |owner| owner.spec.replicas);
        // Where an earlier run has taken pods away, those that are starting are their replacements.
        let broken = if recorded > ready_pods.len() {
            Vec::new()
        } else {
            unready
        };
        let ready = ready_pods.len().max(recorded).min(replicas);
        let budgets = self
            .budgets(&id.namespace)
            .filter(|budget| pods.iter().any(|pod| budget.covers(pod)));
        let mut services = Vec::from_iter(self.services(&id.namespace));
        services.retain(|service| pods.iter().any(|pod| service.covers(pod)));
        let lone = services
            .iter()
            .filter(|service| self.is_lone(service, id, pods));
        let claims = pods.iter().flat_map(|pod| self.bound_claims(pod));
        let nodes = BTreeSet::from_iter(ready_pods.iter().map(|pod| &pod.spec.node_name));
        WorkloadLimits {
            ready,
            is_spread: nodes.len() > 1,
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
            may_go_short: owner.is_some_and(|owner| owner.max_unavailable() + ready > replicas),
            lone_services: lone.copied().cloned().collect(),
            services: services.into_iter().cloned().collect(),
            volumes: claims
                .map(|(claim, volume)| (claim.metadata.name.clone(), volume.clone()))
                .collect(),
            pinning: self.pinning(id, pods),
            writes_to_host: pods.iter().any(|pod| self.writes_to_host(id, pod)),
            interruption: Interruption::Never,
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
}
