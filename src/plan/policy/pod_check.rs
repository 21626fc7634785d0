//! Whether a node runs pods: a new one starts, there is room for as many as before, and those that
//! were Ready are Ready again.
//!
//! The API keeps a pod's last status until the kubelet sends another, which after a reboot takes
//! many seconds. So Ready counts only where something shows that it is newer than the restart.

use std::time::Duration;

use crate::k8s::baseline::{Baseline, ReadyPod};
use crate::k8s::resources::Pod;

/// A kubelet that has started a new pod this long ago has also reported on its old ones.
const REPORTED_AFTER: Duration = Duration::from_secs(5);

/// What one look at something found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sign {
    Good,
    /// In words that follow "waiting for".
    Pending(String),
    /// Something is wrong, which may yet pass.
    Bad(String),
}

/// How asking a node for a new pod has ended.
#[derive(Debug)]
pub enum ProbeOutcome {
    Started,
    /// No pod can be asked for, for this reason. That is not the node's doing.
    Impossible(String),
    /// It has not started before the restart, for this reason.
    FailedBefore(String),
}

impl ProbeOutcome {
    /// Why the node need not start a pod, if it need not. One that started none before its restart
    /// is not held to that afterwards, as the change may be the fix.
    pub fn waiver(&self) -> Option<String> {
        match self {
            Self::Started => None,
            Self::Impossible(why) => Some(format!("whether it starts pods is not checked: {why}")),
            Self::FailedBefore(why) => Some(format!(
                "before its restart, {why}; so that is not checked afterwards"
            )),
        }
    }
}

/// Whether `pod` is the one from before, or has replaced it as a DaemonSet's.
fn stands_for(pod: &Pod, before: &ReadyPod) -> bool {
    pod.metadata.uid == before.uid || (pod.is_of_daemon_set() && pod.workload() == before.workload)
}

/// The pods whose containers have not run on through a restart.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub containers: Vec<String>,
    /// These have ended by themselves while the runtime was away, which is not the change's doing.
    pub exit_statuses: Vec<String>,
}

impl Losses {
    /// Compares the containers' IDs and restart counts with those before the restart.
    pub fn since(baseline: &Baseline, pods: &[Pod]) -> Self {
        let mut losses = Self::default();
        for before in &baseline.ready_pods {
            let same = pods.iter().find(|pod| pod.metadata.uid == before.uid);
            let Some(pod) = same.filter(|pod| !pod.is_terminating()) else {
                continue;
            };
            let (now, name) = (ReadyPod::of(pod), pod.metadata.full_name());
            if pod.runs_once() && pod.lacks_exit_status() {
                losses.exit_statuses.push(name);
            } else if now.containers != before.containers
                || before.restarts.is_some_and(|count| count != pod.restarts())
                || is_ended_by_kubelet(pod)
            {
                losses.containers.push(name);
            }
        }
        losses
    }
}

/// A kubelet admits its pods again when it starts, and gives a reason for those that it ends.
fn is_ended_by_kubelet(pod: &Pod) -> bool {
    pod.status.phase == "Failed" && !pod.status.reason.is_empty()
}

/// A node at one moment after its restart.
pub struct NodeView<'a> {
    pub baseline: &'a Baseline,
    pub pods: &'a [Pod],
    /// How many pods it has room for, if it says.
    pub capacity: Option<usize>,
    /// How the new pod is doing; `Good` where that is waived.
    pub new_pod: Sign,
    /// Since the kubelet was first seen to be at work.
    pub working_for: Option<Duration>,
    /// Whether it calls pods with probes not Ready until it has probed them.
    pub resets_readiness: bool,
}

impl NodeView<'_> {
    /// Whether the pod's status is newer than the restart.
    fn is_fresh(&self, before: &ReadyPod, pod: &Pod) -> bool {
        let now = ReadyPod::of(pod);
        if now.uid != before.uid || now.containers != before.containers {
            return true;
        }
        let will_change = self.resets_readiness && pod.is_probed();
        let has_reported = self
            .working_for
            .is_some_and(|time| !will_change || time >= REPORTED_AFTER);
        !self.baseline.reboots && (now.ready_since != before.ready_since || has_reported)
    }

    fn old_pod(&self, before: &ReadyPod) -> Sign {
        let successors = self.pods.iter().filter(|pod| stands_for(pod, before));
        let Some(pod) = successors.max_by_key(|pod| pod.is_active()) else {
            return Sign::Good;
        };
        let (name, status) = (pod.metadata.full_name(), &pod.status);
        if is_ended_by_kubelet(pod) && !self.baseline.reboots {
            Sign::Bad(format!(
                "the kubelet has ended pod {name}: {}: {}",
                status.reason, status.message
            ))
        } else if (pod.is_ready() && !pod.lacks_sandbox() && self.is_fresh(before, pod))
            || !(pod.is_active() || pod.is_of_daemon_set())
        {
            Sign::Good
        } else {
            Sign::Pending(format!("pod {name} to be Ready again ({})", pod.state()))
        }
    }

    fn room(&self) -> Sign {
        let needed = self.baseline.room_needed();
        match self.capacity {
            Some(capacity) if capacity < needed => Sign::Bad(format!(
                "it has room for {capacity} of the {needed} pods that it needs"
            )),
            _ => Sign::Good,
        }
    }

    /// The worst of all the signs.
    pub fn sign(&self) -> Sign {
        let mut signs = vec![self.room()];
        signs.extend(
            self.baseline
                .ready_pods
                .iter()
                .map(|before| self.old_pod(before)),
        );
        // The network plugin may be one of the pods that are not back yet.
        let is_starting = self
            .pods
            .iter()
            .any(|pod| pod.is_of_daemon_set() && pod.is_active() && !pod.is_ready())
            || (self.baseline.reboots && signs.iter().any(|sign| matches!(sign, Sign::Pending(_))));
        signs.push(match &self.new_pod {
            Sign::Bad(why) if is_starting => Sign::Pending(format!("its pods to start: {why}")),
            other => other.clone(),
        });
        let bad = signs.iter().find(|sign| matches!(sign, Sign::Bad(_)));
        let pending = signs.iter().rfind(|sign| matches!(sign, Sign::Pending(_)));
        bad.or(pending).cloned().unwrap_or(Sign::Good)
    }
}
