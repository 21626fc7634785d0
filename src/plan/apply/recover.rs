//! The rounds that come first when the cluster is not at rest: an earlier run's open transactions,
//! and a control plane that is down.

use super::safeguards::Residents;
use super::{Draft, HostDraft, restart};

use crate::facts::{Cause, HostFacts};
use crate::plan::quorum::Disruption;
use crate::plan::{
    Action, Cleanup, Code, Findings, HealthCheck, HostTask, Phase, PhaseName, Plan, Recovery,
    Replan, RollbackSteps, Severity, Step, Wave, backup, hooks,
};

fn returns_to_service(step: &Step) -> bool {
    match step {
        Step::Recover {
            recovery: Recovery::KeepIfHealthy { proof, .. },
            ..
        } => proof.iter().any(|step| matches!(step, Step::Disarm)),
        _ => false,
    }
}

impl Draft<'_> {
    /// Whether an open change has yet to pass the checks, and may have to be rolled back on a host that
    /// is in service.
    pub(super) fn may_drain_to_recover(&self) -> bool {
        let mut hosts = self.inputs.observed.reached();
        self.inputs.cluster.options.drain.enabled
            && !self.inputs.history.has(Replan::TransactionsEnded)
            && hosts.any(|(_, facts)| {
                facts
                    .open_transaction
                    .as_ref()
                    .is_some_and(|open| open.disarmed || self.has_trial())
            })
    }

    /// The rest of the proof that the earlier run was going through, and the way back if that fails.
    fn resumed_proof(
        &self,
        draft: &HostDraft,
        facts: &HostFacts,
        is_in_service: bool,
    ) -> (Vec<Step>, RollbackSteps) {
        let observed = self.inputs.observed;
        if !observed.control_plane.has_ready_api() {
            return Default::default();
        }
        let node = draft
            .plan
            .node
            .as_ref()
            .filter(|name| observed.node(name).value().is_some());
        let mut proof = Vec::new();
        if facts.owes_lead {
            proof.extend(self.lead(draft, Some(facts)).map(Step::Lead));
        }
        if self.inputs.cluster.options.pod_check && !is_in_service {
            proof.extend(node.map(|node| self.await_pods(node, Residents::MustReturn)));
        }
        let trial = self.trial_resumed(draft, facts);
        if trial.is_empty() && !is_in_service {
            return (proof, RollbackSteps::default());
        }
        let uncordon = node.map(|node| Step::Uncordon { node: node.clone() });
        proof.push(Step::Disarm);
        proof.extend(uncordon);
        proof.extend(
            facts
                .owed_hooks
                .iter()
                .map(|point| hooks::owed_step(draft.host, *point)),
        );
        proof.extend(trial);

        // The next round lifts the cordon, and runs the hook that is owed.
        let mut before = Vec::new();
        if observed.workloads.value().is_some()
            && let Some(node) = node
        {
            before.extend([
                Step::Cordon { node: node.clone() },
                Step::Drain(self.drain_plan(draft, node)),
            ]);
        }
        before.extend(restart::before_hook(draft.host));
        if draft.host.role.is_controller() {
            before = self.between_gates(before, Disruption::Restart);
        }
        (
            proof,
            RollbackSteps {
                before,
                before_if_down: self.gate_if_down(draft.host),
                ..RollbackSteps::default()
            },
        )
    }

    fn recovery_task(&self, draft: &HostDraft) -> Option<HostTask> {
        let facts = self.inputs.observed.facts(draft.host.id)?;
        let open = facts.open_transaction.clone()?;
        // Without the API a worker can be neither judged nor drained, and no timer is waiting.
        if open.disarmed
            && !draft.host.role.is_controller()
            && !self.inputs.observed.control_plane.has_ready_api()
        {
            return None;
        }
        let options = &self.inputs.cluster.options;
        let mut health = HealthCheck::of_observed(facts, options);
        let mut task = HostTask::new(draft.host.id, Vec::new());
        let recovery = if !open.restarted {
            Recovery::RollBack
        } else if !facts.timer_armed && !open.disarmed {
            Recovery::Keep(health)
        } else {
            if let Some(node) = &mut health.node {
                node.ready = options.wait;
            }
            let (proof, rollback_steps) = self.resumed_proof(draft, facts, open.disarmed);
            task.rollback_steps = rollback_steps;
            Recovery::KeepIfHealthy { health, proof }
        };
        task.steps.push(Step::Recover {
            transaction: open,
            recovery,
        });
        Some(task)
    }

    /// A change that is back in service is not left open for want of a drain, but the plan says so.
    fn warn_of_missing_drain(&self, task: &HostTask, findings: &mut Findings) {
        let (host, observed) = (&self.inputs.cluster[task.host], self.inputs.observed);
        let cause = observed.nodes.cause().or(observed.workloads.cause());
        let serves_first = task.steps.iter().any(returns_to_service);
        if let Some(cause @ (Cause::Unreachable(_) | Cause::Failed(_))) = cause
            && serves_first
            && host.role.runs_pods()
            && self.inputs.cluster.options.drain.enabled
        {
            findings.add(Code::RollbackUndrained.about(host, format!(
                "if its open change fails, it is rolled back with no drain, since its pods cannot be listed: {cause}"
            )));
        }
    }

    /// Ends them on every host that is not in maintenance, selected or not, as a timer could restart
    /// one at any moment.
    pub(super) fn end_transactions_first(&self, plan: &mut Plan) {
        if self.inputs.history.has(Replan::TransactionsEnded) {
            return;
        }
        let mut tasks: Vec<HostTask> = self
            .hosts
            .iter()
            .filter(|one| !one.host.maintenance)
            .filter_map(|one| self.recovery_task(one))
            .collect();
        tasks.sort_by_key(|task| task.host);
        let mut cleanup = Cleanup::default();
        for task in &tasks {
            self.warn_of_missing_drain(task, &mut plan.findings);
            for step in &task.rollback_steps.before {
                if let Step::Cordon { node } = step {
                    cleanup.release.push((task.host, node.clone()));
                }
            }
        }
        if let Some(phase) = Phase::on_hosts(PhaseName::Recover, self.parallel(), tasks) {
            plan.precede_with(vec![phase], Replan::TransactionsEnded);
            plan.cleanup = Cleanup {
                limit: 1,
                ..cleanup
            };
        }
    }

    /// Whether the controllers come back on the versions that they have, and are upgraded only then:
    /// one at a time, and after a backup. For a version that cannot start any more, the operator waives that backup.
    pub(super) fn recovers_on_installed_version(&self) -> bool {
        let mut down = self.in_wave(Wave::RecoverControllers);
        // Where k0s can take no backup, every upgrade has this consent, and it says nothing more.
        let mut controllers = self.inputs.observed.joined_controllers();
        let is_waived = self.inputs.consents.contains(&Code::UpgradeWithoutBackup)
            && (!self.inputs.cluster.options.backup_before_upgrade
                || controllers.all(|(_, facts)| backup::lack(facts).is_none()));
        self.recovers_quorum_first()
            && !is_waived
            && down.any(|one| one.plan.action == Action::Upgrade)
    }

    pub(super) fn recover_quorum_first(&self, plan: &mut Plan) {
        if !self.recovers_quorum_first() {
            return;
        }
        let down: Vec<_> = self.in_wave(Wave::RecoverControllers).collect();
        let first = [
            self.stage_phase_for(down.iter().copied()),
            self.recover_controllers(),
            self.lead_after(&[Wave::RecoverControllers]),
        ];
        plan.phases
            .retain(|phase| phase.name != PhaseName::RecoverControllers);
        plan.precede_with(
            first.into_iter().flatten().collect(),
            Replan::QuorumRecovered,
        );
        // The unknown facts are asked for again.
        plan.findings.map(|finding| match finding.severity {
            Severity::Blocked => finding.into_warning(),
            _ => finding,
        });
        plan.cleanup.release.clear();
        plan.cleanup
            .tidy
            .retain(|(id, _)| down.iter().any(|one| one.host.id == *id));
    }
}
