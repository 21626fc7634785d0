//! Leaves nothing behind, whether or not a round succeeded. What cannot be cleaned up is reported,
//! and the next apply does it.

use futures::{StreamExt, stream};

use super::steps::drain;
use crate::api::ApiError;
use crate::config::HostId;
use crate::event::Failure;
use crate::exec::context::Context;
use crate::facts::InstallPaths;
use crate::host::{HostError, Op};
use crate::k8s::baseline::Baseline;
use crate::k8s::marks;
use crate::k8s::resources::NodeName;
use crate::plan::policy::failure::{self, BaselineFate};
use crate::plan::{Cleanup, Code};
use crate::retry;

async fn tidy(context: &Context, host: HostId, paths: &InstallPaths) {
    let op = Op::Tidy {
        paths: paths.clone(),
    };
    let attempts = retry::ONCE_MORE.run(
        async || context.machines[&host].run(&op).await,
        |error| matches!(error, HostError::Dropped(_)).into(),
    );
    if let Err(error) = attempts.await {
        context.warn(
            Some(host),
            Code::CleanupIncomplete,
            format!("the next apply has to clean up here: {error}"),
        );
    }
}

async fn restore(
    context: &Context,
    node: &NodeName,
    failure: Option<&Failure>,
) -> Result<(), ApiError> {
    let failure = failure.map(|failure| (&failure.state, failure.kind));
    let reclaimed = drain::reclaim(context, node).await;
    let may_ask = reclaimed.is_ok()
        && failure::release(failure, false).baseline == BaselineFate::KeptUnlessBack;
    let are_back = may_ask && drain::are_back(context, node).await;
    let edited = context.api.edit_node(node, |node| {
        let release = failure::release(failure, Baseline::is_unproven(node));
        if release.lifts_marks {
            marks::release(node);
        }
        match release.baseline {
            // The baseline is what leads the next run to a pod that is still detached.
            BaselineFate::Removed if reclaimed.is_ok() => Baseline::remove(node),
            BaselineFate::KeptUnlessBack if are_back => Baseline::remove(node),
            _ => {}
        }
    });
    edited.await.and(reclaimed)
}

async fn release(context: &Context, node: &NodeName, failure: Option<&Failure>) {
    if let Err(error) = restore(context, node, failure).await {
        context.warn(None, Code::CleanupIncomplete, format!("node {node} may still have muster's cordon or taint, which the next apply removes: {error}"));
    }
}

async fn release_all(context: &Context, nodes: &[(HostId, NodeName)], failures: &[Failure]) {
    // A failed host's node is tried even if the others cannot be listed.
    let listed = context.api.nodes().await.inspect_err(|error| {
        context.warn(
            None, Code::CleanupIncomplete,
            format!(
                "nodes may still have muster's cordon or taint, which the next apply removes: {error}"
            ),
        );
    });
    let mut marked = Vec::new();
    for (host, node) in nodes {
        let failure = failures
            .iter()
            .find(|failure| failure.host == Some(context.name(*host)));
        let is_marked = match &listed {
            Ok(all) => all
                .get(node)
                .is_some_and(|node| marks::is_marked(node) || Baseline::of(node).is_some()),
            Err(_) => failure.is_some(),
        };
        if is_marked {
            marked.push((node, failure));
        }
    }
    stream::iter(marked)
        .for_each_concurrent(4, |(node, failure)| release(context, node, failure))
        .await;
}

pub async fn run(context: &Context, cleanup: &Cleanup, failures: &[Failure]) {
    // What is on the hosts now may be another run's.
    if context.lock.recheck().await.is_err() {
        return;
    }
    if !failures.is_empty() && !cleanup.release.is_empty() {
        release_all(context, &cleanup.release, failures).await;
    }
    stream::iter(&cleanup.tidy)
        .for_each_concurrent(cleanup.limit, |(host, paths)| tidy(context, *host, paths))
        .await;
}
