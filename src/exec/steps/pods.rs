//! The pod check: notes what a node runs before its restart, and afterwards looks at it until
//! `plan::policy::pod_check` is content.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::probe::{self, Probe};
use crate::config::HostId;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::k8s::baseline::{Baseline, ReadyPod};
use crate::k8s::resources::{Node, NodeName, Pod};
use crate::plan::policy::pod_check::{Losses, NodeView, ProbeOutcome, Sign};
use crate::plan::{Code, PodCheck, StepName};
use crate::retry::Progress;
use crate::text::some_of;

/// A kubelet tries a failed sandbox again after about 13 s, so this allows for two more attempts.
const BAD_FOR: Duration = Duration::from_secs(30);

/// For a node that is as it has been, and says nothing of a new pod.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(60);

/// An API that is slow must not keep the host from being watched.
const ORDER_TIMEOUT: Duration = Duration::from_secs(2);

const NAMES_SHOWN: usize = 6;

struct PodProof<'a> {
    context: &'a Context,
    node: &'a NodeName,
    baseline: Baseline,
    probe: Probe<'a>,
    /// When the kubelet was first seen to be at work.
    working_since: Option<Instant>,
    bad_since: Option<Instant>,
    resets_readiness: bool,
    /// As of the last look.
    losses: Losses,
}

impl<'a> PodProof<'a> {
    fn new(context: &'a Context, host: HostId, node: &'a NodeName, baseline: Baseline) -> Self {
        Self {
            context,
            node,
            baseline,
            probe: Probe::new(context, host, node),
            working_since: None,
            bad_since: None,
            resets_readiness: true,
            losses: Losses::default(),
        }
    }

    async fn new_pod(&mut self, pods: &[Pod]) -> Result<Sign, StepError> {
        if !self.baseline.starts_pods || self.probe.obstacle.is_some() {
            return Ok(Sign::Good);
        }
        self.probe.look(pods).await
    }

    async fn signs(&mut self) -> Result<Sign, StepError> {
        let pods = self.context.api.pods_on(self.node, None).await?;
        let new_pod = self.new_pod(&pods).await?;
        if matches!(new_pod, Sign::Good) {
            self.working_since.get_or_insert_with(Instant::now);
        }
        let node = self.context.api.node(self.node).await?;
        self.losses = Losses::since(&self.baseline, &pods);
        let view = NodeView {
            resets_readiness: self.resets_readiness,
            baseline: &self.baseline,
            pods: &pods,
            capacity: node.and_then(|node| node.pod_capacity()),
            new_pod,
            working_for: self.working_since.map(|since| since.elapsed()),
        };
        Ok(view.sign())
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

    async fn run(&mut self, host: HostId, timeout: Duration) -> Result<ProbeOutcome, StepError> {
        let context = self.context;
        let result = context
            .wait(host, StepName::Pods, timeout, async || {
                wait_out_server_errors(self.look().await)
            })
            .await;
        if result.is_err() {
            probe::delete_or_warn(context, host, self.node).await;
        }
        result?;
        Ok(self
            .probe
            .obstacle
            .take()
            .map_or(ProbeOutcome::Started, ProbeOutcome::Impossible))
    }
}

/// Warns if the node need not start a pod, and returns whether it has to.
fn is_held_to_a_new_pod(context: &Context, host: HostId, outcome: &ProbeOutcome) -> bool {
    let Some(waiver) = outcome.waiver() else {
        return true;
    };
    context.warn(Some(host), Code::PodCheckSkipped, waiver);
    false
}

/// Tries a new pod before the restart, and returns whether one has to start after it.
async fn starts_pods(context: &Context, host: HostId, node: &NodeName) -> Result<bool, StepError> {
    let mut only_a_new_pod = Baseline::default();
    only_a_new_pod.starts_pods = true;
    let mut proof = PodProof::new(context, host, node, only_a_new_pod);
    let outcome = match proof.run(host, BASELINE_TIMEOUT).await {
        Err(error @ (StepError::RunsNoPods(_) | StepError::GaveUp(_))) => {
            ProbeOutcome::FailedBefore(error.to_string())
        }
        other => other?,
    };
    Ok(is_held_to_a_new_pod(context, host, &outcome))
}

/// Notes in the baseline whether the node starts pods. One that is unproven keeps the baseline it has.
pub async fn try_pod(context: &Context, host: HostId, name: &NodeName) -> Result<(), StepError> {
    // The annotation is what leads a later run to the probe pod.
    let before = context
        .api
        .edit_node(name, |node| Baseline::edit(node, |_| {}));
    if before.await?.as_ref().is_some_and(Baseline::is_unproven) {
        return Ok(());
    }
    let starts_pods = starts_pods(context, host, name).await?;
    edit_baseline(context, name, |baseline| baseline.starts_pods = starts_pods).await
}

/// Asks for the pod check's new pod, if the node has to start one, and returns its name.
pub async fn order_pod(context: &Context, host: HostId, name: &NodeName) -> Option<String> {
    let ordering = async {
        let node = context.api.node(name).await.ok()??;
        Baseline::of(&node).filter(|baseline| baseline.starts_pods)?;
        Probe::new(context, host, name).order().await
    };
    timeout(ORDER_TIMEOUT, ordering).await.ok()?
}

pub async fn take_baseline(
    context: &Context,
    name: &NodeName,
    reboots: bool,
) -> Result<(), StepError> {
    let api = &context.api;
    let mut pods = api.pods_on(name, None).await?;
    pods.retain(|pod| pod.is_active() && !pod.is_probe());
    let edited = api.edit_node(name, |node| {
        let capacity = node.pod_capacity().unwrap_or(0);
        Baseline::edit(node, |baseline| {
            baseline.reboots = reboots;
            if baseline.is_unproven {
                return;
            }
            baseline.pods = baseline.pods.max(pods.len());
            baseline.capacity = capacity;
            baseline.ready_pods = pods
                .iter()
                .filter(|pod| pod.is_ready())
                .map(ReadyPod::of)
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

fn report(context: &Context, host: HostId, losses: &Losses) {
    if !losses.containers.is_empty() {
        context.drains.ledger().lost_containers.insert(host);
        let names = some_of(&losses.containers, NAMES_SHOWN);
        let message = format!(
            "containers of {names} have not survived the restart, so the remaining hosts are drained"
        );
        context.warn(Some(host), Code::ContainersLost, message);
    }
    for name in &losses.exit_statuses {
        let message =
            format!("pod {name} has ended during the restart, and its exit status is lost");
        context.warn(Some(host), Code::ExitStatusLost, message);
    }
}

/// `ordered` is the new pod, if that has been asked for. A Node with no baseline was restarted by a
/// run that checked no pods.
pub async fn prove(
    context: &Context,
    host: HostId,
    check: &PodCheck,
    ordered: Option<String>,
) -> Result<(), StepError> {
    let mut node = None;
    context
        .wait(host, StepName::Pods, check.timeout, async || {
            wait_out_server_errors(read_node(context, &check.node, &mut node).await)
        })
        .await?;
    let Some(mut baseline) = node.as_ref().and_then(Baseline::of) else {
        return Ok(());
    };
    if !check.needs_old_pods {
        baseline.ready_pods.clear();
    }
    let was_unproven = baseline.is_unproven;
    let mut proof = PodProof::new(context, host, &check.node, baseline);
    proof.resets_readiness = check.resets_readiness;
    proof.probe.adopt(ordered);
    let outcome = proof.run(host, check.timeout).await;
    if check.compares_containers {
        report(context, host, &proof.losses);
    }
    is_held_to_a_new_pod(context, host, &outcome?);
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
    node: &NodeName,
    edit: impl Fn(&mut Baseline),
) -> Result<(), StepError> {
    let edited = context
        .api
        .edit_node(node, |node| Baseline::edit(node, &edit));
    edited.await?;
    Ok(())
}
