//! Gets a new worker profile to every worker. The controller that holds a Lease writes the profiles
//! into the API, so they are surely new only once all controllers are.

use super::{Draft, HostDraft};
use crate::plan::{
    Action, ClusterStep, Code, Phase, PhaseName, Plan, ReasonKind, Replan, Step, Then,
};
use crate::render::profile;

impl HostDraft<'_> {
    fn starts_early(&self) -> bool {
        self.target
            .as_ref()
            .is_some_and(|target| target.desired.starts_early)
    }
}

impl Draft<'_> {
    /// For the hosts that are about to read a profile which may have just changed.
    pub(super) fn await_profiles<'d>(
        &self,
        mut hosts: impl Iterator<Item = &'d HostDraft<'d>>,
    ) -> Option<Phase> {
        let is_edited = self.config_plan().is_some()
            || self
                .changed()
                .any(|one| one.plan.has_reason(ReasonKind::Config));
        let reader = hosts.find(|one| {
            let joins = one.plan.action == Action::Install && is_edited;
            joins || one.plan.has_reason(ReasonKind::Profile)
        })?;
        let (major, minor) = reader.plan.version.as_ref()?.line();
        let step = ClusterStep::AwaitProfiles {
            lease: format!("k0s-worker-config-{major}.{minor}"),
            timeout: self.inputs.cluster.options.health_timeout,
        };
        Phase::on_cluster(PhaseName::AwaitProfiles, vec![step])
    }

    /// A lone controller's worker reads its profile before that controller has written the new one.
    /// With the old one gone, it waits.
    pub(super) fn withdraw_profile(&self, draft: &HostDraft) -> Option<Step> {
        let desired = &draft.target.as_ref()?.desired;
        let is_alone = draft.host.role.is_controller()
            && self.inputs.observed.joined_controllers().count() == 1;
        let is_written_by_k0s = !desired.flags.disables("worker-config");
        if !is_alone
            || !is_written_by_k0s
            || desired.starts_early
            || !draft.plan.has_reason(ReasonKind::Profile)
        {
            return None;
        }
        let (major, minor) = desired.version.as_ref()?.line();
        let name = profile::name(&desired.flags);
        Some(Step::WithdrawProfile(format!(
            "worker-config-{name}-{major}.{minor}"
        )))
    }

    /// A `controller+worker` that starts while another controller is old restarts once more.
    pub(super) fn serve_profiles_first(&self, plan: &mut Plan) {
        let early: Vec<&HostDraft> = self.hosts.iter().filter(|one| one.starts_early()).collect();
        let rolls_all = self
            .hosts
            .iter()
            .all(|one| one.held.is_none() && !(one.plan.skipped && one.host.role.is_controller()));
        let goes_on = rolls_all && !self.inputs.history.has(Replan::ProfilesServed);
        for one in &early {
            let when = if goes_on { "this run" } else { "a later apply" };
            let why = "once every controller serves its new worker profile";
            plan.findings.add(
                Code::RestartsAgain.about(one.host, format!("{when} restarts it again, {why}")),
            );
        }
        if goes_on && !early.is_empty() {
            let last = plan.phases.pop_if(|phase| phase.name == PhaseName::Hooks);
            plan.then = Then::Replan {
                after: Replan::ProfilesServed,
                expected: Vec::from_iter(last),
            };
        }
    }
}
