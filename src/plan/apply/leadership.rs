//! Which controllers have to be seen to lead, and when.
//!
//! A controller gets a record with its new files, which only its proof removes. So a proof that has
//! failed, or was interrupted, is not forgotten where the change cannot be rolled back.

use super::{Draft, HostDraft, Target, dynamic};
use crate::config::{HostId, PreflightCheck};
use crate::facts::HostFacts;
use crate::k0s::effects::is_under;
use crate::plan::leadership::has_own_arguments;
use crate::plan::{
    Candidate, Component, HostTask, Lead, Phase, PhaseName, Reason, ReasonKind, Schedule, Step,
    Wave, hooks, ready_controller,
};
use crate::render::DynamicEdit;

/// The sections of k0s.yaml that neither the controller manager nor the scheduler is given.
const OTHER_SETTINGS: [&str; 8] = [
    "spec.api",
    "spec.extensions",
    "spec.images",
    "spec.konnectivity",
    "spec.network.controlPlaneLoadBalancing",
    "spec.storage",
    "spec.telemetry",
    "spec.workerProfiles",
];

/// The flags of k0s that reach them.
const THEIR_FLAGS: [&str; 3] = [
    "--kube-controller-manager-extra-args",
    "--disable-components",
    "--feature-gates",
];

/// Whether a change may reach the controller manager or the scheduler.
pub(super) fn concerns_leaders(reason: &Reason) -> bool {
    let subject = reason.subject.split(' ').next().unwrap_or_default();
    match reason.kind {
        ReasonKind::Version | ReasonKind::Binary | ReasonKind::File => true,
        ReasonKind::Config => !OTHER_SETTINGS.iter().any(|key| is_under(subject, key)),
        ReasonKind::Flag => THEIR_FLAGS.contains(&subject),
        // k0s passes a variable to the program that its name begins with.
        ReasonKind::Env => subject.starts_with("KUBE_"),
        _ => false,
    }
}

impl HostDraft<'_> {
    pub(super) fn owes_lead(&self) -> bool {
        !self.plan.skipped
            && self
                .target
                .as_ref()
                .is_some_and(|target| target.facts.owes_lead)
    }

    /// Whether it has to lead before its restart is confirmed.
    fn leads_in_rollout(&self) -> bool {
        let is_canary = self.plan.canary && self.plan.reasons.iter().any(concerns_leaders);
        self.plan.wave() == Wave::RollControllers && (is_canary || self.owes_lead())
    }

    /// Whether a controller that is new, or was down, starts with settings that none has led with.
    fn is_unproven(&self) -> bool {
        match (self.plan.wave(), &self.target) {
            (Wave::RecoverControllers, _) => self.plan.reasons.iter().any(concerns_leaders),
            (Wave::JoinControllers, Some(Target { desired, .. })) => {
                let k0s_yaml = desired.k0s_yaml.as_ref();
                k0s_yaml.is_some_and(|k0s_yaml| has_own_arguments(&desired.flags, &k0s_yaml.value))
            }
            _ => false,
        }
    }
}

/// Adds the record to the files of each controller that is going to be proved.
pub(super) fn record_proofs(draft: &mut Draft) {
    let first = draft.first_unproven();
    for index in 0..draft.hosts.len() {
        let one = &draft.hosts[index];
        let is_due = one.leads_in_rollout() || Some(one.host.id) == first;
        if is_due
            && draft.lead(one, None).is_some()
            && let Some(target) = &mut draft.hosts[index].target
        {
            target.files.put.push(hooks::owed_record("lead"));
        }
    }
}

impl Draft<'_> {
    fn candidate(&self, draft: &HostDraft) -> Option<Candidate> {
        let facts = self.inputs.observed.facts(draft.host.id)?;
        draft.host.role.is_controller().then(|| Candidate {
            host: draft.host.id,
            hostname: facts.hostname.clone(),
        })
    }

    /// The proof for a controller as it runs now, or with its target as it will.
    pub(super) fn lead(&self, draft: &HostDraft, as_it_runs: Option<&HostFacts>) -> Option<Lead> {
        let (paths, flags, config) = match as_it_runs {
            Some(facts) => (&facts.paths, facts.flags()?, facts.k0s_config()),
            None => {
                let desired = &draft.target.as_ref()?.desired;
                let config = desired
                    .k0s_yaml
                    .as_ref()
                    .map(|k0s_yaml| k0s_yaml.value.clone());
                (&desired.paths, desired.flags.clone(), config)
            }
        };
        let mut components = Component::all(draft.host.role, &flags, &config.unwrap_or_default());
        if self.skips(PreflightCheck::Leadership) {
            components.clear();
        }
        let others = self
            .hosts
            .iter()
            .filter(|one| one.host.id != draft.host.id && !one.host.maintenance);
        let lead = Lead {
            leader: self.candidate(draft)?,
            paths: paths.clone(),
            components,
            others: others.filter_map(|one| self.candidate(one)).collect(),
            timeout: self.inputs.cluster.options.health_timeout,
        };
        (!lead.components.is_empty() || draft.owes_lead()).then_some(lead)
    }

    /// A dynamic configuration reaches every controller at once, so one that is ready stands for them.
    pub(super) fn lead_under(&self, edit: &DynamicEdit) -> Option<Lead> {
        if edit.is_new
            || self.skips(PreflightCheck::Leadership)
            || !dynamic::changes(edit).iter().any(concerns_leaders)
        {
            return None;
        }
        let (id, facts) = ready_controller(self.inputs.cluster, self.inputs.observed)?;
        let draft = self.hosts.iter().find(|one| one.host.id == id)?;
        let mut config = edit.after.clone();
        config["spec"]["storage"] =
            facts.k0s_config().unwrap_or_default()["spec"]["storage"].take();
        Some(Lead {
            components: Component::all(draft.host.role, &facts.flags()?, &config),
            ..self.lead(draft, Some(facts))?
        })
    }

    pub(super) fn lead_in_rollout(&self, draft: &HostDraft) -> Option<Step> {
        let lead = draft.leads_in_rollout().then(|| self.lead(draft, None))?;
        lead.map(Step::Lead)
    }

    /// Controllers that are new or were down start together, or without a rollback. One stands for all.
    fn first_unproven(&self) -> Option<HostId> {
        Some(self.hosts.iter().find(|one| one.is_unproven())?.host.id)
    }

    /// The proofs of the controllers in these waves, once all are up, and before any that works is
    /// changed or removed.
    pub(super) fn lead_after(&self, waves: &[Wave]) -> Option<Phase> {
        let first = self.first_unproven();
        let hosts = waves.iter().flat_map(|wave| self.in_wave(*wave));
        let due = hosts.filter(|one| one.owes_lead() || Some(one.host.id) == first);
        let tasks = due.filter_map(|one| {
            Some(HostTask::new(
                one.host.id,
                vec![Step::Lead(self.lead(one, None)?)],
            ))
        });
        Phase::on_hosts(
            PhaseName::ProveLeaders,
            Schedule::OneAtATime,
            tasks.collect(),
        )
    }
}
