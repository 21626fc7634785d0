//! The interruptions that take a consent: those that room on another node would avoid, those that
//! break a disruption budget, and the end of a pod that nothing replaces.

use super::maintenance::Reboot;
use super::{Draft, HostDraft};
use crate::config::DrainStrategy;
use crate::facts::Workloads;
use crate::facts::resources::Pod;
use crate::plan::drain::placement::Pinning;
use crate::plan::drain::{DrainPlan, Fate};
use crate::plan::{Action, Code, Finding, WorkloadPlan};

/// How long systemd waits between SIGTERM and SIGKILL, by default.
const SHUTDOWN_SECONDS: u64 = 90;

impl Draft<'_> {
    /// A lone node has no other to move its pods to, which is a plain limit.
    fn has_several_nodes(&self) -> bool {
        match self.inputs.observed.nodes.value() {
            Some(nodes) => nodes.len() > 1,
            None => {
                self.hosts
                    .iter()
                    .filter(|one| one.host.role.runs_pods())
                    .count()
                    > 1
            }
        }
    }

    /// Whether its containers are stopped with no drain, though they may be serving. A host that is
    /// down cannot stop its pods, and they serve for as long as its Node is Ready.
    pub(super) fn stops_undrained(&self, draft: &HostDraft) -> bool {
        let node = draft
            .plan
            .node
            .as_ref()
            .map(|name| self.inputs.observed.node(name));
        let may_serve = node.is_some_and(|node| {
            node.cause().is_some() || node.value().is_some_and(|node| node.is_ready())
        });
        self.inputs.cluster.options.drain.enabled
            && draft.plan.action.restarts()
            && !draft.plan.drain
            && !self.keeps_containers(draft)
            && may_serve
    }

    /// For hosts whose pods cannot be listed. One that comes back on its old version keeps its containers.
    pub(super) fn unseen_interruptions(&self) -> Vec<Finding> {
        if !self.has_several_nodes() {
            return Vec::new();
        }
        let stopped = self.hosts.iter().filter(|one| self.stops_undrained(one));
        // Without the API only the controllers go, and the others are planned again.
        let first = stopped.filter(|one| {
            !self.recovers_quorum_first()
                || (one.plan.down && one.host.role.is_controller() && one.part.is_due())
        });
        let problem = "its containers would stop with no drain, and its pods cannot be listed";
        first
            .map(|one| Code::InterruptWorkloads.about(one.host, problem))
            .collect()
    }

    pub(super) fn avoidable_interruptions(
        &self,
        draft: &HostDraft,
        drain: &DrainPlan,
        plans: &[WorkloadPlan],
    ) -> Vec<Finding> {
        // What a removal strands has findings of its own.
        if draft.plan.action == Action::Remove || !self.has_several_nodes() {
            return Vec::new();
        }
        let mut findings = Vec::new();
        for plan in plans
            .iter()
            .filter(|plan| plan.fate == Fate::Interrupt && !plan.one_off)
        {
            let (id, node, profile) = (&plan.id, &drain.node, drain.profiles.of(&plan.id));
            let why = match profile.pinning.get(node) {
                _ if !profile.could_stay_up(node) || profile.ready == 0 => continue,
                Some(Pinning::NoRoom) => "no other node can take its pods",
                _ if !draft.plan.drain => "that node cannot be drained",
                _ => continue,
            };
            findings.push(
                Code::InterruptWorkloads
                    .about(id, format!("{id} would be interrupted on {node}, as {why}")),
            );
        }
        findings
    }

    /// An eviction asks the budgets, so only pods that stop where they are can break one.
    pub(super) fn broken_budgets(
        &self,
        draft: &HostDraft,
        drain: &DrainPlan,
        pods: &[&Pod],
        workloads: &Workloads,
    ) -> Vec<Finding> {
        if drain.keeps_containers
            || draft.plan.action == Action::Remove
            || !self.has_several_nodes()
        {
            return Vec::new();
        }
        let is_safe = drain.settings.strategy == DrainStrategy::Safe;
        let mut stopped = pods.to_vec();
        stopped.retain(|pod| {
            pod.is_ready() && (!draft.plan.drain || (is_safe && drain.decide(pod, None).stays))
        });
        let mut findings = Vec::new();
        for budget in &workloads.budgets {
            let lost = stopped.iter().filter(|pod| budget.covers(pod)).count();
            if lost == 0 {
                continue;
            }
            let healthy = workloads
                .pods
                .iter()
                .filter(|pod| pod.is_ready() && budget.covers(pod))
                .count();
            if healthy - lost < budget.status.desired_healthy {
                let problem = format!(
                    "its pods would stop past the disruption budget {}",
                    budget.metadata.full_name()
                );
                findings.push(Code::BreakBudgets.about(draft.host, problem));
            }
        }
        findings
    }
}

/// For the pods that end with their node, or that its drain evicts.
pub(super) fn deleted_bare_pods(
    draft: &HostDraft,
    drain: &DrainPlan,
    pods: &[&Pod],
) -> Vec<Finding> {
    let settings = &drain.settings;
    let deletes = !drain.keeps_containers && (draft.plan.drain || drain.is_final);
    if !deletes || settings.force == Some(true) || settings.strategy == DrainStrategy::Evict {
        return Vec::new();
    }
    let bare = pods
        .iter()
        .filter(|pod| pod.is_bare() && pod.is_active() && !pod.is_probe());
    let findings = bare.map(|pod| {
        let id = pod.workload();
        Code::DeleteBarePods.about(
            &id,
            format!(
                "{id} would be deleted from {}, and nothing replaces it",
                drain.node
            ),
        )
    });
    findings.collect()
}

/// A pod that a drain leaves on its data is ended by the host's shutdown, which knows no grace period.
pub(super) fn cut_grace_periods(
    draft: &HostDraft,
    drain: &DrainPlan,
    pods: &[&Pod],
) -> Vec<Finding> {
    if draft.reboot() == Reboot::No
        || !draft.plan.drain
        || drain.settings.strategy != DrainStrategy::Safe
    {
        return Vec::new();
    }
    let cut_short = pods.iter().filter(|pod| {
        pod.grace_period(&drain.settings).as_secs() > SHUTDOWN_SECONDS
            && pod.is_active()
            && !pod.is_of_daemon_set()
            && !pod.is_static()
            && drain.decide(pod, None).stays
    });
    let findings = cut_short.map(|pod| {
        let id = pod.workload();
        let problem = format!(
            "{id} stays on {}, whose shutdown would kill it before its grace period ends",
            drain.node
        );
        Code::CutGracePeriod.about(&id, problem)
    });
    findings.collect()
}
