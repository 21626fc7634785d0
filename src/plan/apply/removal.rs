//! What `reset: true` means for one host: its Node, its etcd member and its files.

use std::collections::BTreeMap;

use super::HostDraft;
use crate::config::{HookPoint, Host, HostId};
use crate::facts::Observed;
use crate::plan::{Action, Code, Findings, Inputs, Reason, ReasonKind, Wipe, hooks, membership};

/// The joined hosts, by the name that each one's kubelet has.
#[derive(Default)]
pub(super) struct NodeOwners(BTreeMap<String, Vec<HostId>>);

impl NodeOwners {
    /// Only a removal asks, so without one there is nothing to work out.
    pub fn of(inputs: Inputs) -> Self {
        let mut owners = Self::default();
        if !inputs.cluster.hosts.iter().any(|host| host.reset) {
            return owners;
        }
        for (id, facts) in inputs.observed.reached() {
            if facts.joined()
                && let Some(flags) = facts.flags()
            {
                owners
                    .0
                    .entry(facts.node_name(&flags))
                    .or_default()
                    .push(id);
            }
        }
        owners
    }
}

/// The host's Node, unless another host has taken the name over, or is the same machine.
fn own_node(host: &Host, observed: &Observed, owners: &NodeOwners) -> Option<String> {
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

pub(super) fn decide(
    draft: &mut HostDraft,
    observed: &Observed,
    owners: &NodeOwners,
    findings: &mut Findings,
) {
    let host = draft.host;
    let mut statements = Vec::new();
    draft.plan.node = own_node(host, observed, owners);
    if let Some(name) = &draft.plan.node
        && observed.node(name).value().is_some()
    {
        statements.push(format!("its Node {name} is deleted"));
    }
    if host.role.is_controller() && membership::member_of(host, observed).is_some() {
        statements.push("it leaves etcd".to_owned());
    }
    let mut owed = Vec::new();
    match observed.facts(host.id) {
        Some(facts) if facts.is_installed() => match Wipe::of(host, facts, &[]) {
            Ok(wipe) => {
                statements.push(format!(
                    "k0s and {} are deleted from it",
                    wipe.paths.data_dir
                ));
                draft.wipe = Some(wipe);
            }
            Err(problem) => findings.add(Code::UnsafeWipe.about(host, problem.to_string())),
        },
        Some(facts) if facts.owed_hooks.contains(&HookPoint::AfterReset) => {
            owed = hooks::owed_reasons(host, facts)
        }
        Some(_) => {}
        None => findings
            .add(Code::HostNotCleaned.about(host, "it cannot be reached, so it is not cleaned")),
    }
    let asked = statements
        .into_iter()
        .map(|statement| Reason::new(ReasonKind::Request, statement));
    draft.plan.reasons = asked.chain(owed).collect();
    if !draft.plan.reasons.is_empty() {
        draft.plan.action = Action::Remove;
    }
}
