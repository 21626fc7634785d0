//! How far one node's drain has got with each pod.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::config::HostId;
use crate::exec::context::Context;
use crate::exec::steps::drain::eviction::EvictionReply;
use crate::k8s::resources::Pod;
use crate::plan::policy::drain::{Decision, DrainPlan, Obstacle, let_finish};

/// How a drain has left its node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    Empty,
    PodsStay,
}

/// How far one pod has got.
#[derive(Default)]
pub struct Eviction {
    pub answer: EvictionReply,
    pub obstacle: Option<Obstacle>,
    /// When it was last detached or handed back. Its owner takes a moment to act on either.
    pub relabelled_at: Option<Instant>,
    /// When it was first found that no node has room for its replacement.
    pub blocked_at: Option<Instant>,
}

/// One node's drain.
pub struct Evictions<'a> {
    pub context: &'a Context,
    pub host: HostId,
    /// For a restart in place, with the hurt pods that the drain has found when it began.
    pub plan: DrainPlan,
    /// The pods that were on the node when the drain began, by UID. One that tolerates the cordon
    /// may come back, and would be evicted for ever.
    pub originals: Option<BTreeMap<String, Eviction>>,
    /// The UIDs of all the pods that were on the node when the drain began, ignored ones included.
    pub pods_on_node: BTreeSet<String>,
    /// The pods that the drain ignores, as they were when it began.
    pub ignored: Vec<Pod>,
    pub drained: Drained,
    /// Whether the pods that stay have had to wait for their siblings.
    pub has_waited: bool,
    pub began: Instant,
    /// When the drain began, in seconds since 1970.
    pub began_at: i64,
    /// When it last evicted a pod or gave a copy up, or had a Job or an older drain to wait for.
    pub progress_at: Instant,
    /// When the last of the pods that are stopping has had its grace period. The timeout counts from then.
    pub grace_ends: Instant,
}

impl Evictions<'_> {
    pub fn eviction(&self, pod: &Pod) -> Option<&Eviction> {
        self.originals.as_ref()?.get(&pod.metadata.uid)
    }

    pub fn eviction_mut(&mut self, pod: &Pod) -> &mut Eviction {
        self.originals
            .get_or_insert_default()
            .entry(pod.metadata.uid.clone())
            .or_default()
    }

    pub fn obstacle(&self, pod: &Pod) -> Option<&Obstacle> {
        self.eviction(pod)?.obstacle.as_ref()
    }

    pub fn decision(&self, pod: &Pod) -> Decision {
        self.plan.decide(pod, self.obstacle(pod))
    }

    /// Where pods go in turn, the timeout is for one of them and not for all.
    pub fn is_overdue(&self) -> bool {
        let since = if self.plan.is_safe() {
            self.progress_at
        } else {
            self.began
        };
        since.max(self.grace_ends).elapsed() >= self.plan.settings.timeout
    }

    pub fn is_leaving(&self, pod: &Pod) -> bool {
        pod.is_terminating()
            || self
                .eviction(pod)
                .is_some_and(|eviction| eviction.answer.is_evicted())
    }

    pub fn is_finishing(&self, pod: &Pod) -> bool {
        let_finish(&self.plan, pod, self.began.elapsed()).is_some()
    }

    pub fn stays(&self, pod: &Pod) -> bool {
        let eviction = self.eviction(pod);
        let is_refused = eviction.is_some_and(|eviction| eviction.answer.is_refused_by_budget());
        !self.is_leaving(pod)
            && !self.is_finishing(pod)
            && self.plan.leaves(pod, self.obstacle(pod), is_refused)
    }
}
