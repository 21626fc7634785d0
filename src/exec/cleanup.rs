//! Leaves nothing behind, whether or not a round succeeded. What cannot be cleaned up is reported,
//! and the next apply does it.

use futures::{StreamExt, stream};

use super::context::Context;
use crate::config::HostId;
use crate::event::Failure;
use crate::facts::{InstallPaths, marks};
use crate::host::{HostError, Op};
use crate::plan::Cleanup;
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
            format!("the next apply has to tidy up here: {error}"),
        );
    }
}

async fn release(context: &Context, node: &str) {
    if let Err(error) = context.api.edit_node(node, marks::release).await {
        context.warn(None, format!("node {node} may still have muster's cordon or taint, which the next apply lifts: {error}"));
    }
}

async fn release_all(context: &Context, nodes: &[(HostId, String)], failures: &[Failure]) {
    // A failed host's node is tried even if the others cannot be listed.
    let listed = context.api.nodes().await.inspect_err(|error| {
        context.warn(
            None,
            format!(
                "nodes may still have muster's cordon or taint, which the next apply lifts: {error}"
            ),
        );
    });
    let mut marked = Vec::new();
    for (host, node) in nodes {
        let failure = failures
            .iter()
            .find(|failure| failure.host.as_ref() == Some(&context.names[host]));
        let is_marked = match &listed {
            Ok(all) => all.get(node).is_some_and(marks::is_marked),
            Err(_) => failure.is_some(),
        };
        if is_marked && !failure.is_some_and(|failure| failure.state.is_unfit()) {
            marked.push(node);
        }
    }
    stream::iter(marked)
        .for_each_concurrent(4, |node| release(context, node))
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
