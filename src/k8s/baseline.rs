//! What a node ran before muster disturbed it. This is kept on the Node until its pods are back, so
//! that the run after a killed one does not take the damage for how things were.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::resources::{Node, Pod, WorkloadId};
use crate::digest::Digest;

const ANNOTATION: &str = "muster/baseline";
const FORMAT: u32 = 1;

/// How many Ready pods a workload had, on all nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadyCount {
    #[serde(flatten)]
    pub workload: WorkloadId,
    pub ready: usize,
}

/// A pod that was Ready on the node when k0s was restarted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadyPod {
    pub uid: String,
    pub workload: WorkloadId,
    /// Stands for the IDs of its containers.
    pub containers: Digest,
    /// How often they had been started again.
    pub restarts: Option<u64>,
    pub ready_since: Option<String>,
}

impl ReadyPod {
    pub fn of(pod: &Pod) -> Self {
        let statuses = pod.status.container_statuses.iter();
        let ids: String = statuses
            .map(|status| status.container_id.as_str())
            .collect();
        Self {
            uid: pod.metadata.uid.clone(),
            workload: pod.workload(),
            containers: Digest::of(ids),
            restarts: Some(pod.restarts()),
            ready_since: pod
                .condition("Ready")
                .and_then(|ready| ready.last_transition_time.clone()),
        }
    }
}

/// The content of the annotation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    format_version: u32,
    /// How many pods it ran.
    pub pods: usize,
    /// How many it had room for.
    pub capacity: usize,
    /// The workloads that its drain disturbs.
    pub workloads: Vec<ReadyCount>,
    pub starts_pods: bool,
    /// Whether the restart is a reboot, which ends every container.
    pub reboots: bool,
    #[serde(rename = "residents")]
    pub ready_pods: Vec<ReadyPod>,
    /// Whether a maintenance run's command has been there, and the pod check has not passed since.
    /// A command is not rolled back, so until then the node keeps this baseline and its cordon.
    pub is_unproven: bool,
}

impl Baseline {
    /// One that is damaged says nothing, and is still there to be removed.
    pub fn of(node: &Node) -> Option<Self> {
        let text = node.metadata.annotations.get(ANNOTATION)?;
        Some(serde_json::from_str(text).unwrap_or_default())
    }

    pub fn edit(node: &mut Node, edit: impl FnOnce(&mut Self)) {
        let mut baseline = Self::of(node).unwrap_or_default();
        baseline.format_version = FORMAT;
        edit(&mut baseline);
        node.metadata
            .annotations
            .insert(ANNOTATION.to_owned(), json!(baseline).to_string());
    }

    pub fn is_unproven(node: &Node) -> bool {
        Self::of(node).is_some_and(|baseline| baseline.is_unproven)
    }

    pub fn remove(node: &mut Node) {
        node.metadata.annotations.remove(ANNOTATION);
    }

    /// How many pods it has to have room for. One is too few for any node, as its network plugin
    /// would take that.
    pub fn room_needed(&self) -> usize {
        self.pods.max(2).min(self.capacity)
    }
}
