//! One host by itself: its disks, its address, its certificates and its processes.

use super::disks;
use crate::config::Host;
use crate::facts::authority::ClusterId;
use crate::facts::{HostFacts, Symptoms, certificate};
use crate::k0s::Role;
use crate::k8s::hold::Hold;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::check::certificates;
use crate::plan::{Code, Finding, HealthCheck, Inputs, identity, membership, relocation};

/// k0s starts a component again after 5 s, so a second exit within twenty seconds is a loop.
const LOOP_EXITS: usize = 2;
/// A component that is younger may have exited within those twenty seconds.
const YOUNG_SECONDS: f64 = 20.0;

/// A host that has to work: a controller, or a worker that is selected.
pub struct Examined<'a> {
    pub inputs: Inputs<'a>,
    pub entry: &'a Host,
    /// Absent if it does not answer.
    pub facts: Option<&'a HostFacts>,
    pub node_name: Option<NodeName>,
    pub node: Option<&'a Node>,
    cluster_id: Option<ClusterId>,
}

impl<'a> Examined<'a> {
    /// A host that has yet to join is only a difference from the file.
    pub fn all(inputs: Inputs<'a>) -> Vec<Self> {
        let (observed, mut all) = (inputs.observed, Vec::new());
        let cluster_id = identity::cluster_id(observed);
        for entry in &inputs.cluster.hosts {
            if !entry.role.is_controller() && !inputs.works_on(entry.id) {
                continue;
            }
            let (facts, node_name) = (
                observed.facts(entry.id),
                membership::node_of(entry, observed),
            );
            let node = node_name
                .as_ref()
                .and_then(|name| observed.node(name).value().copied());
            let is_listed = node.is_some() || membership::member_of(entry, observed).is_some();
            if is_listed || facts.map_or(!entry.reset, HostFacts::joined) {
                let cluster_id = cluster_id.clone();
                all.push(Self {
                    inputs,
                    entry,
                    facts,
                    node_name,
                    node,
                    cluster_id,
                });
            }
        }
        all
    }

    pub fn is_put_aside(&self) -> bool {
        self.entry.maintenance || self.node.and_then(Hold::of).is_some()
    }

    pub fn symptoms(&self) -> Option<&'a Symptoms> {
        self.inputs.observed.symptoms.get(&self.entry.id)
    }

    /// The programs that k0s has to run here.
    fn expected(&self) -> Vec<&'static str> {
        let Some(facts) = self.facts else {
            return Vec::new();
        };
        let others = HealthCheck::of_observed(facts, self.inputs.options()).components;
        let etcd = facts.has_etcd_data.then_some("etcd");
        etcd.into_iter().chain(others).collect()
    }

    /// Whether its journal may have something to say.
    pub fn is_suspect(&self) -> bool {
        let Some(facts) = self.facts.filter(|facts| facts.joined()) else {
            return false;
        };
        let is_old = facts
            .age()
            .is_some_and(|age| age as f64 >= 2.0 * YOUNG_SECONDS);
        let has_restarted = facts
            .components
            .values()
            .any(|running| running.age < YOUNG_SECONDS);
        let is_unready =
            facts.is_controller() && !self.inputs.observed.control_plane.is_ready(self.entry.id);
        // k0s stops konnectivity itself at times, so only its exits tell of a fault.
        let has_tunnel = facts.is_controller()
            && facts.role() != Some(Role::Single)
            && !facts
                .flags()
                .unwrap_or_default()
                .disables("konnectivity-server");
        let mut expected = self
            .expected()
            .into_iter()
            .chain(has_tunnel.then_some("konnectivity"));
        is_unready
            || (is_old && has_restarted)
            || expected.any(|name| !facts.components.contains_key(name))
    }

    /// The problem, with the last cause in the journal that begins with `component`.
    fn with_cause(&self, problem: String, component: &str) -> String {
        let mut causes = self
            .symptoms()
            .into_iter()
            .flat_map(|symptoms| &symptoms.causes);
        match causes.rfind(|line| line.starts_with(component)) {
            Some(line) => format!("{problem}; the journal says `{line}`"),
            None => problem,
        }
    }

    fn exits(&self, component: &str) -> usize {
        let exits = self
            .symptoms()
            .and_then(|symptoms| symptoms.exits.get(component));
        exits.copied().unwrap_or_default()
    }

    /// The first of these components that keeps exiting or is missing.
    pub fn component_fault(&self, names: &[&str]) -> Option<Finding> {
        let running = &self.facts?.components;
        names.iter().find_map(|name| {
            let (code, state) = match self.exits(name) {
                LOOP_EXITS.. => (Code::ComponentDown, "keeps exiting"),
                _ if running.contains_key(*name) => return None,
                0 => (Code::ComponentDown, "does not run"),
                _ => (
                    Code::Settling,
                    "has exited once, and is about to start again",
                ),
            };
            Some(code.about(self.entry, self.with_cause(format!("{name} {state}"), name)))
        })
    }

    /// The first component that keeps exiting.
    /// In alphabetical order, what others wait for comes first: containerd, etcd, kine and kube-apiserver.
    pub fn looping_component(&self) -> Option<Finding> {
        let mut exits = self.symptoms()?.exits.iter();
        let (name, _) = exits.find(|(_, exits)| **exits >= LOOP_EXITS)?;
        self.component_fault(&[name])
    }

    pub fn any_component_fault(&self) -> Option<Finding> {
        self.looping_component()
            .or_else(|| self.component_fault(&self.expected()))
    }

    pub fn crash_loop(&self) -> Option<Finding> {
        self.facts?.process.is_none().then(|| {
            let problem = self.with_cause("k0s keeps exiting".to_owned(), "");
            let finding = Code::ServiceDown.about(self.entry, problem);
            finding.with_fix("`muster logs` has its output")
        })
    }

    fn stopped(&self, facts: &HostFacts) -> Option<Finding> {
        let state = &facts.service_state;
        let is_stopped = facts.process.is_none() && !state.contains("auto-restart");
        is_stopped.then(|| Code::ServiceDown.about(self.entry, format!("k0s is {state}")))
    }

    fn frozen(&self, facts: &HostFacts) -> Option<Finding> {
        let (name, _) = facts
            .components
            .iter()
            .find(|(_, running)| running.is_frozen)?;
        let finding =
            Code::ComponentDown.about(self.entry, format!("{name} is frozen, as by SIGSTOP"));
        Some(finding.with_fix("Send it SIGCONT, or `muster restart` starts it afresh"))
    }

    fn outside_the_cluster(&self, facts: &HostFacts) -> Option<Finding> {
        if !facts.joined() {
            let problem = "it is part of the cluster, and has lost k0s's data";
            let finding = Code::ServiceDown.about(self.entry, problem);
            return Some(finding.with_fix("`muster apply` joins it again"));
        }
        let ours = self.cluster_id.as_ref()?;
        if identity::is_foreign(ours, self.entry, facts) {
            return Some(identity::other_cluster(self.entry));
        }
        let finding =
            Code::RotationUnfinished.about(self.entry, "it has missed a rotation of the CA");
        (!ours.is_same(&facts.cluster_id()?))
            .then(|| finding.with_fix("`muster apply` joins it again"))
    }

    fn lost_address(&self, facts: &HostFacts) -> Option<Finding> {
        let address = relocation::diff::lost_address(self.entry, facts, self.inputs.observed)?;
        let problem =
            format!("the cluster knows it as {address}, and it no longer has that address");
        let finding = Code::AddressLost.about(self.entry, problem);
        Some(if self.entry.is_at(&address) {
            finding.with_fix("Give the file its new address, and apply")
        } else {
            finding
        })
    }

    /// What is wrong with the host whatever the rest of the cluster does, the deepest cause first.
    pub fn own_fault(&self) -> Option<Finding> {
        let Some(facts) = self.facts else {
            let cause = self.inputs.observed.hosts[&self.entry.id].cause()?;
            return Some(Code::HostUnreachable.about(self.entry, cause.to_string()));
        };
        let expired = || {
            Some(certificates::warning(
                self.entry,
                certificate::expired(facts).min()?,
                -1,
            ))
        };
        self.outside_the_cluster(facts)
            .or_else(|| disks::full(self.entry, facts))
            .or_else(|| self.lost_address(facts))
            .or_else(expired)
            .or_else(|| self.stopped(facts))
            .or_else(|| self.frozen(facts))
    }
}
