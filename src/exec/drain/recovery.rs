//! Waiting for the workloads that a drain disturbed to have their pods again.

use super::mirror::Group;
use crate::config::HostId;
use crate::exec::context::Context;
use crate::exec::error::{StepError, patiently};
use crate::facts::baseline::{Baseline, ReadyCount};
use crate::facts::resources::WorkloadId;
use crate::kube::ApiError;
use crate::plan::{Code, Shortfall, StepName, WorkloadWait};
use crate::retry::Progress;

/// A workload that lacks pods.
struct Short {
    workload: WorkloadId,
    description: String,
    is_unschedulable: bool,
}

fn ready(group: &Group) -> usize {
    group.active().filter(|entry| entry.pod.is_ready()).count()
}

impl Short {
    fn new(workload: &WorkloadId, group: &Group, expected: usize) -> Self {
        let unready: Vec<_> = group
            .active()
            .map(|entry| &entry.pod)
            .filter(|pod| !pod.is_ready())
            .collect();
        let mut description = format!("{workload} has {} of {expected} pods Ready", ready(group));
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
    let mut mirror = context.drains.view(&context.api).await?;
    for ReadyCount {
        workload,
        ready: before,
    } in workloads
    {
        let group = mirror.group(workload);
        let excused = host.map_or(0, |host| {
            context.drains.ledger().taken_by_others(host, workload)
        });
        if ready(group) + excused < *before {
            group.read_owner(&context.api, workload).await?;
            let expected = group.at_most(*before);
            if ready(group) + excused < expected
                && (group.owner.is_some() || group.active().next().is_some())
            {
                return Ok(Some(Short::new(workload, group, expected)));
            }
        }
    }
    Ok(None)
}

async fn disturbed(context: &Context, node: &str) -> Result<Vec<ReadyCount>, ApiError> {
    let node = context.api.node(node).await?;
    Ok(node
        .as_ref()
        .and_then(Baseline::of)
        .unwrap_or_default()
        .workloads)
}

/// Whether the workloads in the node's baseline are known to have their pods.
pub async fn are_back(context: &Context, node: &str) -> bool {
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
        workloads.retain(|one| one.workload != short.workload);
    }
    Ok(Progress::Waiting(short.description))
}

pub async fn await_workloads(
    context: &Context,
    host: HostId,
    wait: &WorkloadWait,
) -> Result<(), StepError> {
    let mut workloads = disturbed(context, &wait.node).await?;
    let waiting = context.wait(host, StepName::Workloads, wait.timeout, async || {
        patiently(look(context, host, wait, &mut workloads).await)
    });
    match waiting.await {
        Err(StepError::GaveUp(late)) if wait.shortfall == Shortfall::Warns => {
            context.fall_short(host, Code::WorkloadNotBack, late.to_string())
        }
        other => other?,
    }
    context.api.edit_node(&wait.node, Baseline::remove).await?;
    Ok(())
}
