//! Runs the steps that concern the whole cluster.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::error::{StepError, patiently};
use super::kept::{self, Restorer};
use super::maintenance;
use super::manifests::Applier;
use super::{daemon_sets, drain, dynamic_config};
use crate::config::HostId;
use crate::event::Failure;
use crate::facts::{InstallPaths, marks};
use crate::host::{Op, answer};
use crate::kube::Api;
use crate::plan::{ClusterStep, StepName};
use crate::retry::{self, POLL, Progress};
use crate::text::some_of;

const STATUS_PATIENCE: Duration = Duration::from_secs(10);
/// The controller that holds this Lease applies k0s's own manifests.
const APPLIER_LEASE: &str = "k0s-endpoint-reconciler";
/// k0s begins the work that a Lease guards as soon as it has it.
const FIRST_WRITE_TIME: Duration = Duration::from_secs(2);

/// The taint only saves pods a second move, so a failure does not stop the rollout.
async fn taint_pending(api: &Api, node: &str) {
    if let Err(error) = api.edit_node(node, marks::steer).await {
        tracing::debug!("node {node} is not steered away from: {error}");
    }
}

async fn readiness(api: &Api, new: &[(HostId, String)]) -> Result<Progress, StepError> {
    let nodes = api.nodes().await?;
    let names = new.iter().map(|(_, name)| name);
    let waiting: Vec<&String> = names
        .filter(|name| !nodes.get(*name).is_some_and(|node| node.is_ready()))
        .collect();
    let Some(first) = waiting.first() else {
        return Ok(Progress::Done);
    };
    let condition = nodes.get(*first).and_then(|node| node.ready_condition());
    let why = condition.map_or("", |condition| &condition.message);
    Ok(Progress::Waiting(format!(
        "waiting for {} to be Ready: {why}",
        some_of(&waiting, 3)
    )))
}

async fn await_ready(
    context: &Context,
    nodes: &[(HostId, String)],
    limit: Duration,
) -> Result<(), StepError> {
    let Some((first, _)) = nodes.first() else {
        return Ok(());
    };
    context
        .until_stopped(context.wait(*first, StepName::Ready, limit, async || {
            patiently(readiness(&context.api, nodes).await)
        }))
        .await
}

async fn renewal(api: &Api, lease: &str, before: &str) -> Result<Progress, StepError> {
    if api.lease_renewal(lease).await?.as_deref() == Some(before) {
        return Ok(Progress::waiting(format!(
            "no controller renews the Lease {lease}"
        )));
    }
    Ok(Progress::Done)
}

/// A Lease that is renewed has a live holder. There is none where its component is disabled.
async fn await_holder(api: &Api, lease: &str, limit: Duration) -> Result<(), StepError> {
    let Some(before) = api.lease_renewal(lease).await? else {
        return Ok(());
    };
    retry::until(
        limit,
        async || patiently(renewal(api, lease, &before).await),
        |_| {},
    )
    .await?;
    sleep(FIRST_WRITE_TIME).await;
    Ok(())
}

async fn await_daemon_sets(context: &Context, patience: Duration) -> Result<(), StepError> {
    await_holder(&context.api, APPLIER_LEASE, patience).await?;
    daemon_sets::await_rollout(&context.api, patience, |state| context.note(None, state)).await
}

async fn await_status(context: &Context, host: HostId, paths: &InstallPaths) {
    let op = Op::Health {
        paths: paths.clone(),
        exits: false,
    };
    while context.machines[&host]
        .run(&op)
        .await
        .is_ok_and(|output| !answer::health(&output).has_status)
    {
        sleep(POLL).await;
    }
}

/// What the steps of one phase hand on to each other.
struct Running<'a> {
    context: &'a Context,
    applier: Applier<'a>,
    restorer: Restorer<'a>,
}

impl Running<'_> {
    async fn run_step(&mut self, step: &ClusterStep) -> Result<(), StepError> {
        let context = self.context;
        match step {
            ClusterStep::TaintPending(nodes) => {
                stream::iter(nodes)
                    .for_each_concurrent(4, |node| taint_pending(&context.api, node))
                    .await;
            }
            ClusterStep::ReclaimPods(nodes) => {
                for node in nodes {
                    drain::reclaim(&context.api, node).await?;
                }
            }
            ClusterStep::SaveKept(save) => context.until_stopped(kept::save(context, save)).await?,
            ClusterStep::RestoreKept {
                file,
                objects,
                patience,
            } => self.restorer.restore(file, objects, *patience).await?,
            ClusterStep::FinishKept(file) => self.restorer.finish(file).await?,
            ClusterStep::DeleteKeptFile(file) => kept::delete(file)?,
            ClusterStep::Track { add, forget } => self.applier.track(add, forget).await?,
            ClusterStep::Apply { manifest, patience } => {
                self.applier.apply_tracked(manifest, *patience).await?
            }
            ClusterStep::Prune(objects) => self.applier.prune(objects).await?,
            ClusterStep::SaveInventory => self.applier.save_inventory().await?,
            ClusterStep::AwaitProfiles { lease, timeout } => {
                context
                    .until_stopped(await_holder(&context.api, lease, *timeout))
                    .await?
            }
            ClusterStep::AwaitDaemonSets(patience) => {
                context
                    .until_stopped(await_daemon_sets(context, *patience))
                    .await?
            }
            ClusterStep::AwaitReady { nodes, timeout } => {
                await_ready(context, nodes, *timeout).await?
            }
            ClusterStep::AwaitStatus { hosts, limit } => {
                let all = stream::iter(hosts)
                    .for_each_concurrent(*limit, |(id, paths)| await_status(context, *id, paths));
                // The hosts are healthy either way.
                let _ = timeout(STATUS_PATIENCE, all).await;
            }
            ClusterStep::CloseMaintenance {
                hosts,
                limit,
                completion,
            } => maintenance::close(context, hosts, *limit, completion).await?,
            ClusterStep::StoreConfig(config) => {
                dynamic_config::replace(&context.api, config).await?
            }
            ClusterStep::StoreSettings {
                overlay,
                lead,
                patience,
            } => dynamic_config::store(context, overlay, lead.as_deref(), *patience).await?,
            ClusterStep::AwaitChart(change) => {
                context
                    .until_stopped(dynamic_config::await_chart(context, change))
                    .await?
            }
        }
        Ok(())
    }

    async fn guarded(&mut self, step: &ClusterStep) -> Result<(), StepError> {
        let context = self.context;
        context.may_proceed().await?;
        if step.changes_cluster() {
            context.record_change(None);
        }
        context.lock.while_held(self.run_step(step)).await
    }
}

pub async fn run(context: &Context, steps: &[ClusterStep]) -> Result<(), Failure> {
    let mut running = Running {
        context,
        applier: Applier::new(context),
        restorer: Restorer::new(context),
    };
    for step in steps {
        if let Err(error) = running.guarded(step).await {
            let error = context.lock.recheck().await.err().unwrap_or(error);
            return Err(error.into_failure(None, step.name(), context.state(None)));
        }
    }
    Ok(())
}
