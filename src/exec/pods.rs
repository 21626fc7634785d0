//! Proving that a node runs pods: a new one starts, there is room for as many as before, and those
//! that were Ready are Ready again.
//!
//! The API keeps a pod's last status until the kubelet sends another, which after a reboot takes
//! many seconds. So Ready counts only where something shows that it is newer than the restart.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Context;
use super::error::{StepError, patiently};
use super::probe::{self, Probe, Sign};
use crate::config::HostId;
use crate::facts::baseline::{Baseline, Resident};
use crate::facts::resources::{Node, Pod};
use crate::kube::ApiError;
use crate::plan::{Code, PodCheck, StepName};
use crate::retry::Progress;

/// A kubelet tries a failed sandbox again after about 13 s, so this allows for two more attempts.
const BAD_FOR: Duration = Duration::from_secs(30);
/// A kubelet that has started a new pod this long ago has also reported on its old ones.
const REPORTED_AFTER: Duration = Duration::from_secs(5);
/// For a node that is as it has been, and says nothing of a new pod.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(60);

/// A DaemonSet may have replaced its pod.
fn stands_for(pod: &Pod, before: &Resident) -> bool {
    pod.metadata.uid == before.uid || (pod.is_of_daemon_set() && pod.workload() == before.workload)
}

struct Proof<'a> {
    context: &'a Context,
    node: &'a str,
    baseline: Baseline,
    probe: Probe<'a>,
    /// When the kubelet was first seen to be at work.
    working_since: Option<Instant>,
    bad_since: Option<Instant>,
}

impl<'a> Proof<'a> {
    fn new(context: &'a Context, host: HostId, node: &'a str, baseline: Baseline) -> Self {
        Self {
            context,
            node,
            baseline,
            probe: Probe::new(context, host, node),
            working_since: None,
            bad_since: None,
        }
    }

    fn is_fresh(&self, before: &Resident, pod: &Pod) -> bool {
        let now = Resident::of(pod);
        if now.uid != before.uid || now.containers != before.containers {
            return true;
        }
        let has_reported = self
            .working_since
            .is_some_and(|since| !pod.is_probed() || since.elapsed() >= REPORTED_AFTER);
        !self.baseline.reboots && (now.ready_since != before.ready_since || has_reported)
    }

    fn resident(&self, before: &Resident, pods: &[Pod]) -> Sign {
        let Some(pod) = pods
            .iter()
            .filter(|pod| stands_for(pod, before))
            .max_by_key(|pod| pod.is_active())
        else {
            return Sign::Good;
        };
        let (name, status) = (pod.metadata.full_name(), &pod.status);
        // A kubelet admits its pods again when it starts, and gives a reason for those that it ends.
        if status.phase == "Failed" && !status.reason.is_empty() && !self.baseline.reboots {
            Sign::Bad(format!(
                "the kubelet has ended pod {name}: {}: {}",
                status.reason, status.message
            ))
        } else if (pod.is_ready() && self.is_fresh(before, pod))
            || !(pod.is_active() || pod.is_of_daemon_set())
        {
            Sign::Good
        } else {
            Sign::Pending(format!("pod {name} to be Ready again ({})", pod.state()))
        }
    }

    async fn room(&self) -> Result<Sign, ApiError> {
        let node = self.context.api.node(self.node).await?;
        let needed = self.baseline.room_needed();
        Ok(match node.and_then(|node| node.pod_capacity()) {
            Some(capacity) if capacity < needed => Sign::Bad(format!(
                "it has room for {capacity} of the {needed} pods that it needs"
            )),
            _ => Sign::Good,
        })
    }

    async fn new_pod(&mut self, pods: &[Pod]) -> Result<Sign, ApiError> {
        if !self.baseline.starts_pods || self.probe.obstacle.is_some() {
            return Ok(Sign::Good);
        }
        self.probe.look(pods).await
    }

    async fn signs(&mut self) -> Result<Sign, ApiError> {
        let pods = self.context.api.pods_on(self.node, None).await?;
        let new_pod = self.new_pod(&pods).await?;
        if matches!(new_pod, Sign::Good) {
            self.working_since.get_or_insert_with(Instant::now);
        }
        let mut signs = vec![self.room().await?];
        signs.extend(
            self.baseline
                .residents
                .iter()
                .map(|before| self.resident(before, &pods)),
        );
        // The network plugin may be one of the pods that are not back yet.
        let is_starting = pods
            .iter()
            .any(|pod| pod.is_of_daemon_set() && pod.is_active() && !pod.is_ready())
            || (self.baseline.reboots && signs.iter().any(|sign| matches!(sign, Sign::Pending(_))));
        signs.push(match new_pod {
            Sign::Bad(why) if is_starting => Sign::Pending(format!("its pods to start: {why}")),
            other => other,
        });
        let bad = signs.iter().find(|sign| matches!(sign, Sign::Bad(_)));
        let pending = signs.iter().rfind(|sign| matches!(sign, Sign::Pending(_)));
        Ok(bad.or(pending).cloned().unwrap_or(Sign::Good))
    }

    async fn look(&mut self) -> Result<Progress, StepError> {
        let sign = self.signs().await?;
        let bad_since = self.bad_since.take().unwrap_or_else(Instant::now);
        match sign {
            Sign::Good => Ok(Progress::Done),
            Sign::Pending(what) => Ok(Progress::Waiting(format!("waiting for {what}"))),
            Sign::Bad(why) if bad_since.elapsed() >= BAD_FOR => Err(StepError::RunsNoPods(why)),
            Sign::Bad(why) => {
                self.bad_since = Some(bad_since);
                Ok(Progress::Waiting(why))
            }
        }
    }

    async fn delete_probes(&self) -> Result<(), ApiError> {
        let api = &self.context.api;
        probe::delete_all(api, &api.pods_on(self.node, None).await?).await
    }

    async fn run(&mut self, host: HostId, timeout: Duration) -> Result<(), StepError> {
        let context = self.context;
        let result = context
            .wait(host, StepName::Pods, timeout, async || {
                patiently(self.look().await)
            })
            .await;
        if result.is_err()
            && let Err(error) = self.delete_probes().await
        {
            context.warn(
                Some(host),
                Code::CleanupIncomplete,
                format!("its probe pod may be left: {error}"),
            );
        }
        if let Some(why) = &self.probe.obstacle {
            context.warn(
                Some(host),
                Code::PodCheckSkipped,
                format!("whether it starts pods is not checked: {why}"),
            );
        }
        result
    }
}

/// A node that starts no pod now is not held to that later, as the change may be the fix.
async fn starts_pods(context: &Context, host: HostId, node: &str) -> Result<bool, StepError> {
    let mut only_a_new_pod = Baseline::default();
    only_a_new_pod.starts_pods = true;
    let mut proof = Proof::new(context, host, node, only_a_new_pod);
    match proof.run(host, BASELINE_TIMEOUT).await {
        Ok(()) => Ok(proof.probe.obstacle.is_none()),
        Err(error @ (StepError::RunsNoPods(_) | StepError::GaveUp(_))) => {
            context.warn(
                Some(host),
                Code::PodCheckSkipped,
                format!("before its restart, {error}; so that is not checked afterwards"),
            );
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

pub async fn take_baseline(
    context: &Context,
    host: HostId,
    name: &str,
    reboots: bool,
) -> Result<(), StepError> {
    let api = &context.api;
    // The annotation is what leads a later run to the probe pod.
    let before = api.edit_node(name, |node| {
        Baseline::edit(node, |baseline| baseline.reboots = reboots)
    });
    if before.await?.as_ref().is_some_and(Baseline::is_unproven) {
        return Ok(());
    }
    let starts_pods = starts_pods(context, host, name).await?;
    let mut pods = api.pods_on(name, None).await?;
    pods.retain(|pod| pod.is_active() && !pod.is_probe());
    let edited = api.edit_node(name, |node| {
        let capacity = node.pod_capacity().unwrap_or(0);
        Baseline::edit(node, |baseline| {
            baseline.pods = baseline.pods.max(pods.len());
            baseline.capacity = capacity;
            baseline.starts_pods = starts_pods;
            baseline.residents = pods
                .iter()
                .filter(|pod| pod.is_ready())
                .map(Resident::of)
                .collect();
        });
    });
    edited.await?;
    Ok(())
}

async fn read_node(
    context: &Context,
    name: &str,
    node: &mut Option<Node>,
) -> Result<Progress, StepError> {
    *node = context.api.node(name).await?;
    Ok(Progress::Done)
}

/// A Node with no baseline was restarted by a run that checked no pods.
pub async fn prove(context: &Context, host: HostId, check: &PodCheck) -> Result<(), StepError> {
    let mut node = None;
    context
        .wait(host, StepName::Pods, check.timeout, async || {
            patiently(read_node(context, &check.node, &mut node).await)
        })
        .await?;
    let Some(mut baseline) = node.as_ref().and_then(Baseline::of) else {
        return Ok(());
    };
    if !check.residents {
        baseline.residents.clear();
    }
    let was_unproven = baseline.is_unproven;
    Proof::new(context, host, &check.node, baseline)
        .run(host, check.timeout)
        .await?;
    if was_unproven {
        edit_baseline(context, &check.node, |baseline| {
            baseline.is_unproven = false
        })
        .await?;
    }
    Ok(())
}

pub async fn edit_baseline(
    context: &Context,
    node: &str,
    edit: fn(&mut Baseline),
) -> Result<(), StepError> {
    let edited = context
        .api
        .edit_node(node, |node| Baseline::edit(node, edit));
    edited.await?;
    Ok(())
}
