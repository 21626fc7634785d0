//! How a workload is doing, from what a drain has seen of its pods.

use std::time::Duration;

use super::limits::WorkloadLimits;
use super::pace::{Replacement, WorkloadHealth};
use crate::k8s::resources::{Pod, Scale, Service};

/// How long after a pod is Ready every node's proxy may be taken to know it. kube-proxy syncs at
/// most once a second.
pub const SETTLE: Duration = Duration::from_secs(2);

/// A pod that has found no node for this long is not just waiting for a terminating one to go.
pub(super) const UNSCHEDULABLE_FOR: Duration = Duration::from_secs(5);

/// An active pod, and what the run knows of it beyond its status.
pub struct PodState<'a> {
    pub pod: &'a Pod,
    /// Since it was seen to turn Ready; absent if it was from the start.
    pub ready_for: Option<Duration>,
    pub in_endpoints: bool,
    pub unschedulable_for: Option<Duration>,
    /// Whether its eviction has been asked for.
    pub is_going: bool,
    pub is_detached: bool,
    /// Whether its kubelet may stop at any moment, so that its status counts for nothing.
    pub is_on_restarting_node: bool,
    /// Whether its host does not answer. It reads Ready for most of a minute after that has died.
    pub is_on_silent_node: bool,
    /// Whether it has come to the drained node since the drain began.
    pub has_returned: bool,
}

/// One workload, as one node's drain sees it.
pub struct WorkloadView<'a> {
    pub limits: &'a WorkloadLimits,
    pub pods: Vec<PodState<'a>>,
    pub scale: &'a Scale,
    /// How many of its pods the run has detached.
    pub detached: usize,
    /// How many of its pods older drains have yet to deal with.
    pub ahead: usize,
    /// Whether a pod that finds no node now may find one soon, with no help from this drain.
    pub may_get_room: bool,
}

impl WorkloadView<'_> {
    fn is_serving(&self, state: &PodState) -> bool {
        let has_settled = state
            .ready_for
            .is_none_or(|time| time >= SETTLE.max(self.limits.min_ready));
        state.pod.is_ready()
            && has_settled
            && state.in_endpoints
            && !state.is_going
            && !state.is_on_restarting_node
            && !state.is_on_silent_node
    }

    /// The pods that are to serve, and do not.
    fn missing(&self) -> impl Iterator<Item = &PodState<'_>> {
        let pods = self.pods.iter();
        pods.filter(|state| {
            !self.is_serving(state)
                && !state.is_going
                && !self.limits.broken.contains(&state.pod.metadata.uid)
        })
    }

    fn replacement(&self) -> Replacement {
        if self.pods.iter().any(|state| state.has_returned) {
            return Replacement::Returned;
        }
        if let Some(state) = self
            .missing()
            .find(|state| state.unschedulable_for.is_none())
        {
            let (pod, name) = (state.pod, &state.pod.metadata.name);
            return Replacement::Coming(if state.is_on_silent_node {
                format!(
                    "a sign of life from {}, the node of pod {name}",
                    pod.spec.node_name
                )
            } else if pod.is_ready() {
                format!("Services to learn of pod {name}")
            } else {
                format!("pod {name} to be Ready ({})", pod.state())
            });
        }
        if let Some(newest) = self.missing().min_by_key(|state| state.unschedulable_for) {
            let why = newest.pod.unschedulable().unwrap_or_default().to_owned();
            return if newest.unschedulable_for >= Some(UNSCHEDULABLE_FOR) && !self.may_get_room {
                Replacement::Unschedulable(why)
            } else {
                Replacement::Coming(format!(
                    "a node for pod {}: {why}",
                    newest.pod.metadata.name
                ))
            };
        }
        match self.scale {
            Scale::Replicas {
                creation_failure: Some(why),
                ..
            } => Replacement::NotCreated(why.clone()),
            _ => Replacement::Coming("a new pod".to_owned()),
        }
    }

    /// A Service that has several of its pods for endpoints, and would be left with none.
    fn bared_service(&self, lost: &[&PodState], kept: &[&PodState]) -> Option<String> {
        let limits = self.limits;
        let has = |service: &Service, states: &[&PodState]| {
            states.iter().any(|state| service.covers(state.pod))
        };
        let is_lone = |service: &Service| {
            let mut lone = limits.lone_services.iter();
            lone.any(|lone| lone.metadata.name == service.metadata.name)
        };
        let mut services = limits.services.iter();
        let bared =
            services.find(|service| !is_lone(service) && has(service, lost) && !has(service, kept));
        bared.map(|service| service.metadata.full_name())
    }

    /// How the workload would do without the pods for which `is_in_question` holds.
    pub fn health(&self, is_in_question: impl Fn(&Pod) -> bool) -> WorkloadHealth {
        let serving = Vec::from_iter(self.pods.iter().filter(|state| self.is_serving(state)));
        let owned = serving.iter().filter(|state| !state.is_detached).count();
        // A workload that has grown since the plan is kept at its new size.
        let grown = if self.scale.is_known() {
            owned + self.detached
        } else {
            0
        };
        let (lost, kept): (Vec<&PodState>, Vec<&PodState>) =
            serving.iter().partition(|state| is_in_question(state.pod));
        let mut unready = self
            .missing()
            .filter(|state| !state.pod.is_ready())
            .peekable();
        WorkloadHealth {
            expected: self
                .scale
                .at_most(self.limits.ready.max(grown.min(serving.len()))),
            serving: kept.len(),
            bared_service: self.bared_service(&lost, &kept),
            lacks_only_readiness: unready.peek().is_some()
                && unready.all(|state| state.pod.runs_steadily()),
            detached: self.detached,
            ahead: self.ahead,
            replacement: self.replacement(),
        }
    }
}

/// How many Ready pods a workload should have after a drain, if it has fewer. It had `before`, and
/// other drains answer for the `excused`. One of an unknown kind that has no pod left is taken to
/// have been deleted.
pub fn shortfall(active: &[&Pod], scale: &Scale, before: usize, excused: usize) -> Option<usize> {
    let ready = active.iter().filter(|pod| pod.is_ready()).count();
    let expected = scale.at_most(before);
    (ready + excused < expected && (scale.is_known() || !active.is_empty())).then_some(expected)
}
