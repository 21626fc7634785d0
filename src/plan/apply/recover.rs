//! The rounds that come first when the cluster is not at rest: an earlier run's open transactions,
//! and a control plane that is down.

use super::Draft;
use crate::facts::{HostFacts, OpenTransaction};
use crate::plan::{
    Cleanup, HealthCheck, HostTask, Phase, PhaseName, Plan, Recovery, Replan, Step, Wave,
};

impl Draft<'_> {
    fn recovery(&self, facts: &HostFacts, open: &OpenTransaction) -> Recovery {
        if !open.restarted {
            return Recovery::RollBack;
        }
        let options = &self.inputs.cluster.options;
        let mut check = HealthCheck::of_observed(facts, options);
        if !facts.timer_armed {
            return Recovery::Keep(check);
        }
        if let Some(node) = &mut check.node {
            node.ready = options.wait;
        }
        Recovery::KeepIfHealthy(check)
    }

    /// Ends them on every host, selected or not, as a timer could restart one at any moment.
    pub(super) fn end_transactions_first(&self, plan: &mut Plan) {
        if self.inputs.history.has(Replan::TransactionsEnded) {
            return;
        }
        let mut tasks = Vec::new();
        for (id, facts) in self.inputs.observed.reached() {
            if let Some(open) = &facts.open_transaction {
                let step = Step::Recover {
                    transaction: open.id.clone(),
                    recovery: self.recovery(facts, open),
                };
                tasks.push(HostTask::new(id, vec![step]));
            }
        }
        if let Some(phase) = Phase::on_hosts(PhaseName::Recover, self.parallel(), tasks) {
            plan.precede_with(vec![phase], Replan::TransactionsEnded);
            plan.cleanup = Cleanup::default();
        }
    }

    pub(super) fn recover_quorum_first(&self, plan: &mut Plan) {
        if !self.recovers_quorum_first() {
            return;
        }
        let down: Vec<_> = self.in_wave(Wave::RecoverControllers).collect();
        let first = [
            self.stage_phase_for(down.iter().copied()),
            self.recover_controllers(),
        ];
        plan.phases
            .retain(|phase| phase.name != PhaseName::RecoverControllers);
        plan.precede_with(
            first.into_iter().flatten().collect(),
            Replan::QuorumRecovered,
        );
        plan.notes.postpone_blocked();
        plan.cleanup.release.clear();
        plan.cleanup
            .tidy
            .retain(|(id, _)| down.iter().any(|one| one.host.id == *id));
    }
}
