//! The steps that protect the cluster's clients while a host is away: the drain, the proof that it
//! runs pods, and the operator's own checks.

use std::time::Duration;

use super::maintenance::Reboot;
use super::{Draft, HostDraft};
use crate::facts::baseline::Baseline;
use crate::facts::resources::Node;
use crate::facts::{HostFacts, InstallPaths};
use crate::plan::{Action, Checks, HealthCheck, HostPlan, PodCheck, Shortfall, Step, WorkloadWait};

/// A volume that has not detached by now is stuck, and waiting longer would not help.
const DETACH_TIMEOUT: Duration = Duration::from_secs(120);

/// Whether the pod check asks for the pods that were on the node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Residents {
    MustReturn,
    MayBeGone,
}

/// What follows when one of the operator's checks fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnFailure {
    Retry,
    Stop,
}

impl Draft<'_> {
    pub(super) fn node_of(&self, draft: &HostDraft) -> Option<&Node> {
        let name = draft.plan.node.as_ref()?;
        self.inputs.observed.nodes.value()?.get(name)
    }

    pub(super) fn drain(&self, draft: &HostDraft) -> Vec<Step> {
        let options = &self.inputs.cluster.options;
        let (Some(node), true) = (&draft.plan.node, draft.plan.drain) else {
            return Vec::new();
        };
        let mut steps = vec![
            Step::Cordon { node: node.clone() },
            Step::Drain(self.drain_plan(draft, node)),
        ];
        // NoExecute pays no heed to disruption budgets, so it comes only when they have had their say.
        if let Some(taint) = &options.evict_taint
            && (options.taint_controllers || !draft.host.role.is_controller())
            && !(taint.evicts() && draft.keeps_pods)
        {
            steps.push(Step::Taint {
                node: node.clone(),
                taint: taint.clone(),
                unless_pods_stay: taint.evicts(),
            });
        }
        steps
    }

    /// A volume that is attached to a machine which has gone is kept from other nodes for minutes.
    pub(super) fn await_detach(&self, draft: &HostDraft) -> Option<Step> {
        let goes_down = draft.reboot() != Reboot::No || draft.plan.action == Action::Remove;
        if !draft.plan.drain || !goes_down {
            return None;
        }
        Some(Step::AwaitDetach {
            node: draft.plan.node.clone()?,
            timeout: DETACH_TIMEOUT.min(self.inputs.cluster.options.drain.timeout),
        })
    }

    /// A node that is not Ready runs no pods, as in a cluster with no network plugin yet.
    pub(super) fn checks_pods(&self, draft: &HostDraft) -> bool {
        let options = &self.inputs.cluster.options;
        options.pod_check
            && draft.plan.action.restarts()
            && !draft.plan.down
            && self.node_of(draft).is_some_and(Node::is_ready)
    }

    pub(super) fn await_pods(&self, node: &str, residents: Residents) -> Step {
        Step::AwaitPods(PodCheck {
            node: node.to_owned(),
            residents: residents == Residents::MustReturn,
            timeout: self.inputs.cluster.options.health_timeout,
        })
    }

    /// For a task that leaves a baseline on its Node, or finds one there.
    pub(super) fn await_workloads(&self, draft: &HostDraft, shortfall: Shortfall) -> Option<Step> {
        let drain = &self.inputs.cluster.options.drain;
        let has_baseline = draft.plan.drain
            || self.checks_pods(draft)
            || self.node_of(draft).and_then(Baseline::of).is_some();
        if !has_baseline {
            return None;
        }
        Some(Step::AwaitWorkloads(WorkloadWait {
            node: draft.plan.node.clone()?,
            timeout: drain.timeout,
            shortfall,
        }))
    }

    /// What an earlier run left undone must not block this one, which may bring the fix.
    pub(super) fn await_leftovers(&self, draft: &HostDraft) -> Option<Step> {
        self.await_workloads(draft, Shortfall::Warns)
    }

    fn operator_checks(&self, draft: &HostDraft, on_failure: OnFailure) -> Option<Step> {
        let cluster = self.inputs.cluster;
        if cluster.options.checks.is_empty() {
            return None;
        }
        let hostname = self
            .inputs
            .observed
            .facts(draft.host.id)
            .map(|facts| &facts.hostname);
        Some(Step::Checks(Checks {
            commands: cluster.options.checks.clone(),
            node: draft
                .plan
                .node
                .as_ref()
                .or(hostname)
                .cloned()
                .unwrap_or_default(),
            controllers: cluster
                .controllers()
                .filter(|one| cluster.serves_runs(one))
                .map(|one| (one.id, InstallPaths::of(one)))
                .collect(),
            timeout: cluster.options.health_timeout,
            are_retried: on_failure == OnFailure::Retry,
        }))
    }

    /// A host that is down may be why a check fails, so none is asked about it.
    pub(super) fn checks(&self, draft: &HostDraft) -> Option<Step> {
        if draft.plan.down {
            None
        } else {
            self.operator_checks(draft, OnFailure::Retry)
        }
    }

    pub(super) fn soak_of(&self, plan: &HostPlan) -> Option<Duration> {
        if plan.canary && !plan.down {
            self.inputs.cluster.options.soak
        } else {
            None
        }
    }

    fn soak(&self, draft: &HostDraft, duration: Duration, health: &HealthCheck) -> Step {
        let health = HealthCheck {
            old_boot: None,
            old_instance: None,
            ..health.clone()
        };
        let mut steps = vec![Step::AwaitHealth(Box::new(health))];
        steps.extend(self.operator_checks(draft, OnFailure::Stop));
        Step::Soak { duration, steps }
    }

    pub(super) fn has_trial(&self) -> bool {
        let options = &self.inputs.cluster.options;
        !options.checks.is_empty() || options.soak.is_some()
    }

    /// What a host has to pass once it is back in service, before its old files are dropped.
    pub(super) fn trial(&self, draft: &HostDraft, health: &HealthCheck) -> Vec<Step> {
        let soak = self
            .soak_of(&draft.plan)
            .map(|duration| self.soak(draft, duration, health));
        self.checks(draft).into_iter().chain(soak).collect()
    }

    /// The same for an earlier run's change. Whether that was a canary is not known, so it is soaked.
    pub(super) fn trial_resumed(&self, draft: &HostDraft, facts: &HostFacts) -> Vec<Step> {
        let options = &self.inputs.cluster.options;
        let health = HealthCheck::of_observed(facts, options);
        let soak = options
            .soak
            .map(|duration| self.soak(draft, duration, &health));
        self.operator_checks(draft, OnFailure::Retry)
            .into_iter()
            .chain(soak)
            .collect()
    }
}
