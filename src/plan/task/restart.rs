//! The steps of a restart, whatever its cause, and those that roll it back.

use std::time::Duration;

use super::safeguards::{self, OldPods};
use super::{gate, hooks, install, leadership, restamp, stage, sysinfo, write};
use crate::config::HookPoint;
use crate::k0s::Version;
use crate::k8s::marks::Registration;
use crate::k8s::resources::{Node, NodeName};
use crate::plan::decisions::Decisions;
use crate::plan::diff::Target;
use crate::plan::maintenance::diff::Reboot;
use crate::plan::policy::quorum::Disruption;
use crate::plan::relocation::task::Rejoin;
use crate::plan::scope::HostWork;
use crate::plan::{
    Action, Fallback, HealthCheck, HostTask, NodeUpdate, ReasonKind, Rollback, RollbackSteps,
    Shortfall, Step, Wave, drain, keys, maintenance, network_pods, worker_profiles,
};
use crate::render::stamp;

/// The host's timer waits this much longer than muster does, so that the two do not race.
const TIMER_MARGIN: Duration = Duration::from_secs(20);

/// The timer's margin for a host that has to be rolled back before its Node turns NotReady.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);

/// Added to the health timeout for a machine to get through its firmware.
const BOOT_TIME: Duration = Duration::from_secs(600);

fn timer(check: &HealthCheck) -> Duration {
    let usual = check.timeout + TIMER_MARGIN;
    check
        .deadline
        .map_or(usual, |deadline| usual.min(deadline + DEADLINE_MARGIN))
}

/// One host's restart.
struct Restart<'a> {
    decided: &'a Decisions<'a>,
    work: &'a HostWork<'a>,
    target: &'a Target<'a>,
    /// The node on which pods are checked, if they are.
    checked_node: Option<&'a NodeName>,
}

impl Restart<'_> {
    fn may_migrate_data(&self) -> bool {
        self.work.host.role.is_controller() && self.work.changes_minor_version()
    }

    /// Whether it restarts in place, and a full drain would protect pods from a slow or bad start.
    fn can_fall_back(&self) -> bool {
        let drains = &self.decided.drains;
        self.work.is_in_place() && drains.drains(self.work) && drains.may_evict()
    }

    /// Whether the node keeps its pods, so that it can be tried before its turn.
    fn tries_pod_early(&self) -> bool {
        let is_emptied = self.decided.drains.drains(self.work) && !self.work.is_in_place();
        !is_emptied
            && self.work.keeps_containers()
            && !self.work.host.hooks.contains_key(&HookPoint::BeforeRestart)
    }

    fn try_pod(&self) -> Option<Step> {
        let node = self.checked_node?.clone();
        Some(Step::TryPod { node })
    }

    fn health_after_restart(&self, reboots: bool) -> Box<HealthCheck> {
        let (options, Target { facts, desired, .. }) = (self.decided.inputs.options(), self.target);
        let mut check = HealthCheck::of_desired(desired, options);
        check.old_instance = facts
            .process
            .as_ref()
            .map(|process| process.instance.clone());
        if self.can_fall_back() {
            check.deadline = self.work.verdict.map(|verdict| verdict.deadline);
        }
        if reboots {
            check.old_boot = Some(facts.boot.clone());
            check.timeout += BOOT_TIME;
        }
        if let Some(node) = &mut check.node {
            node.ready = options.wait || self.work.live_node.is_some_and(Node::is_ready);
            if self.work.action == Action::Upgrade {
                node.version = desired.version.as_ref().map(Version::kubernetes);
            }
        }
        check
    }

    fn health_after_rollback(&self) -> Option<Box<HealthCheck>> {
        if self.work.down {
            return None;
        }
        let mut check = HealthCheck::of_observed(self.target.facts, self.decided.inputs.options());
        if let Some(node) = &mut check.node {
            node.ready = self.decided.drains.drains(self.work);
        }
        Some(check)
    }

    /// The node on which pods are checked once k0s has its new files.
    fn node_after_restart(&self) -> Option<&NodeName> {
        let checked = self.checked_node?;
        Some(self.work.new_name().unwrap_or(checked))
    }

    fn await_pods(&self, node: Option<&NodeName>, old_pods: OldPods) -> Option<Step> {
        Some(safeguards::await_pods(
            self.decided.inputs,
            self.work,
            node?,
            old_pods,
        ))
    }

    fn gated(&self, steps: Vec<Step>) -> Vec<Step> {
        match self.work.wave() {
            Wave::RecoverControllers => gate::around(self.decided.diff, steps, Disruption::Recover),
            Wave::RollControllers => gate::around(self.decided.diff, steps, Disruption::Restart),
            _ => steps,
        }
    }

    fn take_out_of_service(&self) -> Vec<Step> {
        let Self { decided, work, .. } = *self;
        let mut steps = Vec::from_iter(self.target.relocation.delete_old_twin());
        steps.extend(safeguards::checks(decided.inputs, work));
        steps.extend(drain::task::steps(decided.inputs, &decided.drains, work));
        steps.extend(drain::task::await_detach(
            decided.inputs,
            &decided.drains,
            work,
        ));
        steps.extend(hooks::before_restart(work.host));
        if work.action == Action::Upgrade {
            steps.extend(hooks::step(work.host, HookPoint::BeforeUpgrade));
        }
        steps.extend(keys::task::replace_pods(&decided.scope, work));
        if !self.tries_pod_early() {
            steps.extend(self.try_pod());
        }
        if let Some(node) = self.checked_node {
            steps.push(Step::TakeBaseline {
                node: node.clone(),
                reboots: work.reboot() == Reboot::Yes,
            });
        }
        // After the baseline, so that the host has to be as good as it was before the command.
        steps.extend(maintenance::task::command(
            decided.diff,
            work,
            self.checked_node,
        ));
        self.gated(steps)
    }

    fn return_to_service(&self, trial: Vec<Step>, has_timer: bool) -> Vec<Step> {
        let (decided, work, target) = (self.decided, &self.work.renamed(), self.target);
        let due: &[HookPoint] = match work.action {
            Action::Upgrade => &[HookPoint::AfterUpgrade, HookPoint::AfterRestart],
            _ => &[HookPoint::AfterRestart],
        };
        let mut steps = Vec::new();
        if trial.is_empty() {
            steps.push(Step::Confirm);
        } else if has_timer {
            steps.push(Step::Disarm);
        }
        steps.extend(write::update_node(target));
        steps.extend(hooks::owed_steps(work.host, target.facts, due));
        if !trial.is_empty() {
            steps.extend(trial);
            steps.push(Step::Confirm);
        }
        steps.extend(target.relocation.finish_renaming(work.host));
        let shortfall = if work.down {
            Shortfall::Warns
        } else {
            Shortfall::Fails
        };
        steps.extend(safeguards::await_workloads(decided, work, shortfall));
        steps
    }

    fn revert_node(&self) -> Option<Step> {
        let desired = &self.target.desired;
        Some(Step::UpdateNode(Box::new(NodeUpdate {
            name: desired.node.clone()?,
            desired: self.target.registered.clone(),
            previous: Registration::of(&desired.flags, desired.role),
            version: self.target.facts.version(),
        })))
    }

    fn rollback_steps(&self) -> RollbackSteps {
        let Self { decided, work, .. } = *self;
        let mut before = Vec::from_iter(self.revert_node());
        before.extend(drain::task::steps(
            decided.inputs,
            &decided.drains,
            &work.renamed(),
        ));
        before.extend(hooks::before_restart(work.host));
        let relocation = &self.target.relocation;
        let undo = match &relocation.member_back {
            Some(back) if decided.scope.quorum().voters > 1 => vec![Step::MoveMember(back.clone())],
            _ => Vec::new(),
        };
        let mut after = Vec::from_iter(relocation.abandon());
        if decided.drains.drains(work) {
            after.extend(work.node.cloned().map(|node| Step::Uncordon { node }));
        }
        if work.host.hooks.contains_key(&HookPoint::AfterRestart) {
            after.push(hooks::owed_step(work.host, HookPoint::AfterRestart));
        }
        after.extend(safeguards::await_workloads(decided, work, Shortfall::Warns));
        RollbackSteps {
            before: self.gated(before),
            before_if_down: gate::if_down(decided.diff, work.host),
            attempts: Vec::from_iter(worker_profiles::task::withdraw(&decided.scope, work)),
            undo,
            proof: Vec::from_iter(self.await_pods(self.checked_node, OldPods::MayBeGone)),
            after,
        }
    }

    /// The steps from the commit to the end of the task.
    fn commit_and_restart(&self, reboots: bool) -> Vec<Step> {
        let (decided, work, target) = (self.decided, self.work, self.target);
        let check = self.health_after_restart(reboots);
        let timer = (!self.may_migrate_data()).then(|| timer(&check));
        let mut steps = Vec::new();
        // The profile is in the API, so a rollback does not bring the old one back.
        if work.has_reason(ReasonKind::Profile) {
            steps.extend(restamp::record_lack(target.facts, stamp::SETTINGS));
        }
        let (relocation, rejoin) = (
            &target.relocation,
            Rejoin::of(&decided.scope, work.host, target),
        );
        let takes_token = rejoin.stage_token.is_some();
        steps.extend(rejoin.stage_token);
        steps.extend(relocation.begin());
        let mut commit = write::commit(&decided.scope, work, target);
        commit.changes.extend(rejoin.changes);
        steps.push(Step::Commit { commit, timer });
        if work.defers_hook() {
            steps.extend(hooks::step(work.host, HookPoint::BeforeApply));
        }
        steps.extend(sysinfo::when_committed(decided, work, target));
        steps.extend(worker_profiles::task::withdraw(&decided.scope, work));
        let mut move_member = relocation.member.clone().map(Step::MoveMember);
        // A lone member has no peer that calls it, and may be unable to start before its restart.
        steps.extend(move_member.take_if(|_| decided.scope.quorum().voters > 1));
        let paths = target.desired.paths.clone();
        steps.push(if reboots {
            Step::Reboot(paths)
        } else {
            Step::Restart(paths)
        });
        // A controller's API may be down until it is healthy.
        if !reboots && !work.host.role.is_controller() && !relocation.moves_node() {
            steps.extend(
                self.checked_node
                    .cloned()
                    .map(|node| Step::OrderPod { node }),
            );
        }
        let trial = safeguards::trial(decided.inputs, &work.renamed(), &check);
        steps.push(Step::AwaitHealth(check));
        steps.extend(leadership::prove_in_rollout(&decided.scope, work));
        steps.extend(relocation.finish_readdressing());
        let old_pods = if relocation.moves_node() {
            OldPods::MayBeGone
        } else {
            OldPods::MustReturn
        };
        steps.extend(self.await_pods(self.node_after_restart(), old_pods));
        if network_pods::task::renews_in_restart(work) {
            steps.extend(network_pods::task::step(&decided.scope, work));
        }
        steps.extend(self.return_to_service(trial, timer.is_some()));
        steps.extend(move_member);
        if takes_token {
            steps.extend(install::spend_token(decided.inputs, work.host, target));
        }
        steps.extend(keys::task::await_serving_certificate(&decided.scope, work));
        steps
    }

    fn if_reboot_pending(&self) -> Step {
        let node = self.checked_node.cloned();
        let mut steps = Vec::from_iter(node.map(|node| Step::ExpectReboot { node }));
        steps.extend(self.commit_and_restart(true));
        Step::IfRebootPending(steps)
    }
}

fn fallback(decided: &Decisions, work: &HostWork, target: &Target) -> Box<Fallback> {
    Box::new(Fallback {
        staging: Vec::from_iter(stage::again(&decided.scope, work, target)),
        task: task(decided, &work.drained_in_full(), target),
    })
}

pub fn task(decided: &Decisions, work: &HostWork, target: &Target) -> HostTask {
    let restart = Restart {
        decided,
        work,
        target,
        checked_node: safeguards::checked_node(decided.inputs, work),
    };
    let mut steps = restart.take_out_of_service();
    if work.reboot() == Reboot::IfPending {
        steps.push(restart.if_reboot_pending());
    }
    steps.extend(restart.commit_and_restart(work.reboot() == Reboot::Yes));
    let health = restart.health_after_rollback();
    let rollback = if restart.may_migrate_data() {
        Rollback::OnlyBeforeRestart { health }
    } else {
        Rollback::RestoreFiles { health }
    };
    let mut preparation = Vec::new();
    if restart.tries_pod_early() {
        preparation.extend(restart.try_pod());
    }
    HostTask {
        preparation,
        fallback: restart
            .can_fall_back()
            .then(|| fallback(decided, work, target)),
        rollback_steps: restart.rollback_steps(),
        ..HostTask::of_action(work.host.id, work.action, steps, rollback)
    }
}
