//! Downloads during a run: into the operator's cache, or on a host.

use std::path::PathBuf;

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::facts::LocalFile;
use crate::host::{HostError, Op};
use crate::k0s::Version;
use crate::observe::local::{self, LocalError};
use crate::observe::releases;
use crate::retry::{self, Again};

type Cached = (PathBuf, LocalFile);

/// Fills the operator's cache, once in a run for each URL.
pub async fn into_cache(
    context: &Context,
    url: &str,
    version: &Version,
) -> Result<Cached, StepError> {
    let mut known = context.staging.releases.lock().await;
    if !known.contains_key(url) {
        known.insert(
            url.to_owned(),
            fill_cache(url, version).await.map_err(advice),
        );
    }
    known[url].clone().map_err(StepError::NotCached)
}

async fn fill_cache(url: &str, version: &Version) -> Result<Cached, LocalError> {
    let path = releases::cached(url, version).await?;
    let file = local::describe(&path)?;
    Ok((path, file))
}

fn advice(error: LocalError) -> String {
    match error {
        LocalError::Download {
            is_transient: true, ..
        } => {
            format!("{error}. `muster fetch --arch` fills the cache ahead of time")
        }
        other => other.to_string(),
    }
}

fn again(error: &HostError) -> Again {
    /// The scripts' status for a failure that may pass.
    const TRY_AGAIN: u32 = 75;
    match error {
        HostError::Failed {
            status: TRY_AGAIN, ..
        } => Again::Soon,
        _ => Again::No,
    }
}

/// Runs an operation that may download on the host.
pub async fn on_host(context: &Context, host: HostId, op: Op) -> Result<Vec<u8>, HostError> {
    retry::DOWNLOAD
        .run(async || context.run(host, op.clone()).await, again)
        .await
}
