//! A copy of the cluster's pods, listed once and then kept up by a watch. All drains share it, so
//! the API's work does not grow with pods times nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::{Api, ApiError, Listing, PodEvent};
use crate::k8s::detached;
use crate::k8s::resources::{Pod, Scale, Service, WorkloadId};

/// How long a workload's size, once read, is taken to be true.
const OWNER_FRESH: Duration = Duration::from_secs(3);

/// A pod, and since when it has been seen as it is.
pub struct CachedPod {
    pub pod: Pod,
    /// When it was first seen.
    pub seen_at: Instant,
    /// When it was last seen to turn Ready; absent if it was from the start.
    pub ready_at: Option<Instant>,
    /// Whether it has been seen in its Services' endpoints since then.
    pub in_endpoints: bool,
    pub unschedulable_at: Option<Instant>,
}

/// One workload.
#[derive(Default)]
pub struct WorkloadPods {
    /// By UID.
    pub pods: BTreeMap<String, CachedPod>,
    /// When one of them was last seen to be gone.
    pub lost_pod_at: Option<Instant>,
    pub scale: Scale,
    scale_read_at: Option<Instant>,
}

#[derive(Default)]
pub struct PodCache {
    groups: BTreeMap<WorkloadId, WorkloadPods>,
    /// For a workload of which no pod has been seen.
    unseen: WorkloadPods,
    /// By the pod's UID. It changes when a pod is orphaned.
    workload_of: BTreeMap<String, WorkloadId>,
    /// Where the watch goes on; absent while the pods have to be listed.
    pub(super) version: Option<String>,
    refreshed_at: Option<Instant>,
}

impl WorkloadPods {
    /// A Deployment that is paused does not pass on why its ReplicaSet cannot make a second copy.
    async fn read_creation_failure(&mut self, api: &Api) -> Result<(), ApiError> {
        let origin = self
            .active()
            .find_map(|entry| Some(detached::origin(&entry.pod)?.id(&entry.pod)));
        if let (
            Some(origin),
            Scale::Replicas {
                creation_failure, ..
            },
        ) = (origin, &mut self.scale)
        {
            *creation_failure = api
                .workload(&origin)
                .await?
                .and_then(|set| set.creation_failure());
        }
        Ok(())
    }

    pub async fn read_scale(&mut self, api: &Api, id: &WorkloadId) -> Result<(), ApiError> {
        if self
            .scale_read_at
            .is_none_or(|at| at.elapsed() >= OWNER_FRESH)
        {
            self.scale = api.scale(id).await?;
            self.read_creation_failure(api).await?;
            self.scale_read_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Looks in the Services' endpoints for the pods that have newly turned Ready.
    pub async fn read_endpoints(
        &mut self,
        api: &Api,
        services: &[Service],
    ) -> Result<(), ApiError> {
        let entries = self.pods.values_mut();
        let mut new =
            Vec::from_iter(entries.filter(|entry| entry.pod.is_ready() && !entry.in_endpoints));
        for service in services {
            if new.iter().any(|entry| service.covers(&entry.pod))
                && let Some(uids) = api.endpoints(service).await?
            {
                new.retain(|entry| {
                    !service.covers(&entry.pod) || uids.contains(&entry.pod.metadata.uid)
                });
            }
        }
        for entry in new {
            entry.in_endpoints = true;
        }
        Ok(())
    }

    pub fn active(&self) -> impl Iterator<Item = &CachedPod> {
        self.pods.values().filter(|entry| entry.pod.is_active())
    }
}

impl PodCache {
    pub fn group(&mut self, id: &WorkloadId) -> &mut WorkloadPods {
        self.groups.entry(id.clone()).or_default()
    }

    pub fn get(&self, id: &WorkloadId) -> &WorkloadPods {
        self.groups.get(id).unwrap_or(&self.unseen)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        let entries = self.groups.values().flat_map(|group| group.pods.values());
        entries.map(|entry| &entry.pod)
    }

    fn remove(&mut self, uid: &str) -> Option<CachedPod> {
        let workload = self.workload_of.remove(uid)?;
        self.group(&workload).pods.remove(uid)
    }

    fn delete(&mut self, uid: &str) {
        if let Some(entry) = self.remove(uid) {
            self.group(&entry.pod.workload()).lost_pod_at = Some(Instant::now());
        }
    }

    fn put(&mut self, pod: Pod) {
        let now = Instant::now();
        let uid = pod.metadata.uid.clone();
        let before = self.remove(&uid);
        let (ready_at, in_endpoints) = match &before {
            Some(before) if before.pod.is_ready() => (before.ready_at, before.in_endpoints),
            None if self.refreshed_at.is_none() => (None, true),
            _ => (Some(now), false),
        };
        let seen_at = before.as_ref().map_or(now, |before| before.seen_at);
        let unschedulable_at = pod.unschedulable().map(|_| {
            before
                .and_then(|before| before.unschedulable_at)
                .unwrap_or(now)
        });
        let workload = pod.workload();
        let entry = CachedPod {
            pod,
            seen_at,
            ready_at,
            in_endpoints,
            unschedulable_at,
        };
        self.group(&workload).pods.insert(uid.clone(), entry);
        self.workload_of.insert(uid, workload);
    }

    fn replace_all(&mut self, listing: Listing<Pod>) {
        let mut gone = self.workload_of.clone();
        for pod in listing.items {
            gone.remove(&pod.metadata.uid);
            self.put(pod);
        }
        for uid in gone.keys() {
            self.delete(uid);
        }
        self.version = Some(listing.version);
    }

    fn follow(&mut self, event: PodEvent) {
        match event {
            PodEvent::Added(pod) | PodEvent::Modified(pod) => {
                self.version = Some(pod.metadata.resource_version.clone());
                self.put(pod);
            }
            PodEvent::Deleted(pod) => {
                self.delete(&pod.metadata.uid);
                self.version = Some(pod.metadata.resource_version);
            }
            PodEvent::Error(_) => {}
        }
    }

    pub(super) fn take(&mut self, update: Update) {
        match update {
            Update::All(listing) => self.replace_all(listing),
            Update::Events(events) => events.into_iter().for_each(|event| self.follow(event)),
        }
        self.refreshed_at = Some(Instant::now());
    }

    /// Whether it has been brought up to date after `moment`, or at most `slack` before.
    pub(super) fn is_as_of(&self, moment: Instant, slack: Duration) -> bool {
        self.refreshed_at.is_some_and(|at| at + slack > moment)
    }

    /// A workload's active pods.
    pub fn pods_of(&self, id: &WorkloadId) -> impl Iterator<Item = &Pod> + use<'_> {
        self.get(id).active().map(|entry| &entry.pod)
    }
}

/// What the API has to say that the copy lacks.
pub(super) enum Update {
    All(Listing<Pod>),
    Events(Vec<PodEvent>),
}

impl Update {
    /// The pods are listed if there is no `version` to watch from, or the API no longer has it.
    pub(super) async fn since(api: &Api, version: Option<String>) -> Result<Self, ApiError> {
        if let Some(version) = version {
            match api.pod_events(&version).await {
                Ok(events)
                    if events
                        .iter()
                        .any(|event| matches!(event, PodEvent::Error(_))) => {}
                Err(error) if error.is(410) => {}
                events => return events.map(Self::Events),
            }
        }
        api.all_pods().await.map(Self::All)
    }
}
