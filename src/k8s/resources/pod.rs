//! Pods: whose they are, what they use, and how they are doing.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::IgnoredAny;

use super::NodeName;
use super::quantity::Amounts;
use super::selector::{Affinity, SpreadConstraint, Toleration};
use super::storage::Directory;
use super::{Condition, Labels, Metadata, Owner, WorkloadId, WorkloadKind};
use crate::config::Drain;
use crate::k0s::flags::clean_path;
use crate::k8s::detached::{self, HASH_LABEL};

/// The volume types that name a disk, which one node at a time can write to.
const DISKS: [&str; 9] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

fields! {
    Pod { pub metadata: Metadata, pub spec: PodSpec, pub status: PodStatus }
    PodSpec {
        pub node_name: NodeName,
        pub host_network: bool,
        pub restart_policy: String,
        pub termination_grace_period_seconds: u64,
        pub init_containers: Vec<Container>,
        pub node_selector: Labels,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        pub service_account_name: String,
        pub scheduler_name: String,
        pub priority: i32,
        pub preemption_policy: String,
        pub resources: Resources,
        pub overhead: Amounts,
        pub containers: Vec<Container>,
        pub volumes: Vec<Volume>,
    }
    Container {
        pub image: String,
        pub readiness_probe: Option<Probe>,
        pub startup_probe: Option<Probe>,
        pub volume_mounts: Vec<VolumeMount>,
        pub resources: Resources,
        pub ports: Vec<Port>,
        pub restart_policy: String,
    }
    Resources { pub requests: Amounts }
    Port { pub host_port: u16, pub protocol: String }
    Probe { pub initial_delay_seconds: u32, pub period_seconds: u32, pub success_threshold: u32 }
    VolumeMount { pub name: String, pub read_only: bool }
    Volume {
        pub name: String,
        pub persistent_volume_claim: Option<ClaimSource>,
        pub host_path: Option<Directory>,
        #[serde(flatten)]
        pub other_source: BTreeMap<String, IgnoredAny>,
    }
    ClaimSource { pub claim_name: String, pub read_only: bool }

    PodStatus {
        pub phase: String,
        pub reason: String,
        pub message: String,
        #[serde(rename = "podIP")]
        pub pod_ip: String,
        pub nominated_node_name: String,
        pub start_time: Option<String>,
        pub conditions: Vec<Condition>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
        pub ephemeral_container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus {
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub image: String,
        pub restart_count: u64,
        pub state: ContainerState,
    }
    ContainerState {
        pub waiting: Option<StateDetail>,
        pub running: Option<StateDetail>,
        pub terminated: Option<StateDetail>,
    }
    StateDetail { pub reason: String, pub message: String, pub started_at: Option<String> }
}

/// What the drain settings say of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eligibility {
    Ignored,
    Evictable,
    /// They forbid evicting it, for this reason.
    Blocks(&'static str),
}

impl Volume {
    fn is(&self, source: &str) -> bool {
        self.other_source.contains_key(source)
    }

    pub fn is_disk(&self) -> bool {
        DISKS.iter().any(|source| self.is(source))
    }

    /// Whether it may be attached to the node.
    pub fn is_attachable(&self) -> bool {
        self.persistent_volume_claim.is_some() || self.is("ephemeral") || self.is_disk()
    }
}

impl Pod {
    pub const PROBE_NAMESPACE: &str = "kube-system";
    pub const PROBE_LABEL: &str = "muster/probe";

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata.controller()
    }

    /// A Deployment names each ReplicaSet after itself and the hash of its template.
    pub fn workload(&self) -> WorkloadId {
        let namespace = &self.metadata.namespace;
        if let Some(origin) = detached::origin(self).or_else(|| detached::ReplicaSetRef::of(self))
            && let Some(name) = origin.deployment()
        {
            return WorkloadId::new(WorkloadKind::Deployment, namespace, name);
        }
        match self.controller() {
            Some(owner) => WorkloadId::new(WorkloadKind::of(owner), namespace, &owner.name),
            None => WorkloadId::new(
                WorkloadKind::Other("Pod".to_owned()),
                namespace,
                &self.metadata.name,
            ),
        }
    }

    /// The pod as selectors see it once it is detached.
    pub fn without_hash(&self) -> Self {
        let mut pod = self.clone();
        pod.metadata.labels.remove(HASH_LABEL);
        pod
    }

    /// Whether it runs to its end, as a Job's does.
    pub fn runs_once(&self) -> bool {
        matches!(self.spec.restart_policy.as_str(), "Never" | "OnFailure")
    }

    /// Whether its siblings stand in for it.
    pub fn is_replica(&self) -> bool {
        !self.runs_once() && !self.is_bare()
    }

    pub fn is_bare(&self) -> bool {
        self.controller().is_none() && detached::origin(self).is_none()
    }

    /// The workloads of those of `pods` that are replicas.
    pub fn replicated<'p>(pods: impl Iterator<Item = &'p Self>) -> BTreeSet<WorkloadId> {
        pods.filter(|pod| pod.is_replica())
            .map(Self::workload)
            .collect()
    }

    pub fn is_of_daemon_set(&self) -> bool {
        self.controller()
            .is_some_and(|owner| owner.kind == "DaemonSet")
    }

    pub fn is_of_job(&self) -> bool {
        self.controller().is_some_and(|owner| owner.kind == "Job")
    }

    /// Whether the kubelet runs it from a file, and the API only mirrors it.
    pub fn is_static(&self) -> bool {
        self.metadata
            .annotations
            .contains_key("kubernetes.io/config.mirror")
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it runs, or is going to.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.is_terminating()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.is_active()
            && self
                .condition("Ready")
                .is_some_and(|ready| ready.status == "True")
    }

    /// Whether it has lost its sandbox or its address. The kubelet then ends its containers, which
    /// read Ready until they have stopped.
    pub fn lacks_sandbox(&self) -> bool {
        let condition = self.condition("PodReadyToStartContainers");
        condition.is_some_and(|condition| condition.status == "False")
    }

    /// The scheduler's reason, if it has found no node. A pod for which it is emptying one has.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled")?;
        let has_none = scheduled.status == "False" && scheduled.reason == "Unschedulable";
        (has_none && self.status.nominated_node_name.is_empty()).then_some(&scheduled.message)
    }

    /// What keeps the pod from running, or else its phase. `Pending` alone would not say whether the
    /// scheduler or a kubelet is late.
    pub fn state(&self) -> String {
        let (node, containers) = (&self.spec.node_name, &self.status.container_statuses);
        let waiting = containers
            .iter()
            .find_map(|container| container.state.waiting.as_ref());
        if let Some(waiting) = waiting {
            waiting.reason.clone()
        } else if node.is_empty() {
            "not scheduled".to_owned()
        } else if self.status.phase == "Pending" && containers.is_empty() {
            format!("no word from the kubelet of {node}")
        } else {
            self.status.phase.clone()
        }
    }

    /// How long it has to stop: its own time, unless the file sets one for all.
    pub fn grace_period(&self, settings: &Drain) -> Duration {
        settings.grace_period.unwrap_or(self.own_grace_period())
    }

    pub fn own_grace_period(&self) -> Duration {
        // The sum with a moment must not overflow.
        let seconds = self.spec.termination_grace_period_seconds;
        Duration::from_secs(seconds.min(u32::MAX.into()))
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = &Container> {
        let spec = &self.spec;
        spec.containers.iter().chain(&spec.init_containers)
    }

    pub(super) fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        let status = &self.status;
        let of_init_containers = &status.init_container_statuses;
        status.container_statuses.iter().chain(of_init_containers)
    }

    /// The probes that it has to pass to be Ready.
    pub(super) fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.containers()
            .flat_map(|container| [&container.readiness_probe, &container.startup_probe])
            .flatten()
    }

    pub fn is_probed(&self) -> bool {
        self.probes().next().is_some()
    }

    /// How often its containers have been started again.
    pub fn restarts(&self) -> u64 {
        self.container_statuses()
            .map(|status| status.restart_count)
            .sum()
    }

    /// Whether a container has ended, and the runtime cannot say how. That counts as a failure.
    pub fn lacks_exit_status(&self) -> bool {
        self.container_statuses()
            .filter_map(|status| status.state.terminated.as_ref())
            .any(|end| end.reason.ends_with("Unknown"))
    }

    /// Whether all its containers run, and none has failed yet.
    pub fn runs_steadily(&self) -> bool {
        let mut containers = self.status.container_statuses.iter();
        self.status.phase == "Running"
            && self.restarts() == 0
            && containers.all(|container| container.state.running.is_some())
    }

    pub fn has_empty_dir(&self) -> bool {
        self.spec.volumes.iter().any(|volume| volume.is("emptyDir"))
    }

    fn writes_to(&self, volume: &Volume) -> bool {
        let mut mounts = self
            .containers()
            .flat_map(|container| &container.volume_mounts);
        mounts.any(|mount| mount.name == volume.name && !mount.read_only)
    }

    /// The directories of its host that it writes to.
    pub fn written_host_paths(&self) -> impl Iterator<Item = String> {
        let written = self
            .spec
            .volumes
            .iter()
            .filter(|volume| self.writes_to(volume));
        written.filter_map(|volume| Some(clean_path(&volume.host_path.as_ref()?.path)))
    }

    /// Whether the claim is attached read-only. A container's own `readOnly` is only a bind mount,
    /// over a file system that the node has mounted for writing.
    pub fn only_reads(&self, claim: &str) -> bool {
        let volumes = self.spec.volumes.iter();
        let sources = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        sources
            .filter(|source| source.claim_name == claim)
            .all(|source| source.read_only)
    }

    /// Whether it is muster's own, from the pod check.
    pub fn is_probe(&self) -> bool {
        self.metadata.namespace == Self::PROBE_NAMESPACE
            && self.metadata.labels.contains_key(Self::PROBE_LABEL)
    }

    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        let volumes = self.spec.volumes.iter();
        volumes
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }

    /// kubectl's rules, in kubectl's order.
    pub fn eligibility(&self, drain: &Drain) -> Eligibility {
        let of_daemon_set = self.is_of_daemon_set() && !self.is_finished();

        if of_daemon_set && !drain.ignore_daemon_sets {
            Eligibility::Blocks("belongs to a DaemonSet, and `ignoreDaemonSets` is false")
        } else if of_daemon_set || self.is_static() {
            Eligibility::Ignored
        } else if self.is_finished() {
            Eligibility::Evictable
        } else if self.has_empty_dir() && !drain.delete_empty_dir_data {
            Eligibility::Blocks("has emptyDir data, and `deleteEmptyDirData` is false")
        } else if self.is_bare() && drain.force == Some(false) {
            Eligibility::Blocks("has no controller to replace it, and `force` is false")
        } else {
            Eligibility::Evictable
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Pod;

    #[test]
    fn the_state_says_who_is_late() {
        let pulling = json!([{"state": {"waiting": {"reason": "ErrImagePull"}}}]);
        for (node, phase, containers, state) in [
            ("", "Pending", json!([]), "not scheduled"),
            ("h3", "Pending", json!([]), "no word from the kubelet of h3"),
            ("h3", "Pending", pulling, "ErrImagePull"),
            ("h3", "Running", json!([{}]), "Running"),
        ] {
            let status = json!({"phase": phase, "containerStatuses": containers});
            let pod = json!({"spec": {"nodeName": node}, "status": status});
            assert_eq!(serde_json::from_value::<Pod>(pod).unwrap().state(), state);
        }
    }
}
