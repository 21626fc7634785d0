//! Runs the steps that concern the whole cluster.

use crate::event::Failure;
use crate::exec::context::{Context, StepError};
use crate::exec::steps::kept::{self, Restorer};
use crate::exec::steps::manifests::Applier;
use crate::exec::steps::{
    defragment, drain, dynamic_config, images, keys, maintenance, network, restore, waits,
};
use crate::plan::ClusterStep;

/// What the steps of one phase hand on to each other.
struct ClusterTask<'a> {
    context: &'a Context,
    applier: Applier<'a>,
    restorer: Restorer<'a>,
}

impl ClusterTask<'_> {
    async fn run_step(&mut self, step: &ClusterStep) -> Result<(), StepError> {
        let context = self.context;
        match step {
            ClusterStep::TaintPending(nodes) => drain::taint_pending(&context.api, nodes).await,
            ClusterStep::ReclaimPods(nodes) => {
                for node in nodes {
                    drain::reclaim(context, node).await?;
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
            ClusterStep::ReleaseLeases { before } => {
                restore::release_leases(&context.api, *before).await?
            }
            ClusterStep::FinishRestore(end) => {
                context.until_stopped(restore::finish(context, end)).await?
            }
            ClusterStep::ResumeWrites(members) => {
                defragment::resume_writes(context, members).await?
            }
            ClusterStep::RewriteSecrets(rewrite) => {
                context
                    .until_stopped(keys::rewrite_secrets(context, rewrite))
                    .await?
            }
            ClusterStep::AwaitRootCa { trusted, timeout } => {
                context
                    .until_stopped(keys::await_root_ca(&context.api, trusted, *timeout))
                    .await?
            }
            ClusterStep::RenewTokens {
                public_key,
                timeout,
            } => {
                context
                    .until_stopped(keys::renew_tokens(context, public_key, *timeout))
                    .await?
            }
            ClusterStep::SetClientCas {
                cluster,
                front_proxies,
            } => {
                context
                    .api
                    .set_client_cas(cluster, front_proxies.as_deref())
                    .await?
            }
            ClusterStep::SaveInventory => self.applier.save_inventory().await?,
            ClusterStep::AwaitProfiles { lease, timeout } => {
                context
                    .until_stopped(waits::await_holder(&context.api, lease, *timeout))
                    .await?
            }
            ClusterStep::PullImages(pull) => {
                context.until_stopped(images::pull(context, pull)).await?
            }
            ClusterStep::StoreCorefile(text) => {
                context
                    .until_stopped(network::store_corefile(context, text))
                    .await?
            }
            ClusterStep::HoldNetwork => network::hold(&context.api).await?,
            ClusterStep::ReleaseNetwork(awaited) => network::release(context, awaited).await?,
            ClusterStep::AwaitManifests(timeout) => {
                context
                    .until_stopped(waits::await_manifests(&context.api, *timeout))
                    .await?
            }
            ClusterStep::AwaitDaemonSets(patience) => {
                context
                    .until_stopped(waits::await_daemon_sets(context, *patience))
                    .await?
            }
            ClusterStep::AwaitReady { nodes, timeout } => {
                waits::await_ready(context, nodes, *timeout).await?
            }
            ClusterStep::AwaitStatus { hosts, limit } => {
                waits::await_status_sockets(context, hosts, *limit).await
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
    let mut task = ClusterTask {
        context,
        applier: Applier::new(context),
        restorer: Restorer::new(context),
    };
    for step in steps {
        if let Err(error) = task.guarded(step).await {
            let error = context.lock.explain(error).await;
            return Err(error.into_failure(None, step.name(), context.state(None)));
        }
    }
    Ok(())
}
