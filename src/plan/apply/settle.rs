//! The selected hosts that match the file, and do not work. The run does the rest first, as that
//! may bring their network, and then succeeds only if they have recovered.

use std::time::Duration;

use super::{Draft, HostDraft};
use crate::facts::Known;
use crate::plan::{Code, HealthCheck, HostTask, Phase, PhaseName, Plan, Step, Then};

/// For a host that gives no sign of coming up, so that a broken one does not cost every run minutes.
const SHORT_WAIT: Duration = Duration::from_secs(30);

impl Draft<'_> {
    /// What a host that is not restarted has yet to show, if anything.
    fn unmet_health(&self, draft: &HostDraft) -> Option<Box<HealthCheck>> {
        let (plan, options) = (&draft.plan, &self.inputs.cluster.options);
        let target = draft.target.as_ref()?;
        if plan.skipped || plan.action.is_disruptive() {
            return None;
        }
        let node = plan
            .node
            .as_ref()
            .map(|name| self.inputs.observed.node(name));
        let condition = node
            .as_ref()
            .and_then(Known::value)
            .and_then(|node| node.ready_condition());
        // A kubelet that says itself that it is not Ready is alive, and may be waiting for its network.
        let is_starting = condition.is_some_and(|ready| ready.status == "False");
        let lacks_node = match node {
            Some(Known::Is(node)) => !node.is_ready() && (options.wait || !is_starting),
            Some(Known::Absent) => true,
            Some(Known::Unknown(_)) | None => false,
        };
        let lacks_api = plan.role.is_controller() && plan.down;
        if !lacks_node && !lacks_api {
            return None;
        }
        let mut check = HealthCheck::of_observed(target.facts, options);
        if let Some(node) = &mut check.node {
            node.ready = options.wait;
        }
        if !is_starting {
            check.timeout = check.timeout.min(SHORT_WAIT);
        }
        Some(check)
    }

    pub(super) fn await_the_unhealthy(&self, plan: &mut Plan) {
        let mut tasks = Vec::new();
        for one in &self.hosts {
            if let Some(check) = self.unmet_health(one) {
                plan.findings.add(
                    Code::HostUnhealthy
                        .about(one.host, "it matches the config, but is not healthy"),
                );
                tasks.push(HostTask::new(one.host.id, vec![Step::AwaitRecovery(check)]));
            }
        }
        if matches!(plan.then, Then::Done) {
            plan.phases.extend(Phase::on_hosts(
                PhaseName::AwaitRecovery,
                self.parallel(),
                tasks,
            ));
        }
    }
}
