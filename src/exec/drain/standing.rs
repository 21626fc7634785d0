//! How a workload is doing, from the mirror and the ledger.

use std::time::Duration;

use super::ledger::Ledger;
use super::mirror::{Entry, Group};
use crate::config::HostId;
use crate::facts::resources::{Pod, WorkloadId};
use crate::kube::{Api, ApiError};
use crate::plan::drain::{Profile, Prospect, Standing};

/// How long after a pod is Ready every node's proxy may be taken to know it. kube-proxy syncs at
/// most once a second.
pub const SETTLE: Duration = Duration::from_secs(2);
/// A pod that has found no node for this long is not just waiting for a terminating one to go.
const UNSCHEDULABLE_FOR: Duration = Duration::from_secs(5);

impl Group {
    /// Looks in the Services' endpoints for the pods that have newly turned Ready.
    pub async fn read_endpoints(&mut self, api: &Api, profile: &Profile) -> Result<(), ApiError> {
        let mut new: Vec<&mut Entry> = self
            .pods
            .values_mut()
            .filter(|one| one.pod.is_ready() && !one.in_endpoints)
            .collect();
        for service in &profile.services {
            if new.iter().any(|one| service.covers(&one.pod))
                && let Some(uids) = api.endpoints(service).await?
            {
                new.retain(|one| !service.covers(&one.pod) || uids.contains(&one.pod.metadata.uid));
            }
        }
        for entry in new {
            entry.in_endpoints = true;
        }
        Ok(())
    }

    /// `before`, unless the workload has been scaled down since.
    pub fn at_most(&self, before: usize) -> usize {
        self.owner
            .as_ref()
            .map_or(before, |owner| before.min(owner.spec.replicas))
    }

    pub fn active(&self) -> impl Iterator<Item = &Entry> {
        self.pods.values().filter(|entry| entry.pod.is_active())
    }
}

/// One workload, as one node's drain sees it.
pub struct WorkloadView<'a> {
    pub id: &'a WorkloadId,
    pub group: &'a Group,
    pub profile: &'a Profile,
    pub ledger: &'a Ledger,
    pub host: HostId,
    pub node: &'a str,
    /// Whether a pod was on the node when its drain began.
    pub is_original: &'a dyn Fn(&Pod) -> bool,
}

impl WorkloadView<'_> {
    fn is_serving(&self, entry: &Entry) -> bool {
        let has_settled = entry
            .ready_at
            .is_none_or(|at| at.elapsed() >= SETTLE.max(self.profile.min_ready));
        entry.pod.is_ready()
            && has_settled
            && entry.in_endpoints
            && !self.ledger.is_going(&entry.pod)
            && !self.ledger.is_restarting(&entry.pod.spec.node_name)
    }

    /// The pods that are to serve, and do not.
    fn missing(&self) -> impl Iterator<Item = &Entry> {
        self.group.active().filter(|entry| {
            !self.is_serving(entry)
                && !self.ledger.is_going(&entry.pod)
                && !self.profile.broken.contains(&entry.pod.metadata.uid)
        })
    }

    fn has_returned(&self, pod: &Pod) -> bool {
        pod.spec.node_name == self.node && !(self.is_original)(pod)
    }

    fn prospect(&self) -> Prospect {
        if self
            .group
            .active()
            .any(|entry| self.has_returned(&entry.pod))
        {
            return Prospect::Returned;
        }
        if let Some(Entry { pod, .. }) = self
            .missing()
            .find(|entry| entry.unschedulable_at.is_none())
        {
            let name = &pod.metadata.name;
            return Prospect::Coming(if pod.is_ready() {
                format!("Services to learn of pod {name}")
            } else {
                format!("pod {name} to be Ready ({})", pod.state())
            });
        }
        if let Some(entry) = self.missing().max_by_key(|entry| entry.unschedulable_at) {
            let why = entry.pod.unschedulable().unwrap_or_default().to_owned();
            let is_stuck = entry
                .unschedulable_at
                .is_some_and(|at| at.elapsed() >= UNSCHEDULABLE_FOR);
            return if is_stuck && !self.ledger.may_get_room(self.host, self.id) {
                Prospect::Unschedulable(why)
            } else {
                Prospect::Coming(format!("a node for pod {}: {why}", entry.pod.metadata.name))
            };
        }
        match self
            .group
            .owner
            .as_ref()
            .and_then(|owner| owner.creation_failure())
        {
            Some(why) => Prospect::NotCreated(why.to_owned()),
            None => Prospect::Coming("a new pod".to_owned()),
        }
    }

    /// The pods for which `is_in_question` holds do not count as serving.
    pub fn standing(&self, is_in_question: impl Fn(&Pod) -> bool) -> Standing {
        let serving: Vec<&Pod> = self
            .group
            .active()
            .filter(|entry| self.is_serving(entry))
            .map(|entry| &entry.pod)
            .collect();
        let owned = serving
            .iter()
            .filter(|pod| !self.ledger.is_detached(pod))
            .count();
        let detached = self.ledger.detached_of(self.id);
        // A workload that has grown since the plan is kept at its new size.
        let grown = if self.group.owner.is_some() {
            owned + detached
        } else {
            0
        };
        Standing {
            expected: self
                .group
                .at_most(self.profile.ready.max(grown.min(serving.len()))),
            serving: serving.iter().filter(|pod| !is_in_question(pod)).count(),
            detached,
            ahead: self.ledger.due_before(self.host, self.id),
            prospect: self.prospect(),
        }
    }
}
