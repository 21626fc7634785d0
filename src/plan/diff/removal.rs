//! What `reset: true` means for one host: its Node, its etcd member and its files.

use std::collections::BTreeMap;

use crate::config::{HookPoint, Host, HostId};
use crate::facts::{HostFacts, Observed};
use crate::k8s::resources::NodeName;
use crate::plan::reset::volumes;
use crate::plan::task::hooks;
use crate::plan::{Code, Findings, Inputs, Reason, ReasonKind, Wipe, membership};

/// What is left to take away of a host.
pub struct Removal {
    pub node: Option<NodeName>,
    pub reasons: Vec<Reason>,
    pub wipe: Option<Wipe>,
}

/// The joined hosts, by the name that each one's kubelet has.
#[derive(Default)]
pub struct NodeOwners(BTreeMap<NodeName, Vec<HostId>>);

impl NodeOwners {
    /// Only a removal asks, so without one there is nothing to work out.
    pub fn of(inputs: Inputs) -> Self {
        let mut owners = Self::default();
        if !inputs.cluster.hosts.iter().any(|host| host.reset) {
            return owners;
        }
        for (id, facts) in inputs.observed.reached() {
            if facts.joined()
                && let Some(name) = facts.joined_as()
            {
                owners.0.entry(name).or_default().push(id);
            }
        }
        owners
    }
}

/// The host's Node, unless another host has taken the name over, or is the same machine.
fn own_node(host: &Host, observed: &Observed, owners: &NodeOwners) -> Option<NodeName> {
    let name = membership::node_of(host, observed)?;
    let is_taken = owners
        .0
        .get(&name)
        .into_iter()
        .flatten()
        .any(|id| *id != host.id);
    if is_taken || observed.node(&name).is_absent() {
        None
    } else {
        Some(name)
    }
}

fn wipe(
    host: &Host,
    facts: &HostFacts,
    observed: &Observed,
    findings: &mut Findings,
) -> Option<Wipe> {
    let mut wipe = Wipe::of(host, facts, &[])
        .inspect_err(|problem| findings.add(Code::UnsafeWipe.about(host, problem.to_string())))
        .ok()?;
    if host.role.runs_pods()
        && let Some(workloads) = observed.workloads.value()
    {
        wipe.spare(volumes::marked(workloads));
    }
    Some(wipe)
}

pub fn of(
    host: &Host,
    observed: &Observed,
    owners: &NodeOwners,
    findings: &mut Findings,
) -> Removal {
    let mut statements = Vec::new();
    let node = own_node(host, observed, owners);
    if let Some(name) = &node
        && observed.node(name).value().is_some()
    {
        statements.push(format!("its Node {name} is deleted"));
    }
    if membership::member_of(host, observed).is_some() {
        statements.push("it leaves etcd".to_owned());
    }
    let (mut owed, mut wiped) = (Vec::new(), None);
    match observed.facts(host.id) {
        Some(facts) if facts.is_installed() => wiped = wipe(host, facts, observed, findings),
        Some(facts) if facts.owed_hooks.contains(&HookPoint::AfterReset) => {
            owed = hooks::owed_reasons(host, facts)
        }
        Some(_) => {}
        None => findings
            .add(Code::HostNotCleaned.about(host, "it cannot be reached, so it is not cleaned")),
    }
    if let Some(wipe) = &wiped {
        statements.push(format!(
            "k0s and {} are deleted from it",
            wipe.paths.data_dir
        ));
    }
    let asked = statements
        .into_iter()
        .map(|statement| Reason::new(ReasonKind::Request, statement));
    Removal {
        node,
        reasons: asked.chain(owed).collect(),
        wipe: wiped,
    }
}
