//! The moves that cannot be made, and what a rename would cut off from its node.

use super::diff::peer_address;
use crate::facts::Workloads;
use crate::k8s::marks::Registration;
use crate::k8s::relocation::{self, Moving};
use crate::k8s::resources::{Node, NodeName};
use crate::plan::diff::Target;
use crate::plan::reset::volumes;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Finding, Findings, Need};

/// etcd cannot listen on such an address, and the kubelet gives its Node none.
fn address_not_held(work: &HostWork, Target { facts, desired, .. }: &Target) -> Option<Finding> {
    let peer = peer_address(facts, desired);
    let pair = desired.flags.kubelet_arg("--node-ip");
    let in_use = facts.flags()?.kubelet_arg("--node-ip");
    let new_pair = pair.filter(|pair| Some(*pair) != in_use);
    let mut node_ips = new_pair.into_iter().flat_map(|pair| pair.split(','));
    let lost = |address: &&str| facts.has_lost(address);
    let address = peer.as_deref().filter(lost).or(node_ips.find(lost))?;
    let finding =
        Code::AddressNotHeld.about(work.host, format!("it does not have the address {address}"));
    Some(finding.warning_unless(work.action.starts_k0s()))
}

/// The members agree on a new URL as on any write, and the one that moves is gone from then until it
/// has restarted.
fn member_cannot_move(scope: &Scope, work: &HostWork, target: &Target) -> Option<Finding> {
    target.relocation.member.as_ref()?;
    let quorum = scope.quorum();
    let (why, fix) = if quorum.voters == 1 {
        return None;
    } else if !quorum.holds() {
        (
            "etcd has no quorum",
            "`muster recover` brings the cluster back at its new addresses",
        )
    } else if quorum.voters == 2 && work.action.restarts() {
        (
            "the other member has no quorum without it, so a failed move could not be taken back",
            "Add a third controller first",
        )
    } else {
        return None;
    };
    Some(
        Code::CannotMove
            .about(work.host, format!("its etcd member cannot move: {why}"))
            .with_fix(fix),
    )
}

fn name_taken(scope: &Scope, work: &HostWork, name: &NodeName) -> Option<Finding> {
    let other = scope.inputs.observed.node(name).value().copied()?;
    if Moving::is_twin_of(other, work.node?) {
        return None;
    }
    let finding = Code::SharedName.about(work.host, format!("a Node called {name} exists already"));
    Some(finding.with_fix("Choose another name, or delete that Node if its host is gone"))
}

/// What selects the Node by its old name finds it no more.
fn stranded(work: &HostWork, before: &Node, after: &Node, workloads: &Workloads) -> Vec<Finding> {
    let (host, old) = (work.host, before.name());
    let fix = format!(
        "Add the flag `--labels=kubernetes.io/hostname={old}` to keep that label, or move the workload first"
    );
    let mut findings = Vec::new();
    for volume in workloads
        .volumes
        .iter()
        .filter(|volume| volume.spec.claim_ref.is_some())
    {
        if volume.is_reachable_from(before) && !volume.is_reachable_from(after) {
            let problem = format!(
                "{} is tied to the name {old}, so no pod could reach it",
                volumes::describe(volume)
            );
            findings.push(Code::StrandData.about(host, problem).with_fix(&fix));
        }
    }
    let pods = workloads
        .pods
        .iter()
        .filter(|pod| pod.spec.node_name == old && pod.is_active());
    for pod in pods.filter(|pod| pod.is_replica() && !pod.is_of_daemon_set() && !pod.is_static()) {
        let id = pod.workload();
        if !pod.accepts(after) && pod.accepts(before) {
            let problem = format!("{id} selects this node by the name {old}");
            findings.push(Code::StrandPods.about(host, problem).with_fix(&fix));
        } else if pod.written_host_paths().next().is_some() && !pod.selects_by_name() {
            let problem = format!(
                "{id} writes to this node's disk, and may start on another without that data"
            );
            findings.push(Code::StrandData.about(host, problem).with_fix(format!(
                "Pin it to the label kubernetes.io/hostname={old} first"
            )));
        }
    }
    findings
}

fn rename(scope: &Scope, work: &HostWork, target: &Target, name: &NodeName) -> Vec<Finding> {
    let mut findings = Vec::from_iter(name_taken(scope, work, name));
    if let (Some(before), Some(workloads)) =
        (work.live_node, scope.inputs.observed.workloads.value())
    {
        let (mut after, desired) = (relocation::renamed(before, name), &target.desired);
        let labels = Registration::of(&desired.flags, desired.role).labels;
        after.metadata.labels.extend(labels);
        findings.extend(stranded(work, before, &after, workloads));
    }
    findings
}

fn name_kept(work: &HostWork, Target { facts, desired, .. }: &Target) -> Option<Finding> {
    let (name, hostname) = (desired.node.as_ref()?, NodeName::new(&facts.hostname));
    (work.host.stated_node_name().is_none() && *name != hostname).then(|| {
        let note = Code::NodeNameKept.about(
            work.host,
            format!("its Node stays {name}, though the host is called {hostname}"),
        );
        note.with_fix(format!(
            "`hostname: {hostname}` renames it, and `hostname: {name}` says that this is meant"
        ))
    })
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    for work in scope.hosts_where(|work| work.is_joined()) {
        let Some(target) = work.planned_target() else {
            continue;
        };
        findings.extend(address_not_held(work, target));
        findings.extend(member_cannot_move(scope, work, target));
        findings.extend(name_kept(work, target));
        if let Some(name) = work.new_name() {
            findings.extend(rename(scope, work, target, name));
        }
    }
    findings
}

pub fn need(scope: &Scope) -> Option<Need> {
    let renames = scope
        .hosts
        .iter()
        .any(|work| work.new_name().is_some() && work.live_node.is_some());
    (renames && !scope.inputs.observed.workloads.was_asked()).then_some(Need::Workloads)
}
