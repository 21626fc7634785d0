//! What a pod asks of a node, and of the pods around it.

use super::quantity::Amounts;
use super::selector::{HOSTNAME_LABEL, NodeSelector, PodAffinityTerm, SpreadConstraint, has_all};
use super::{Node, Pod};
use crate::config::Taint;

impl Pod {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.spec.tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == taint.effect)
                && (toleration.key.is_empty() || toleration.key == taint.key)
                && (toleration.operator == "Exists" || toleration.value == taint.value)
        })
    }

    /// By its node selector and its required node affinity.
    pub fn accepts(&self, node: &Node) -> bool {
        let required = self.spec.affinity.node_affinity.required.as_ref();
        has_all(&node.metadata.labels, &self.spec.node_selector)
            && required.is_none_or(|selector| selector.selects(node))
    }

    /// Whether it picks its node by name, so that no further node would take it.
    pub fn selects_by_name(&self) -> bool {
        let required = self.spec.affinity.node_affinity.required.as_ref();
        self.spec.node_selector.contains_key(HOSTNAME_LABEL)
            || required.is_some_and(NodeSelector::names_its_nodes)
    }

    pub fn has_default_scheduler(&self) -> bool {
        matches!(self.spec.scheduler_name.as_str(), "" | "default-scheduler")
    }

    /// Whether the scheduler has yet to say where it goes.
    pub fn awaits_scheduler(&self) -> bool {
        let is_new = self.condition("PodScheduled").is_none();
        self.is_active()
            && self.spec.node_name.is_empty()
            && self.has_default_scheduler()
            && (is_new || !self.status.nominated_node_name.is_empty())
    }

    /// Whether the scheduler may delete `other` to make room for it.
    pub fn outranks(&self, other: &Self) -> bool {
        self.spec.preemption_policy != "Never" && self.spec.priority > other.spec.priority
    }

    /// What it takes of a node. An init container runs alone, beside the sidecars before it.
    pub fn requests(&self) -> Amounts {
        let (mut running, mut peak) = (Amounts::one_pod(), self.spec.resources.requests.clone());
        for container in &self.spec.init_containers {
            let mut starting = running.clone();
            starting.add(&container.resources.requests);
            peak.raise_to(&starting);
            if container.restart_policy == "Always" {
                running = starting;
            }
        }
        for container in &self.spec.containers {
            running.add(&container.resources.requests);
        }
        peak.raise_to(&running);
        peak.add(&self.spec.overhead);
        peak
    }

    fn host_ports(&self) -> impl Iterator<Item = (u16, &String)> {
        let ports = self.containers().flat_map(|container| &container.ports);
        ports
            .filter(|port| port.host_port != 0)
            .map(|port| (port.host_port, &port.protocol))
    }

    pub fn shares_host_port(&self, other: &Self) -> bool {
        self.host_ports()
            .any(|port| other.host_ports().any(|theirs| theirs == port))
    }

    pub fn affinities(&self) -> &[PodAffinityTerm] {
        &self.spec.affinity.pod_affinity.required
    }

    pub fn anti_affinities(&self) -> &[PodAffinityTerm] {
        &self.spec.affinity.pod_anti_affinity.required
    }

    /// Its spread constraints that the scheduler may not break.
    pub fn hard_spreads(&self) -> impl Iterator<Item = &SpreadConstraint> {
        let all = self.spec.topology_spread_constraints.iter();
        all.filter(|spread| spread.when_unsatisfiable == "DoNotSchedule")
    }

    /// Whether it matters to it where other pods run.
    pub fn has_topology_rules(&self) -> bool {
        self.hard_spreads().next().is_some()
            || !self.affinities().is_empty()
            || !self.anti_affinities().is_empty()
    }

    /// Whether one of its affinities, or anti-affinities, is about `other`. A term that selects
    /// namespaces is taken to select all.
    pub fn matches(&self, term: &PodAffinityTerm, other: &Self) -> bool {
        let namespace = &other.metadata.namespace;
        let is_near = term.namespace_selector.is_some()
            || term.namespaces.contains(namespace)
            || (term.namespaces.is_empty() && *namespace == self.metadata.namespace);
        let selector = term.label_selector.as_ref();
        is_near && selector.is_some_and(|selector| selector.selects(&other.metadata.labels))
    }

    /// Whether one of its spread constraints counts `other`.
    pub fn counts(&self, spread: &SpreadConstraint, other: &Self) -> bool {
        let (own, theirs) = (&self.metadata.labels, &other.metadata.labels);
        let mut keys = spread.match_label_keys.iter();
        let selector = spread.label_selector.as_ref();
        other.metadata.namespace == self.metadata.namespace
            && other.is_active()
            && selector.is_some_and(|selector| selector.selects(theirs))
            && keys.all(|key| {
                own.get(key)
                    .is_none_or(|value| theirs.get(key) == Some(value))
            })
    }
}
