//! Waiting for the workloads that a drain disturbed to have their pods again.

use crate::api::ApiError;
use crate::config::HostId;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::k8s::baseline::{Baseline, ReadyCount};
use crate::k8s::marks;
use crate::k8s::resources::{NodeName, Pod, WorkloadId};
use crate::plan::policy::drain::shortfall;
use crate::plan::{Code, Shortfall, StepName, WorkloadWait};
use crate::retry::Progress;

/// A workload that lacks pods.
struct Short {
    workload: WorkloadId,
    description: String,
    is_unschedulable: bool,
}

impl Short {
    fn new(workload: &WorkloadId, active: &[&Pod], expected: usize) -> Self {
        let (ready, unready): (Vec<&Pod>, Vec<&Pod>) =
            active.iter().partition(|pod| pod.is_ready());
        let mut description = format!("{workload} has {} of {expected} pods Ready", ready.len());
        if let Some(pod) = unready.first() {
            description += &format!(
                "; pod {}: {}",
                pod.metadata.name,
                pod.unschedulable().unwrap_or(&pod.state())
            );
        }
        Self {
            workload: workload.clone(),
            description,
            is_unschedulable: !unready.is_empty()
                && unready.iter().all(|pod| pod.unschedulable().is_some()),
        }
    }
}

/// What other hosts' drains have taken is for those to wait for.
async fn first_short(
    context: &Context,
    host: Option<HostId>,
    workloads: &[ReadyCount],
) -> Result<Option<Short>, ApiError> {
    if workloads.is_empty() {
        return Ok(None);
    }
    let mut cache = context.drains.view(&context.api).await?;
    for ReadyCount {
        workload,
        ready: before,
    } in workloads
    {
        let group = cache.group(workload);
        let excused = host.map_or(0, |host| {
            context.drains.ledger().taken_by_others(host, workload)
        });
        let ready = group.active().filter(|entry| entry.pod.is_ready()).count();
        if ready + excused >= *before {
            continue;
        }
        group.read_scale(&context.api, workload).await?;
        let active = Vec::from_iter(group.active().map(|entry| &entry.pod));
        if let Some(expected) = shortfall(&active, &group.scale, *before, excused) {
            return Ok(Some(Short::new(workload, &active, expected)));
        }
    }
    Ok(None)
}

async fn disturbed(context: &Context, node: &NodeName) -> Result<Vec<ReadyCount>, ApiError> {
    let node = context.api.node(node).await?;
    Ok(node
        .as_ref()
        .and_then(Baseline::of)
        .unwrap_or_default()
        .workloads)
}

/// Whether the workloads in the node's baseline are known to have their pods.
pub async fn are_back(context: &Context, node: &NodeName) -> bool {
    let Ok(workloads) = disturbed(context, node).await else {
        return false;
    };
    matches!(first_short(context, None, &workloads).await, Ok(None))
}

async fn look(
    context: &Context,
    host: HostId,
    wait: &WorkloadWait,
    workloads: &mut Vec<ReadyCount>,
) -> Result<Progress, StepError> {
    let Some(short) = first_short(context, Some(host), workloads).await? else {
        return Ok(Progress::Done);
    };
    if short.is_unschedulable && wait.shortfall == Shortfall::FailsIfScheduled {
        context.warn(
            Some(host),
            Code::WorkloadNotBack,
            short.description.as_str(),
        );
        workloads.retain(|count| count.workload != short.workload);
    }
    Ok(Progress::Waiting(short.description))
}

/// Warns of the workloads that were on several nodes, and are now on one that no drain is due on.
async fn report_lost_spread(
    context: &Context,
    host: HostId,
    wait: &WorkloadWait,
    workloads: &[ReadyCount],
) -> Result<(), ApiError> {
    let ids = workloads.iter().map(|count| &count.workload);
    for id in ids.filter(|id| wait.limits.of(id).is_spread) {
        let cache = context.drains.recent_view(&context.api).await?;
        let nodes = Vec::from_iter(cache.pods_of(id).map(|pod| pod.spec.node_name.clone()));
        drop(cache);
        if let [name, others @ ..] = &nodes[..]
            && !others.is_empty()
            && !name.is_empty()
            && others.iter().all(|other| other == name)
            && context
                .api
                .node(name)
                .await?
                .is_some_and(|node| !marks::is_marked(&node))
        {
            let message = format!("{id} was on several nodes, and now has all its pods on {name}");
            context.warn(Some(host), Code::SpreadLost, message);
        }
    }
    Ok(())
}

pub async fn await_workloads(
    context: &Context,
    host: HostId,
    wait: &WorkloadWait,
) -> Result<(), StepError> {
    let mut workloads = disturbed(context, &wait.node).await?;
    let waiting = context.wait(host, StepName::Workloads, wait.timeout, async || {
        wait_out_server_errors(look(context, host, wait, &mut workloads).await)
    });
    match waiting.await {
        Err(StepError::GaveUp(late)) if wait.shortfall == Shortfall::Warns => {
            context.report(host, Code::WorkloadNotBack, late.to_string())
        }
        other => other?,
    }
    report_lost_spread(context, host, wait, &workloads).await?;
    context.api.edit_node(&wait.node, Baseline::remove).await?;
    Ok(())
}
