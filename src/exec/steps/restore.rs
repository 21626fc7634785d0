//! The steps that put a controller on a backup, and those that tell the cluster of it.

use std::collections::BTreeSet;
use std::path::Path;

use super::backup;
use crate::api::Api;
use crate::config::HostId;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::facts::STATE_DIR;
use crate::host::Op;
use crate::k0s::config::host_of;
use crate::k8s::resources::Pod;
use crate::observe::archive;
use crate::plan::policy::watchers;
use crate::plan::{Adaptation, Code, Fence, Restoration, RestoreEnd, StagedFile, StepName};
use crate::retry::Progress;
use crate::text::{file_name, some_of};

pub async fn fence(context: &Context, host: HostId, step: &Fence) -> Result<(), StepError> {
    context.step(host, StepName::Fence, "");
    context.api.forget(host);
    let output = context.run(host, Op::Fence(step.clone())).await?;
    let trouble = String::from_utf8_lossy(&output);
    if !trouble.trim().is_empty() {
        context.warn(Some(host), Code::Fenced, trouble.trim());
    }
    Ok(())
}

/// Stages a copy of a local archive, and returns where.
pub async fn send_copy(
    context: &Context,
    host: HostId,
    original: &Path,
    changes: &Adaptation,
) -> Result<String, StepError> {
    let copy = archive::adapt(original, changes)?;
    let place = StagedFile::beside(&format!("{STATE_DIR}/backup"));
    backup::send(context, host, &copy, &place).await?;
    Ok(place.staged)
}

pub async fn restore(context: &Context, host: HostId, step: &Restoration) -> Result<(), StepError> {
    context.step(host, StepName::Restore, file_name(&step.archive));
    let op = Op::Restore {
        paths: step.paths.clone(),
        archive: send_copy(context, host, &step.archive, &step.changes).await?,
        id: step.id.clone(),
        database: step.database.clone(),
    };
    context.run(host, op).await?;
    Ok(())
}

pub async fn release_leases(api: &Api, before: i64) -> Result<(), StepError> {
    for (lease, tenure) in api.leases().await? {
        let is_old = tenure.renewed_at().is_some_and(|at| at < before);
        if is_old && watchers::is_controllers_lease(&lease) {
            api.release_lease(&lease, &tenure.holder_identity).await?;
        }
    }
    Ok(())
}

async fn kube_proxy_server(api: &Api, servers: &BTreeSet<String>) -> Result<Progress, StepError> {
    Ok(match api.kube_proxy_server().await? {
        Some(url) if host_of(&url).is_some_and(|host| !servers.contains(host)) => {
            Progress::Waiting(format!(
                "waiting for k0s to take {url} out of kube-proxy's ConfigMap"
            ))
        }
        _ => Progress::Done,
    })
}

async fn replacements(api: &Api, old: &[&Pod]) -> Result<Progress, StepError> {
    let pods = api.system_pods().await?;
    let lacking = old.iter().filter(|old| {
        !pods.iter().any(|new| {
            new.is_ready()
                && new.metadata.uid != old.metadata.uid
                && new.workload() == old.workload()
                && new.spec.node_name == old.spec.node_name
        })
    });
    let nodes = Vec::from_iter(lacking.map(|pod| &pod.spec.node_name));
    Ok(match nodes.len() {
        0 => Progress::Done,
        _ => Progress::Waiting(format!(
            "waiting for a new kube-proxy on {}",
            some_of(nodes, 3)
        )),
    })
}

/// kube-proxy reads its server's address once. Its rules stay while it is away, so no request fails.
async fn repoint_kube_proxy(
    context: &Context,
    end: &RestoreEnd,
    servers: &BTreeSet<String>,
) -> Result<(), StepError> {
    let api = &context.api;
    context
        .wait(end.founder, StepName::Restore, end.timeout, async || {
            wait_out_server_errors(kube_proxy_server(api, servers).await)
        })
        .await?;
    let mut old = api.system_pods().await?;
    old.retain(watchers::is_kube_proxy);
    for pod in &old {
        api.delete_pod(pod).await?;
    }
    let awaited = old
        .iter()
        .filter(|pod| pod.is_ready() && end.nodes.contains(&pod.spec.node_name));
    let awaited = Vec::from_iter(awaited);
    context
        .wait(end.founder, StepName::Restore, end.timeout, async || {
            wait_out_server_errors(replacements(api, &awaited).await)
        })
        .await
}

/// Restarts k0s's own workloads, and names those of the user's that may watch the API.
async fn restart_watchers(context: &Context) -> Result<(), StepError> {
    let pods = context.api.all_pods().await?.items;
    let (own, others) = watchers::among(&pods);
    for workload in own {
        context
            .api
            .restart_workload(&workload, (context.clock)())
            .await?;
    }
    if !others.is_empty() {
        let message = format!(
            "the revision has gone back, so these hear of no change until they restart, if they watch the API: {}",
            some_of(others, 20)
        );
        context.warn(None, Code::WatchesBlind, message);
    }
    Ok(())
}

pub async fn finish(context: &Context, end: &RestoreEnd) -> Result<(), StepError> {
    let members = context
        .api
        .control_plane()
        .await
        .members
        .unwrap_or_default();
    let mut kept = end.controllers.clone();
    kept.extend(members.into_iter().map(|member| member.name.to_lowercase()));
    context.api.delete_controller_records(&kept).await?;
    if let Some(servers) = &end.servers {
        repoint_kube_proxy(context, end, servers).await?;
    }
    if end.has_blind_watches {
        restart_watchers(context).await?;
    }
    context.run(end.founder, Op::RestoreFinished).await?;
    Ok(())
}
