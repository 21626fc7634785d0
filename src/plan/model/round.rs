//! Rounds. A run plans again after each, as the rest of its work could not be known before.

use std::collections::BTreeSet;

use super::{
    Cleanup, Findings, HostTask, KeyRound, Need, Phase, Plan, Replan, StagedFile, Staging, Step,
    Then, WorkloadPlan,
};
use crate::config::{HookPoint, HostId};
use crate::k0s::Version;
use crate::render::File;

/// What a plan has to say of some work, besides its steps.
#[derive(Clone, Default)]
pub struct Impact {
    pub findings: Findings,
    pub needs: Vec<Need>,
    /// Why the API will be down for a time.
    pub outage: Option<String>,
    pub workloads: Vec<WorkloadPlan>,
}

impl Impact {
    /// Adds what `other` says and this does not.
    pub fn and(mut self, other: &Self) -> Self {
        self.findings.extend(other.findings.iter().cloned());
        self.outage = self.outage.or_else(|| other.outage.clone());
        for workload in &other.workloads {
            if !self.workloads.iter().any(|shown| shown.shows(workload)) {
                self.workloads.push(workload.clone());
            }
        }
        for need in &other.needs {
            if !self.needs.contains(need) {
                self.needs.push(need.clone());
            }
        }
        self
    }
}

/// As much of a run as one set of facts settles.
#[derive(Default)]
pub struct Round {
    pub phases: Vec<Phase>,
    pub cleanup: Cleanup,
    /// What it brings about for the next round; absent for the last.
    pub then: Option<Replan>,
    /// What it adds to that of the apply as a whole.
    pub impact: Impact,
}

impl Round {
    /// A round that is followed by another.
    pub fn until(then: Replan, phases: Vec<Phase>, cleanup: Cleanup) -> Self {
        Self {
            phases,
            cleanup,
            then: Some(then),
            impact: Impact::default(),
        }
    }
}

/// What the earlier rounds of this run have done.
#[derive(Clone, Default)]
pub struct RoundsDone {
    rounds: BTreeSet<Replan>,
    hops: BTreeSet<Version>,
    key_rounds: BTreeSet<KeyRound>,
    restarted: BTreeSet<HostId>,
    hooks: BTreeSet<(HostId, HookPoint)>,
    /// Downloads and local files that wait on a host: where, and with what content.
    staged: BTreeSet<(HostId, String, String)>,
    /// The hosts that have had any file staged, and have not been tidied since.
    untidy: BTreeSet<HostId>,
}

impl RoundsDone {
    /// Notes a round that has succeeded.
    pub fn record(&mut self, plan: &Plan) {
        for task in plan.tasks() {
            self.record_task(task);
        }
        if let Then::Replan { after, .. } = plan.then {
            self.rounds.insert(after);
            if after == Replan::Hopped {
                self.hops
                    .extend(plan.hops.first().map(|hop| hop.version.clone()));
            }
            if after == Replan::KeysChanged {
                self.key_rounds.extend(plan.key_rounds.first());
            }
        }
        if !plan.then.needs_staged_files() {
            let tidied = BTreeSet::from_iter(plan.cleanup.tidy.iter().map(|(host, _)| *host));
            self.staged.retain(|(host, ..)| !tidied.contains(host));
            self.untidy = &self.untidy - &tidied;
        }
    }

    fn record_task(&mut self, task: &HostTask) {
        for step in &task.steps {
            match step {
                Step::Restart(_) | Step::Reboot(_) => {
                    self.restarted.insert(task.host);
                }
                Step::Hook(hook) => {
                    self.hooks.insert((task.host, hook.point));
                }
                Step::Stage(stage) => {
                    self.untidy.insert(task.host);
                    for Staging { file, place, .. } in stage.bulky() {
                        self.staged
                            .insert((task.host, place.staged.clone(), file.hash()));
                    }
                }
                _ => {}
            }
        }
    }

    /// A copy in which every host may be asked to restart again.
    pub fn without_restarts(&self) -> Self {
        Self {
            restarted: BTreeSet::new(),
            ..self.clone()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rounds.is_empty()
    }

    pub fn has(&self, round: Replan) -> bool {
        self.rounds.contains(&round)
    }

    pub fn has_hopped_to(&self, version: &Version) -> bool {
        self.hops.contains(version)
    }

    pub fn has_been_through(&self, round: KeyRound) -> bool {
        self.key_rounds.contains(&round)
    }

    pub fn has_restarted(&self, host: HostId) -> bool {
        self.restarted.contains(&host)
    }

    pub fn has_run(&self, host: HostId, hook: HookPoint) -> bool {
        self.hooks.contains(&(host, hook))
    }

    pub fn has_staged(&self, host: HostId, place: &StagedFile, file: &File) -> bool {
        self.staged
            .contains(&(host, place.staged.clone(), file.hash()))
    }

    pub fn has_staged_any(&self, host: HostId) -> bool {
        self.untidy.contains(&host)
    }
}
