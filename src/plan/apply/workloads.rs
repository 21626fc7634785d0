//! What the drains will do to pods: the fate of each workload, what is lost, and what may hold a
//! drain up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::maintenance::Reboot;
use super::{Draft, HostDraft, interruptions};
use crate::config::{Drain, DrainStrategy};
use crate::facts::Workloads;
use crate::facts::resources::{DisruptionBudget, Eligibility, Pod, WorkloadId};
use crate::k0s::Role;
use crate::plan::drain::placement::Placement;
use crate::plan::drain::{DrainPlan, Fate, Profiles};
use crate::plan::{Action, Code, Findings, Need, Severity, Wave, WorkloadPlan};

/// The pods that a drain would concern, by node.
fn evictable<'a>(workloads: &'a Workloads, settings: &Drain) -> BTreeMap<&'a str, Vec<&'a Pod>> {
    let mut by_node: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
    for pod in &workloads.pods {
        if workloads.is_selected(pod)
            && pod.eligibility(settings) != Eligibility::Ignored
            && !pod.is_finished()
        {
            by_node.entry(&pod.spec.node_name).or_default().push(pod);
        }
    }
    by_node
}

/// What the drain itself does to a pod.
fn fate(drain: &DrainPlan, pod: &Pod) -> Fate {
    match (drain.settings.strategy, drain.decide(pod, None)) {
        (DrainStrategy::Evict, _) => Fate::Evict,
        (DrainStrategy::Safe, decision) if decision.stays => Fate::Stay,
        (DrainStrategy::Safe, decision) => decision.fate,
    }
}

fn count_losses(draft: &mut HostDraft, drain: &DrainPlan, pods: &[&Pod], findings: &mut Findings) {
    for pod in pods {
        let name = pod.metadata.full_name();
        let stays = fate(drain, pod) == Fate::Stay;
        draft.keeps_pods |= stays;
        draft.plan.pods += usize::from(!stays);
        if let Eligibility::Blocks(why) = pod.eligibility(&drain.settings) {
            findings.add(Code::DrainForbidden.about(
                draft.host,
                format!("the drain would fail: pod {name} {why}"),
            ));
        } else if !stays && pod.is_bare() {
            draft
                .plan
                .losses
                .push(format!("pod {name}, which nothing replaces"));
        } else if !stays && pod.has_empty_dir() {
            draft
                .plan
                .losses
                .push(format!("the emptyDir data of pod {name}"));
        }
    }
}

/// A budget counts a second copy as healthy, so it lets a pod that is replaced first go.
fn warn_of_budgets(
    draft: &HostDraft,
    drain: &DrainPlan,
    pods: &[&Pod],
    budgets: &[DisruptionBudget],
    findings: &mut Findings,
) {
    for budget in budgets.iter().filter(|budget| budget.is_impossible()) {
        let mut fates = pods
            .iter()
            .filter(|pod| budget.covers(pod))
            .map(|pod| fate(drain, pod));
        if fates.any(|fate| fate > Fate::ReplaceFirst) {
            let name = budget.metadata.full_name();
            findings.add(Code::BudgetBlocksDrain.about(
                draft.host,
                format!(
                    "the disruption budget {name} allows no eviction even with all its pods healthy, so the \
                     drain may time out"
                ),
            ));
        }
    }
}

/// The fates of one node's workloads.
fn fates(draft: &HostDraft, drain: &DrainPlan, pods: &[&Pod]) -> Vec<WorkloadPlan> {
    let mut replicas: BTreeMap<WorkloadId, Vec<&Pod>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        replicas.entry(pod.workload()).or_default().push(pod);
    }
    let mut plans = Vec::new();
    for (id, pods) in replicas {
        let is_all_here =
            pods.iter().filter(|pod| pod.is_ready()).count() >= drain.profiles.of(&id).ready;
        for pod in &pods {
            let mut decision = drain.decide(pod, None);
            let mut fallbacks = drain.fallbacks(pod, pods.len() - 1);
            // With no drain, or with no sibling on another node, nothing stands in for a stranded pod.
            if decision.fate != Fate::Stay
                && (!draft.plan.drain || (decision.is_stranded && is_all_here))
            {
                decision.fate = if drain.keeps_containers {
                    Fate::Stay
                } else {
                    Fate::Interrupt
                };
                fallbacks.clear();
            }
            plans.push(WorkloadPlan {
                id: id.clone(),
                fate: decision.fate,
                why: decision.why,
                fallbacks: fallbacks.into_iter().collect(),
                hosts: vec![draft.host.name.clone()],
                pods: 1,
                last_replica: is_all_here && pod.is_ready(),
                stranded: decision.is_stranded,
                one_off: !pod.is_replica(),
            });
        }
    }
    plans
}

impl Draft<'_> {
    /// Kubernetes supports no new minor version of the kubelet under running pods, and the command
    /// of a maintenance run may do anything to them.
    pub(super) fn keeps_containers(&self, draft: &HostDraft) -> bool {
        let Some(target) = &draft.target else {
            return false;
        };
        let changes_minor = draft.plan.action == Action::Upgrade && target.changes_minor_version();
        draft.reboot() == Reboot::No && !self.runs_command(draft) && !changes_minor
    }

    pub(super) fn drain_plan(&self, draft: &HostDraft, node: &str) -> DrainPlan {
        DrainPlan {
            node: node.to_owned(),
            settings: self.inputs.cluster.options.drain.clone(),
            keeps_containers: self.keeps_containers(draft),
            is_final: draft.plan.action == Action::Remove,
            may_delete_bare_pods: self.inputs.cluster.options.drain.force == Some(true)
                || self.inputs.consents.contains(&Code::DeleteBarePods),
            profiles: self.profiles.clone(),
        }
    }

    fn annotate_host(
        &mut self,
        index: usize,
        by_node: &BTreeMap<&str, Vec<&Pod>>,
        placement: &Placement,
        workloads: &Workloads,
        workers_join: bool,
    ) {
        let Some(name) = self.hosts[index].plan.node.clone() else {
            return;
        };
        let drain = self.drain_plan(&self.hosts[index], &name);
        let pods = by_node.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let gets_company = workers_join && !self.hosts[index].host.role.is_controller();
        let node = self.inputs.observed.node(&name);
        let one = &mut self.hosts[index];
        let has_room = gets_company
            || node
                .value()
                .is_none_or(|node| placement.admits_any(node, pods));
        if one.plan.drain && has_room {
            count_losses(one, &drain, pods, &mut self.findings);
            warn_of_budgets(one, &drain, pods, &workloads.budgets, &mut self.findings);
        } else if one.plan.drain {
            self.findings.add(Code::NotDrained.about(
                one.host,
                "no other node could take its pods, so it is not drained",
            ));
            one.plan.drain = false;
        }
        let one = &self.hosts[index];
        let mut findings = interruptions::deleted_bare_pods(one, &drain, pods);
        findings.extend(self.broken_budgets(one, &drain, pods, workloads));
        findings.extend(interruptions::cut_grace_periods(one, &drain, pods));
        if drain.settings.strategy == DrainStrategy::Safe {
            let plans = fates(one, &drain, pods);
            findings.extend(self.avoidable_interruptions(one, &drain, &plans));
            self.workloads.extend(plans);
        }
        self.findings.extend(findings);
    }

    /// A workload is interrupted only if the plan says that it is. To fall back on that takes a consent,
    /// and under a saved plan one for this workload.
    fn allow_interruptions(&mut self) {
        let approved = self.request.approved_interruptions.as_ref();
        let has_consent = self.inputs.consents.contains(&Code::InterruptWorkloads);
        let profiles = Arc::make_mut(&mut self.profiles);
        for workload in &mut self.workloads {
            let is_approved = approved.is_none_or(|approved| approved.contains(&workload.id));
            if !has_consent || !is_approved {
                workload.fallbacks.remove(&Fate::Interrupt);
            }
            if is_approved && workload.may_be_interrupted() {
                profiles.allow_interruption(&workload.id);
            }
        }
    }

    fn disturbs_pods(&self, draft: &HostDraft) -> bool {
        draft.plan.drain || self.stops_undrained(draft)
    }
}

pub(super) fn annotate(draft: &mut Draft) {
    let observed = draft.inputs.observed;
    if observed.nodes.cause().is_some()
        || (observed.workloads.was_asked() && observed.workloads.cause().is_some())
    {
        let unseen = draft.unseen_interruptions();
        draft.findings.extend(unseen);
    }
    let Some(nodes) = observed.nodes.value() else {
        return;
    };
    let rolls_out = draft.findings.of(Severity::Refused).is_empty()
        && draft.hosts.iter().any(|one| draft.disturbs_pods(one));
    // The round that ends open transactions runs in spite of a refusal.
    if !rolls_out && !draft.may_drain_to_recover() {
        return;
    }
    let Some(workloads) = observed.workloads.value() else {
        if !observed.workloads.was_asked() {
            draft.needs.push(Need::Workloads);
        }
        return;
    };
    // Controllers restart before any worker joins.
    let drains_controller = draft
        .hosts
        .iter()
        .any(|one| one.plan.drain && one.plan.wave() == Wave::RollControllers);
    let workers_join = draft.in_wave(Wave::JoinWorkers).next().is_some();
    let placement = Placement::new(nodes, workers_join && !drains_controller);
    draft.profiles = Arc::new(Profiles::new(workloads, nodes, &placement));
    let by_node = evictable(workloads, &draft.inputs.cluster.options.drain);
    for index in 0..draft.hosts.len() {
        if draft.disturbs_pods(&draft.hosts[index]) {
            draft.annotate_host(index, &by_node, &placement, workloads, workers_join);
        }
    }
    draft.workloads = WorkloadPlan::merge(std::mem::take(&mut draft.workloads));
    draft.allow_interruptions();
    // With every node cordoned at once, evicted pods would have nowhere to go. The workers that are
    // down use the budget up, and take none of those places.
    if draft.hosts.iter().any(|one| one.plan.pods > 0) {
        let plans = draft.hosts.iter().map(|one| &one.plan);
        let down = plans.filter(|plan| {
            let node = plan.node.as_ref().and_then(|name| nodes.get(name));
            plan.role == Role::Worker && node.is_some_and(|node| !node.is_ready())
        });
        let most = placement.count().saturating_sub(1).max(1) + down.count();
        draft.worker_budget = draft.worker_budget.min(most);
    }
}
