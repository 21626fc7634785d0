//! The steps of a restart, whatever its cause, and those that roll it back.

use std::time::Duration;

use super::health::BOOT_TIME;
use super::maintenance::Reboot;
use super::safeguards::Residents;
use super::{Draft, HostDraft, Target};
use crate::config::{HookPoint, Host};
use crate::facts::marks::Registration;
use crate::facts::resources::Node;
use crate::k0s::Version;
use crate::plan::quorum::Disruption;
use crate::plan::{
    Action, HealthCheck, HostTask, NodeUpdate, ReasonKind, Rollback, RollbackSteps, Shortfall,
    Step, Wave, hooks,
};
use crate::render::revision;

/// The host's timer waits this much longer than muster does, so that the two do not race.
const TIMER_MARGIN: Duration = Duration::from_secs(20);

/// `restart.after` undoes what `restart.before` did, so it is owed from before that begins.
pub(super) fn before_hook(host: &Host) -> Vec<Step> {
    let owes = host.hooks.contains_key(&HookPoint::AfterRestart);
    let record = owes.then_some(Step::OweHook(HookPoint::AfterRestart));
    record
        .into_iter()
        .chain(hooks::step(host, HookPoint::BeforeRestart))
        .collect()
}

fn may_migrate_data(draft: &HostDraft, target: &Target) -> bool {
    draft.host.role.is_controller()
        && draft.plan.action == Action::Upgrade
        && target.changes_minor_version()
}

impl Target<'_> {
    fn revert_node(&self) -> Option<Step> {
        Some(Step::UpdateNode(Box::new(NodeUpdate {
            name: self.desired.node.clone()?,
            desired: self.registered.clone(),
            previous: Registration::of(&self.desired.flags, self.desired.role),
            version: self.facts.version(),
        })))
    }
}

impl Draft<'_> {
    fn health_after_restart(
        &self,
        draft: &HostDraft,
        target: &Target,
        reboots: bool,
    ) -> Box<HealthCheck> {
        let options = &self.inputs.cluster.options;
        let mut check = HealthCheck::of_desired(&target.desired, options);
        check.old_instance = target
            .facts
            .process
            .as_ref()
            .map(|process| process.instance.clone());
        if reboots {
            check.old_boot = Some(target.facts.boot.clone());
            check.timeout += BOOT_TIME;
        }
        if let Some(node) = &mut check.node {
            node.ready = options.wait || self.node_of(draft).is_some_and(Node::is_ready);
            if draft.plan.action == Action::Upgrade {
                node.version = target.desired.version.as_ref().map(Version::kubernetes);
            }
        }
        check
    }

    fn health_after_rollback(
        &self,
        draft: &HostDraft,
        target: &Target,
    ) -> Option<Box<HealthCheck>> {
        if draft.plan.down {
            return None;
        }
        let mut check = HealthCheck::of_observed(target.facts, &self.inputs.cluster.options);
        if let Some(node) = &mut check.node {
            node.ready = draft.plan.drain;
        }
        Some(check)
    }

    /// The node on which pods are checked, if they are.
    pub(super) fn checked_node<'d>(&self, draft: &'d HostDraft) -> Option<&'d String> {
        if self.checks_pods(draft) {
            draft.plan.node.as_ref()
        } else {
            None
        }
    }

    fn gated(&self, draft: &HostDraft, steps: Vec<Step>) -> Vec<Step> {
        match draft.plan.wave() {
            Wave::RecoverControllers => self.between_gates(steps, Disruption::Recover),
            Wave::RollControllers => self.between_gates(steps, Disruption::Restart),
            _ => steps,
        }
    }

    fn take_out_of_service(&self, draft: &HostDraft, target: &Target) -> Vec<Step> {
        let mut steps = Vec::from_iter(self.checks(draft));
        steps.extend(self.drain(draft));
        steps.extend(self.await_detach(draft));
        steps.extend(before_hook(draft.host));
        if draft.plan.action == Action::Upgrade {
            steps.extend(hooks::step(draft.host, HookPoint::BeforeUpgrade));
        }
        if let Some(node) = self.checked_node(draft) {
            steps.push(Step::TakeBaseline {
                node: node.clone(),
                reboots: draft.reboot() == Reboot::Yes,
            });
        }
        // After the baseline, so that the host has to be as good as it was before the command.
        steps.extend(self.command(draft, target));
        self.gated(draft, steps)
    }

    fn return_to_service(
        &self,
        draft: &HostDraft,
        target: &Target,
        trial: Vec<Step>,
        has_timer: bool,
    ) -> Vec<Step> {
        let is_upgrade = draft.plan.action == Action::Upgrade;
        let due: &[HookPoint] = if is_upgrade {
            &[HookPoint::AfterUpgrade, HookPoint::AfterRestart]
        } else {
            &[HookPoint::AfterRestart]
        };
        let mut steps = Vec::new();
        if trial.is_empty() {
            steps.push(Step::Confirm);
        } else if has_timer {
            steps.push(Step::Disarm);
        }
        steps.extend(target.update_node());
        steps.extend(target.owed_hooks(draft.host, due));
        if !trial.is_empty() {
            steps.extend(trial);
            steps.push(Step::Confirm);
        }
        let shortfall = if draft.plan.down {
            Shortfall::Warns
        } else {
            Shortfall::Fails
        };
        steps.extend(self.await_workloads(draft, shortfall));
        steps
    }

    /// It holds only a controller that the quorum still rests on.
    pub(super) fn gate_if_down(&self, host: &Host) -> Vec<Step> {
        if host.role.is_controller() {
            self.between_gates(Vec::new(), Disruption::Recover)
        } else {
            Vec::new()
        }
    }

    fn rollback_steps(&self, draft: &HostDraft, target: &Target) -> RollbackSteps {
        let host = draft.host;
        let mut before = Vec::from_iter(target.revert_node());
        before.extend(self.drain(draft));
        before.extend(before_hook(host));

        let mut after = Vec::new();
        if draft.plan.drain {
            after.extend(draft.plan.node.clone().map(|node| Step::Uncordon { node }));
        }
        if host.hooks.contains_key(&HookPoint::AfterRestart) {
            after.push(hooks::owed_step(host, HookPoint::AfterRestart));
        }
        after.extend(self.await_workloads(draft, Shortfall::Warns));
        RollbackSteps {
            before: self.gated(draft, before),
            before_if_down: self.gate_if_down(host),
            attempts: Vec::from_iter(self.withdraw_profile(draft)),
            proof: Vec::from_iter(
                self.checked_node(draft)
                    .map(|node| self.await_pods(node, Residents::MayBeGone)),
            ),
            after,
        }
    }

    /// From the commit to the end of the task.
    fn commit_and_restart(&self, draft: &HostDraft, target: &Target, reboots: bool) -> Vec<Step> {
        let check = self.health_after_restart(draft, target, reboots);
        let timer = (!may_migrate_data(draft, target)).then_some(check.timeout + TIMER_MARGIN);
        let mut steps = Vec::new();
        // The profile is in the API, so a rollback does not bring the old one back.
        if draft.plan.has_reason(ReasonKind::Profile) {
            steps.extend(target.mark_as_lacking(revision::SETTINGS));
        }
        steps.push(Step::Commit {
            commit: target.commit(),
            timer,
        });
        if draft.defers_hook() {
            steps.extend(hooks::step(draft.host, HookPoint::BeforeApply));
        }
        steps.extend(self.preflight_when_committed(draft));
        steps.extend(self.withdraw_profile(draft));
        let paths = target.desired.paths.clone();
        steps.push(if reboots {
            Step::Reboot(paths)
        } else {
            Step::Restart(paths)
        });
        let trial = self.trial(draft, &check);
        steps.push(Step::AwaitHealth(check));
        steps.extend(self.lead_in_rollout(draft));
        steps.extend(
            self.checked_node(draft)
                .map(|node| self.await_pods(node, Residents::MustReturn)),
        );
        steps.extend(self.return_to_service(draft, target, trial, timer.is_some()));
        steps
    }

    fn if_reboot_pending(&self, draft: &HostDraft, target: &Target) -> Step {
        let node = self.checked_node(draft).cloned();
        let mut steps = Vec::from_iter(node.map(|node| Step::ExpectReboot { node }));
        steps.extend(self.commit_and_restart(draft, target, true));
        Step::IfRebootPending(steps)
    }

    pub(super) fn restart(&self, draft: &HostDraft, target: &Target) -> HostTask {
        let mut steps = self.take_out_of_service(draft, target);
        if draft.reboot() == Reboot::IfPending {
            steps.push(self.if_reboot_pending(draft, target));
        }
        steps.extend(self.commit_and_restart(draft, target, draft.reboot() == Reboot::Yes));
        let health = self.health_after_rollback(draft, target);
        let rollback = if may_migrate_data(draft, target) {
            Rollback::OnlyBeforeRestart { health }
        } else {
            Rollback::RestoreFiles { health }
        };
        HostTask {
            rollback_steps: self.rollback_steps(draft, target),
            ..draft.task(steps, rollback)
        }
    }
}
