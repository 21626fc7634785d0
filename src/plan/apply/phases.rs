//! The phases of an apply, in order, and how each is scheduled.

use std::collections::BTreeSet;

use super::{Draft, HostDraft, canary};
use crate::config::HookPoint;
use crate::facts::InstallPaths;
use crate::facts::baseline::Baseline;
use crate::facts::resources::Node;
use crate::k0s::config::Storage;
use crate::plan::{
    Action, Cleanup, ClusterStep, HostTask, Phase, PhaseName, ReasonKind, Rolling, RollingHost,
    Schedule, Wave, backup, hooks,
};
use crate::render::Timing;

fn is_unrecognised(one: &HostDraft) -> bool {
    one.host.maintenance && one.host.role.runs_pods() && one.plan.node.is_none()
}

impl Draft<'_> {
    pub(super) fn phases(&self) -> Vec<Phase> {
        let cluster = self.inputs.cluster;
        let staying: Vec<&HostDraft> = self
            .hosts
            .iter()
            .filter(|one| one.target.is_some() && !one.plan.skipped)
            .collect();
        let history = self.inputs.history;
        let hooked_early = staying.iter().filter(|one| {
            !one.defers_hook() && !history.has_run(one.host.id, HookPoint::BeforeApply)
        });
        let mut phases = vec![
            self.reclaim_pods(),
            self.stage_phase(),
            hooks::phase(
                cluster,
                HookPoint::BeforeApply,
                hooked_early.map(|one| one.host),
            ),
            self.import_images(),
        ];
        if self.hops.is_empty() {
            phases.extend(self.finish_last_hop().into_iter().map(Some));
        }
        phases.extend([
            self.backup_before_upgrade(),
            self.store_settings(Timing::BeforeControllers),
            self.wave(Wave::Write, PhaseName::Write, self.parallel()),
            self.recover_controllers(),
            self.wave(
                Wave::RemoveDead,
                PhaseName::RemoveDead,
                Schedule::OneAtATime,
            ),
        ]);
        if self.bootstrap.is_some() {
            phases.extend(
                self.create(self.tasks(Wave::JoinWorkers))
                    .into_iter()
                    .map(Some),
            );
            phases.push(self.store_settings(Timing::AfterControllers));
            phases.push(self.lead_after(&[Wave::JoinControllers]));
        } else {
            phases.extend([
                // A new etcd member counts towards the quorum before it has started.
                self.wave(
                    Wave::JoinControllers,
                    PhaseName::JoinControllers,
                    Schedule::OneAtATime,
                ),
                self.lead_after(&[Wave::Write, Wave::RecoverControllers, Wave::JoinControllers]),
                self.taint_pending(),
                self.await_profiles(
                    self.in_wave(Wave::RollControllers).filter(|one| {
                        self.dynamic_config || !one.plan.has_reason(ReasonKind::Config)
                    }),
                ),
                self.wave(
                    Wave::RollControllers,
                    PhaseName::RollControllers,
                    Schedule::LeaderLast,
                ),
                self.store_settings(Timing::AfterControllers),
                self.await_daemon_sets(),
                self.await_profiles(
                    self.in_wave(Wave::JoinWorkers)
                        .chain(self.in_wave(Wave::RollWorkers)),
                ),
                self.wave(Wave::JoinWorkers, PhaseName::JoinWorkers, self.parallel()),
                self.await_replacements(&[Wave::JoinControllers, Wave::JoinWorkers]),
            ]);
        }
        phases.extend([
            self.wave(Wave::RollWorkers, PhaseName::RollWorkers, self.rolling()),
            self.wave(
                Wave::JoinControllersLate,
                PhaseName::JoinControllers,
                Schedule::OneAtATime,
            ),
            self.await_replacements(&[Wave::JoinControllersLate]),
            self.wave(Wave::Remove, PhaseName::Remove, Schedule::OneAtATime),
            Phase::on_cluster(
                PhaseName::Manifests,
                self.objects.steps(self.inputs, self.purpose.kept_file()),
            ),
            self.await_additions(),
            self.await_status(),
            self.await_charts(),
            hooks::phase(
                cluster,
                HookPoint::AfterApply,
                staying.iter().map(|one| one.host),
            ),
        ]);
        phases.into_iter().flatten().collect()
    }

    pub(super) fn parallel(&self) -> Schedule {
        Schedule::Parallel {
            limit: self.inputs.cluster.options.limit,
        }
    }

    pub(super) fn tasks(&self, wave: Wave) -> Vec<HostTask> {
        self.in_wave(wave)
            .filter_map(|one| self.task(one))
            .collect()
    }

    fn wave(&self, wave: Wave, name: PhaseName, schedule: Schedule) -> Option<Phase> {
        Phase::on_hosts(name, schedule, self.tasks(wave))
    }

    /// Whether the first controller is about to be upgraded. An upgrade that has begun has its
    /// backup, from the old version.
    pub(super) fn wants_backup(&self) -> bool {
        let Some(first) = self.upgraded_controllers().next() else {
            return false;
        };
        let has_begun = self
            .inputs
            .observed
            .joined_controllers()
            .any(|(_, facts)| facts.version() == first.plan.version);
        self.inputs.cluster.options.backup_before_upgrade && !has_begun
    }

    pub(super) fn backup_before_upgrade(&self) -> Option<Phase> {
        let (host, facts) = backup::ready_controller(self.inputs.cluster, self.inputs.observed)?;
        if !self.wants_backup() || facts.storage() == Storage::ExternalEtcd {
            return None;
        }
        let hop = self.purpose.hop().map(|minor| format!("v1.{minor}"));
        backup::phase(host, facts, None, hop)
    }

    pub(super) fn recover_controllers(&self) -> Option<Phase> {
        self.wave(
            Wave::RecoverControllers,
            PhaseName::RecoverControllers,
            Schedule::Recovery(self.topology),
        )
    }

    /// On every node, selected or not: a detached pod has no owner to update it or scale it down.
    fn reclaim_pods(&self) -> Option<Phase> {
        let nodes = self.inputs.observed.nodes.value()?;
        let disturbed = nodes
            .iter()
            .filter(|(_, node)| Baseline::of(node).is_some());
        let names: Vec<String> = disturbed.map(|(name, _)| name.clone()).collect();
        if names.is_empty() {
            return None;
        }
        Phase::on_cluster(
            PhaseName::ReclaimPods,
            vec![ClusterStep::ReclaimPods(names)],
        )
    }

    fn taint_pending(&self) -> Option<Phase> {
        let drained = self
            .hosts
            .iter()
            .filter(|one| one.plan.drain && !one.plan.down);
        let nodes: Vec<String> = drained.filter_map(|one| one.plan.node.clone()).collect();
        if nodes.len() < 2 || self.hosts.iter().all(|one| one.plan.pods == 0) {
            return None;
        }
        Phase::on_cluster(
            PhaseName::TaintPending,
            vec![ClusterStep::TaintPending(nodes)],
        )
    }

    fn unclaimed_nodes(&self) -> BTreeSet<String> {
        let nodes = self.inputs.observed.nodes.value().into_iter().flatten();
        let mut names: BTreeSet<String> = nodes.map(|(name, _)| name.clone()).collect();
        for node in self.hosts.iter().filter_map(|one| one.plan.node.as_ref()) {
            names.remove(node);
        }
        names
    }

    fn rolling(&self) -> Schedule {
        let mut rolling = Rolling {
            budget: self.worker_budget,
            hosts: Default::default(),
            counted: Default::default(),
            stopped: Default::default(),
            patience: self.inputs.cluster.options.health_timeout,
        };
        for HostDraft { plan, .. } in self.in_wave(Wave::RollWorkers) {
            let risks = canary::risks(plan).collect();
            let host = RollingHost {
                node: plan.node.clone(),
                zone: plan.zone.clone(),
                down: plan.down,
                risks,
                alone: self.soak_of(plan).is_some(),
            };
            rolling.hosts.insert(plan.id, host);
        }
        for HostDraft { plan, .. } in &self.hosts {
            if plan.role.is_controller() || plan.action == Action::Remove {
                continue;
            }
            let facts = self.inputs.observed.facts(plan.id);
            let is_stopped = facts.is_some_and(|facts| facts.joined() && facts.process.is_none());
            if is_stopped && !plan.action.is_disruptive() {
                rolling.stopped.extend(plan.node.clone());
            } else {
                rolling.counted.extend(plan.node.clone());
            }
        }
        // The Node of a host that was not asked may not be recognised, and has to count all the same.
        if self.hosts.iter().any(is_unrecognised) {
            rolling.counted.extend(self.unclaimed_nodes());
        }
        Schedule::Rolling(rolling)
    }

    /// Whether the new nodes may have to take the pods of others. The cluster then has a network.
    fn displaces_pods(&self) -> bool {
        let mut removed = self.in_wave(Wave::Remove);
        let removes_node = removed.any(|one| self.node_of(one).is_some_and(Node::is_ready));
        self.bootstrap.is_none() && (removes_node || self.hosts.iter().any(|one| one.plan.drain))
    }

    /// Straight after their join, so that no node is drained or removed for one that is not Ready.
    fn await_replacements(&self, waves: &[Wave]) -> Option<Phase> {
        if !self.displaces_pods() {
            return None;
        }
        self.await_ready(waves.iter().flat_map(|wave| self.in_wave(*wave)))
    }

    /// After the manifests, which may bring the network plugin.
    fn await_additions(&self) -> Option<Phase> {
        if self.displaces_pods() {
            return None;
        }
        self.await_ready(
            self.changed()
                .filter(|one| one.plan.action == Action::Install),
        )
    }

    fn await_ready<'d>(&self, new: impl Iterator<Item = &'d HostDraft<'d>>) -> Option<Phase> {
        let options = &self.inputs.cluster.options;
        let nodes: Vec<_> = new
            .filter_map(|one| Some((one.host.id, one.plan.node.clone()?)))
            .collect();
        if nodes.is_empty() || !options.wait {
            return None;
        }
        Phase::on_cluster(
            PhaseName::AwaitReady,
            vec![ClusterStep::AwaitReady {
                nodes,
                timeout: options.health_timeout,
            }],
        )
    }

    fn await_status(&self) -> Option<Phase> {
        let mut hosts = Vec::new();
        for one in self
            .in_wave(Wave::JoinWorkers)
            .chain(self.in_wave(Wave::RollWorkers))
        {
            if let Some(target) = &one.target
                && target.desired.flags.text("status-socket").is_none()
            {
                hosts.push((one.host.id, target.desired.paths.clone()));
            }
        }
        if hosts.is_empty() {
            return None;
        }
        let limit = self.inputs.cluster.options.limit;
        Phase::on_cluster(
            PhaseName::AwaitStatus,
            vec![ClusterStep::AwaitStatus { hosts, limit }],
        )
    }

    pub(super) fn cleanup(&self) -> Cleanup {
        // A controller makes the join tokens, and takes the backups of one that leaves.
        let uses_controllers = self.changed().any(|one| {
            one.plan.action == Action::Install
                || self
                    .inputs
                    .observed
                    .backups_on(one.host.id)
                    .next()
                    .is_some()
        });
        let drains = self
            .changed()
            .any(|one| one.plan.drain || self.checks_pods(one));
        let mut cleanup = Cleanup {
            limit: self.inputs.cluster.options.limit,
            ..Cleanup::default()
        };
        for HostDraft {
            host, plan, held, ..
        } in &self.hosts
        {
            let is_touched = plan.action != Action::None
                || held.is_some()
                || (uses_controllers && self.inputs.cluster.serves_runs(host));
            if is_touched
                && plan.action != Action::Remove
                && self.inputs.observed.facts(host.id).is_some()
            {
                cleanup.tidy.push((host.id, InstallPaths::of(host)));
            }
            if drains && plan.action != Action::None {
                cleanup
                    .release
                    .extend(plan.node.clone().map(|node| (host.id, node)));
            }
        }
        cleanup
    }
}
