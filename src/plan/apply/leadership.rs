//! Which controllers have to be seen to lead, and when.

use super::{Draft, HostDraft, dynamic};
use crate::facts::HostFacts;
use crate::k0s::effects::is_under;
use crate::plan::leadership::has_own_arguments;
use crate::plan::{
    Action, Candidate, Component, HostTask, Lead, Phase, PhaseName, Reason, ReasonKind, Schedule,
    Step, Wave, ready_controller,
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
        let components = Component::all(draft.host.role, &flags, &config.unwrap_or_default());
        let others = self.hosts.iter().filter(|one| one.host.id != draft.host.id);
        let lead = Lead {
            leader: self.candidate(draft)?,
            paths: paths.clone(),
            components,
            others: others.filter_map(|one| self.candidate(one)).collect(),
            timeout: self.inputs.cluster.options.health_timeout,
        };
        (!lead.components.is_empty()).then_some(lead)
    }

    /// A dynamic configuration reaches every controller at once, so one that is ready stands for them.
    pub(super) fn lead_under(&self, edit: &DynamicEdit) -> Option<Lead> {
        if edit.is_new || !dynamic::changes(edit).iter().any(concerns_leaders) {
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

    /// For a canary among the controllers, before its change is confirmed.
    pub(super) fn lead_as_canary(&self, draft: &HostDraft) -> Option<Step> {
        if !draft.plan.canary || !draft.plan.reasons.iter().any(concerns_leaders) {
            return None;
        }
        self.lead(draft, None).map(Step::Lead)
    }

    /// Whether a controller that is no canary starts with settings that none has led with.
    fn is_unproven(&self, draft: &HostDraft) -> bool {
        let Some(target) = &draft.target else {
            return false;
        };
        match draft.plan.wave() {
            Wave::RecoverControllers => draft.plan.reasons.iter().any(concerns_leaders),
            _ if draft.plan.action == Action::Install => {
                let k0s_yaml = target.desired.k0s_yaml.as_ref();
                k0s_yaml.is_some_and(|k0s_yaml| {
                    has_own_arguments(&target.desired.flags, &k0s_yaml.value)
                })
            }
            _ => false,
        }
    }

    /// Controllers that are new or were down start together, or without a rollback. One of them is
    /// proved once all are up, and before any that works is changed or removed.
    pub(super) fn lead_after(&self, waves: &[Wave]) -> Option<Phase> {
        let mut started = waves.iter().flat_map(|wave| self.in_wave(*wave));
        let first = started.find(|one| self.is_unproven(one))?;
        let task = HostTask::new(first.host.id, vec![Step::Lead(self.lead(first, None)?)]);
        Phase::on_hosts(PhaseName::ProveLeaders, Schedule::OneAtATime, vec![task])
    }
}
