//! The groups of pods of which some have to stay Ready: the endpoints of each Service, and the pods
//! of each disruption budget.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::facts::Workloads;
use crate::k8s::resources::{DisruptionBudget, Pod, Service, WorkloadId};

#[derive(Clone)]
enum Group {
    Service(Service),
    Budget(DisruptionBudget),
}

/// One such group.
#[derive(Clone)]
pub struct Minimum {
    group: Group,
    /// Those that had a pod in it when the plan was made.
    pub workloads: BTreeSet<WorkloadId>,
}

impl Minimum {
    pub fn covers(&self, pod: &Pod) -> bool {
        match &self.group {
            Group::Service(service) => service.covers(pod),
            Group::Budget(budget) => budget.covers(pod),
        }
    }

    /// How many of its pods have to be Ready.
    pub fn least(&self) -> usize {
        match &self.group {
            Group::Service(_) => 1,
            Group::Budget(budget) => budget.status.desired_healthy,
        }
    }

    /// Whether it is a Service that sends a node's clients only to that node's pods.
    pub fn is_local(&self) -> bool {
        matches!(&self.group, Group::Service(service) if service.is_local())
    }

    pub fn is_budget(&self) -> bool {
        matches!(self.group, Group::Budget(_))
    }
}

impl fmt::Display for Minimum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.group {
            Group::Service(service) => write!(f, "Service {}", service.metadata.full_name()),
            Group::Budget(budget) => {
                write!(f, "the disruption budget {}", budget.metadata.full_name())
            }
        }
    }
}

/// All of them, by namespace.
#[derive(Clone, Default)]
pub struct Minimums(BTreeMap<String, Vec<Minimum>>);

impl Minimums {
    /// A Service that sends requests to pods which are not Ready has no minimum.
    pub fn new(facts: &Workloads) -> Self {
        let mut all = Self::default();
        for service in &facts.services {
            if !service.spec.publish_not_ready_addresses {
                all.add(&service.metadata.namespace, Group::Service(service.clone()));
            }
        }
        for budget in &facts.budgets {
            all.add(&budget.metadata.namespace, Group::Budget(budget.clone()));
        }
        for pod in &facts.pods {
            let nearby = all.0.get_mut(&pod.metadata.namespace).into_iter().flatten();
            for minimum in nearby.filter(|minimum| minimum.covers(pod)) {
                minimum.workloads.insert(pod.workload());
            }
        }
        all
    }

    fn add(&mut self, namespace: &str, group: Group) {
        let workloads = BTreeSet::new();
        let nearby = self.0.entry(namespace.to_owned()).or_default();
        nearby.push(Minimum { group, workloads });
    }

    /// Those that count one of these pods.
    pub fn counting(&self, pods: &[&Pod]) -> Vec<&Minimum> {
        let namespaces = BTreeSet::from_iter(pods.iter().map(|pod| &pod.metadata.namespace));
        let nearby = namespaces.into_iter().filter_map(|name| self.0.get(name));
        nearby
            .flatten()
            .filter(|minimum| pods.iter().any(|pod| pod.is_ready() && minimum.covers(pod)))
            .collect()
    }
}
