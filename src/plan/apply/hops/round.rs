//! The round that takes the next hop, with the later ones as its forecast.

use std::collections::BTreeMap;

use super::{Hop, file};
use crate::config::HostId;
use crate::facts::{InstallPaths, Known, Observed};
use crate::plan::apply::{Draft, Purpose, decide};
use crate::plan::{
    Apply, Code, Finding, History, HopPlan, HostTask, Inputs, Intent, Phase, PhaseName, Plan,
    ReasonKind, Replan, Severity, Step, Wave,
};

impl Hop<'_> {
    /// Changes the facts to those that are expected after it.
    fn assume_taken(&self, observed: &mut Observed) {
        for id in &self.hosts {
            let Some(Known::Is(facts)) = observed.hosts.get_mut(id) else {
                continue;
            };
            let on_disk = facts.files.get_mut(facts.paths.binary());
            let running = facts.process.as_mut().map(|process| &mut process.binary);
            for binary in on_disk.into_iter().chain(running) {
                binary.tag = self.version.to_string();
                binary.digest = None;
            }
        }
    }
}

/// One task for each host, with the steps of all its `tasks` in order.
fn merged(tasks: Vec<HostTask>) -> Vec<HostTask> {
    let mut by_host: BTreeMap<HostId, HostTask> = BTreeMap::new();
    for task in tasks {
        let all = by_host
            .entry(task.host)
            .or_insert(HostTask::new(task.host, Vec::new()));
        all.steps.extend(task.steps);
    }
    by_host.into_values().collect()
}

/// Gives the whole upgrade's plan what stops a hop, what that interrupts, and the facts that it needs.
fn answer_for(plan: &mut Plan, hop: &Hop, round: &Plan) {
    for finding in round.findings.iter() {
        let severity = match (finding.severity, finding.code) {
            // The later hops cannot go without the work.
            (_, Code::HostBlocked) => Severity::Refused,
            (Severity::NeedsConsent | Severity::Refused, _) => finding.severity,
            _ => continue,
        };
        let is_known = plan.findings.iter().any(|known| {
            known.severity == severity
                && known.subject == finding.subject
                && known.message.ends_with(&finding.message)
        });
        if !is_known {
            let message = format!("on the way through {}: {}", hop.version, finding.message);
            plan.findings.add(Finding {
                severity,
                message,
                ..finding.clone()
            });
        }
    }
    if plan.outage.is_none() {
        plan.outage.clone_from(&round.outage);
    }
    for workload in &round.workloads {
        if !plan.workloads.iter().any(|shown| shown.shows(workload)) {
            plan.workloads.push(workload.clone());
        }
    }
    for need in &round.needs {
        if !plan.needs.contains(need) {
            plan.needs.push(need.clone());
        }
    }
}

impl Draft<'_> {
    fn describe_hop(&self, hop: &Hop) -> HopPlan {
        let mut plan = HopPlan {
            version: hop.version.clone(),
            controllers: Vec::new(),
            workers: Vec::new(),
        };
        for host in hop.hosts.iter().map(|id| &self.inputs.cluster[*id]) {
            if host.role.is_controller() {
                plan.controllers.push(host.name.clone());
            } else {
                plan.workers.push(host.name.clone());
            }
        }
        plan
    }

    /// What each hop is expected to start from, with its own hosts selected.
    fn facts_before_hops(&self) -> Vec<Observed> {
        let mut expected = self.inputs.observed.clone();
        let mut all = Vec::new();
        for hop in &self.hops {
            expected.selected.clone_from(&hop.hosts);
            all.push(expected.clone());
            hop.assume_taken(&mut expected);
        }
        all
    }

    /// Decides a hop, and lends the result to `then`.
    fn with_hop(
        &self,
        hop: &Hop,
        observed: &Observed,
        history: &History,
        then: impl FnOnce(&Draft),
    ) {
        let inputs = Inputs {
            cluster: &file::narrowed(self, hop),
            observed,
            history,
            ..self.inputs
        };
        self.on_the_way(hop.version.minor, inputs, then);
    }

    /// Puts in place of the phases a start of the controllers on the versions that they have.
    pub(in crate::plan::apply) fn recover_before_upgrade(&self, plan: &mut Plan) {
        let Some((cluster, oldest)) = file::as_installed(self) else {
            return;
        };
        let mut observed = self.inputs.observed.clone();
        observed.selected = self
            .in_wave(Wave::RecoverControllers)
            .map(|one| one.host.id)
            .collect();
        let inputs = Inputs {
            cluster: &cluster,
            observed: &observed,
            ..self.inputs
        };
        self.on_the_way(oldest.version.minor, inputs, |draft| {
            answer_for(plan, &oldest, &draft.to_plan());
            draft.recover_quorum_first(plan);
        });
    }

    fn on_the_way(&self, minor: u32, inputs: Inputs, then: impl FnOnce(&Draft)) {
        let request = Apply {
            // For a controller that has the version already, and has not come up on it.
            intent: Intent {
                restart: true,
                ..Intent::default()
            },
            run: None,
            ..self.request.clone()
        };
        then(&decide(&request, Purpose::Hop(minor), inputs));
    }

    /// A hop's phases, with `staging` before its own, and then the images that it brings to every node.
    fn hop_phases(&self, hop: &Hop, round: Plan, mut staging: Vec<HostTask>) -> Vec<Phase> {
        let mut phases = round.phases;
        let position = phases
            .iter()
            .position(|phase| phase.name == PhaseName::Stage);
        if let Some(position) = position {
            staging.extend(phases[position].tasks().iter().cloned());
            let stage = Phase::on_hosts(PhaseName::Stage, self.parallel(), merged(staging));
            phases.splice(
                position..=position,
                stage.into_iter().chain(self.import_images_of(hop)),
            );
        }
        phases
    }

    /// What an earlier run left undone on a worker does not wait for that worker's next version.
    fn finish_leftovers(&self, hop: &Hop) -> Option<Phase> {
        let mut tasks = Vec::new();
        for one in self
            .changed()
            .filter(|one| one.plan.has_reason(ReasonKind::Leftover))
        {
            if let Some(target) = &one.target
                && let Some(node) = &one.plan.node
                && !one.plan.down
                && !hop.hosts.contains(&one.host.id)
            {
                let mut steps = vec![Step::Uncordon { node: node.clone() }];
                steps.extend(target.owed_hooks(one.host, &[]));
                steps.extend(self.await_leftovers(one));
                tasks.push(HostTask::new(one.host.id, steps));
            }
        }
        Phase::on_hosts(PhaseName::Write, self.parallel(), tasks)
    }

    /// Puts the first hop in place of the phases.
    pub(in crate::plan::apply) fn hop_first(&self, plan: &mut Plan) {
        // The hops would ask some of the same hosts for less.
        if !plan.needs.is_empty() {
            return;
        }
        let Inputs {
            cluster,
            observed,
            history,
            ..
        } = self.inputs;
        plan.hops = self.hops.iter().map(|hop| self.describe_hop(hop)).collect();
        let facts = self.facts_before_hops();

        // From the last version back, so that the k0s.yaml that stays staged is the first hop's.
        let mut validation = self.early_validation();
        for (hop, expected) in self.hops.iter().zip(&facts).skip(1).rev() {
            self.with_hop(hop, expected, &history.after_a_hop(), |draft| {
                let round = draft.to_plan();
                answer_for(plan, hop, &round);
                validation.extend(draft.early_validation());
                plan.phases
                    .splice(0..0, self.hop_phases(hop, round, Vec::new()));
            });
        }

        let first = &self.hops[0];
        self.with_hop(first, &facts[0], history, |draft| {
            let round = draft.to_plan();
            answer_for(plan, first, &round);
            plan.cleanup.release.clone_from(&round.cleanup.release);
            let touched = observed
                .reached()
                .filter(|(id, _)| self.inputs.works_on(*id));
            plan.cleanup.tidy = touched
                .map(|(id, _)| (id, InstallPaths::of(&cluster[id])))
                .collect();
            let mut phases = self.hop_phases(first, round, validation);
            let reclaims = phases
                .iter()
                .take_while(|phase| phase.name == PhaseName::ReclaimPods)
                .count();
            let unfinished = self
                .finish_leftovers(first)
                .into_iter()
                .chain(self.finish_last_hop());
            phases.splice(reclaims..reclaims, unfinished);
            plan.precede_with(phases, Replan::Hopped);
            draft.recover_quorum_first(plan);
        });
    }
}
