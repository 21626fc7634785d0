//! The pods' part in a forecast. A workload lets only so many of its pods be away at once, on all
//! hosts together, so each pod takes one of its workload's *places* for a time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::durations::Durations;
use crate::k8s::resources::{WorkloadId, WorkloadKind};
use crate::plan::decisions::Decisions;
use crate::plan::drain::PlannedPod;
use crate::plan::policy::drain::{Fate, LimitsByWorkload, SETTLE, Surge};
use crate::text::duration;

/// How long a pod usually takes to stop. Nothing in its status says.
const POD_STOP: Duration = Duration::from_secs(3);
/// A drain that moves pods looks at them this often.
const LOOK: Duration = Duration::from_secs(1);

/// One drain, played through.
#[derive(Default)]
pub struct Drained {
    /// When the restart may begin.
    pub ends: Duration,
    /// When the replacements of the evicted pods are Ready.
    pub replaced: Duration,
    /// What it waits for longest.
    pub awaited: String,
    /// How long the pods that stay are not Ready after the restart.
    pub unready_for: Duration,
    /// The places that those pods hold until then.
    held: Vec<(WorkloadId, usize)>,
}

/// Every workload's pods.
pub struct Replicas<'a> {
    limits: &'a LimitsByWorkload,
    durations: &'a Durations<'a>,
    /// When each place is free, for the second copies of a workload and for its pods that are away.
    places: BTreeMap<(WorkloadId, bool), Vec<Duration>>,
    /// Until when no pod behind a Service is evicted.
    pub proxies_return: Duration,
    drains_left: usize,
    /// Whether every node has yet to be drained, so that a pod which moves now has to move again.
    is_nowhere_final: bool,
    moved_early: Vec<PlannedPod>,
}

impl<'a> Replicas<'a> {
    fn idle(limits: &'a LimitsByWorkload, durations: &'a Durations) -> Self {
        Self {
            limits,
            durations,
            places: BTreeMap::new(),
            proxies_return: Duration::ZERO,
            drains_left: 1,
            is_nowhere_final: false,
            moved_early: Vec::new(),
        }
    }

    pub fn new(decided: &'a Decisions, durations: &'a Durations) -> Self {
        let drained = decided
            .scope
            .hosts_where(|work| decided.drains.drains(work));
        let drains_left = drained.count();
        let nodes = decided.inputs.observed.nodes.value();
        Self {
            drains_left,
            is_nowhere_final: nodes.is_some_and(|nodes| nodes.len() == drains_left),
            ..Self::idle(&decided.drains.limits, durations)
        }
    }

    fn places(&mut self, id: &WorkloadId, is_copy: bool) -> &mut Vec<Duration> {
        let limits = self.limits.of(id);
        let number = match limits.surge {
            Surge::UpTo(most) if is_copy => most,
            _ => 1 + limits.extra_allowance,
        };
        let places = self.places.entry((id.clone(), is_copy));
        places.or_insert_with(|| vec![Duration::ZERO; number.min(limits.ready.max(1))])
    }

    /// Returns the place of the workload that is free first, and when that is.
    fn first_place(&mut self, id: &WorkloadId, is_copy: bool) -> (usize, Duration) {
        let places = self.places(id, is_copy).iter().copied().enumerate();
        places.min_by_key(|(_, free)| *free).unwrap_or_default()
    }

    /// Returns when the pod is gone, and when its replacement is Ready.
    fn move_pod(&mut self, pod: &PlannedPod, now: Duration) -> (Duration, Duration) {
        let (id, is_copy) = (&pod.workload, pod.fate == Fate::ReplaceFirst);
        let limits = self.limits.of(id);
        let (start_up, settling) = (
            self.durations.of_start_up(id),
            SETTLE.max(limits.min_ready) + LOOK,
        );
        let earliest_eviction = if limits.services.is_empty() {
            now
        } else {
            now.max(self.proxies_return)
        };
        let (place, free) = self.first_place(id, is_copy);
        let (evicted, ready) = if is_copy {
            let ready = free.max(now) + start_up;
            ((ready + settling).max(earliest_eviction), ready)
        } else {
            let evicted = free.max(earliest_eviction);
            let takes_its_name = id.kind == WorkloadKind::StatefulSet;
            let created = if takes_its_name {
                evicted + POD_STOP
            } else {
                evicted
            };
            (evicted, created + start_up)
        };
        self.places(id, is_copy)[place] = evicted.max(ready + settling);
        (evicted + POD_STOP, ready)
    }

    /// The node's own pods, and its share of those that the first drain has moved.
    fn pods_by_then(&mut self, planned: &[PlannedPod]) -> Vec<PlannedPod> {
        let share = self.moved_early.len().div_ceil(self.drains_left.max(1));
        let pods = Vec::from_iter(
            planned
                .iter()
                .cloned()
                .chain(self.moved_early.drain(..share)),
        );
        self.drains_left = self.drains_left.saturating_sub(1);
        if std::mem::take(&mut self.is_nowhere_final) {
            self.moved_early = pods
                .iter()
                .filter(|pod| pod.fate != Fate::Stay)
                .cloned()
                .collect();
        }
        pods
    }

    pub fn drain(&mut self, planned: &[PlannedPod], now: Duration) -> Drained {
        let mut drained = Drained {
            ends: now,
            ..Drained::default()
        };
        let mut longest = now;
        let mut pods = self.pods_by_then(planned);
        pods.sort_by_key(|pod| pod.fate == Fate::Stay);
        for pod in pods {
            let id = &pod.workload;
            if pod.fate == Fate::Stay {
                drained.unready_for = drained.unready_for.max(pod.unready_for);
                let (place, free) = self.first_place(id, false);
                // A node with more of its pods than there are places takes them all.
                if free < Duration::MAX {
                    drained.ends = drained.ends.max(free);
                    self.places(id, false)[place] = Duration::MAX;
                    drained.held.push((id.clone(), place));
                }
                continue;
            }
            let (gone, ready) = self.move_pod(&pod, now);
            drained.ends = drained.ends.max(gone + LOOK);
            drained.replaced = drained.replaced.max(ready + LOOK);
            if gone.max(ready) > longest {
                longest = gone.max(ready);
                let each = duration(self.durations.of_start_up(id));
                drained.awaited = format!("new pods of {id}, which take {each} to get Ready");
            }
        }
        if drained.awaited.is_empty() {
            "the replicas on other hosts".clone_into(&mut drained.awaited);
        }
        self.release(&drained, drained.ends);
        drained
    }

    /// Has the places of the pods that stay be free at `moment`.
    pub fn release(&mut self, drained: &Drained, moment: Duration) {
        for (id, place) in &drained.held {
            self.places(id, false)[*place] = moment;
        }
    }

    /// How long a drain takes that waits for no other.
    pub fn alone(&self, planned: &[PlannedPod]) -> Duration {
        let drained = Self::idle(self.limits, self.durations).drain(planned, Duration::ZERO);
        drained.ends.max(drained.replaced)
    }
}
