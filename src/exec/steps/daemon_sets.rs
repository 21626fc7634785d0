//! Waiting for the DaemonSets that k0s updates when its controllers change their version.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::api::{Api, ApiError};
use crate::exec::context::{StepError, await_api};
use crate::k8s::resources::DaemonSet;
use crate::retry::Progress;

/// k0s applies its manifests one by one once a controller leads, so they have to stay done this long.
const STEADY: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);

fn progress(daemon_set: &DaemonSet) -> String {
    let (name, status) = (&daemon_set.metadata.name, &daemon_set.status);
    if status.observed_generation < daemon_set.metadata.generation {
        return format!("{name} has yet to begin");
    }
    format!(
        "{name} has {} new and {} available pods of {}",
        status.updated_number_scheduled, status.number_available, status.desired_number_scheduled
    )
}

/// How far each that is not rolled out has got; `None` if k0s has no DaemonSet.
async fn behind(api: &Api) -> Result<Option<Vec<String>>, ApiError> {
    let all = api.system_daemon_sets().await?;
    if all.is_empty() {
        return Ok(None);
    }
    let behind = all.iter().filter(|daemon_set| !daemon_set.is_rolled_out());
    Ok(Some(behind.map(progress).collect()))
}

/// Waits until k0s has stopped rewriting its workloads.
pub async fn await_templates(api: &Api, limit: Duration) -> Result<(), StepError> {
    let (mut last, mut changed_at) = (None, Instant::now());
    let look = async || {
        let now = Some(api.system_generations().await?);
        if now != last {
            (last, changed_at) = (now, Instant::now());
        }
        Ok(if changed_at.elapsed() < STEADY {
            Progress::waiting("k0s goes on rewriting its workloads")
        } else {
            Progress::Done
        })
    };
    await_api(limit, look).await
}

/// A DaemonSet goes through the nodes one at a time, so `patience` counts from its last step.
pub async fn await_rollout(
    api: &Api,
    patience: Duration,
    report: impl Fn(&str),
) -> Result<(), StepError> {
    let mut seen: BTreeSet<String> = BTreeSet::new();
    let mut moved_at = Instant::now();
    let mut behind_at = Instant::now();
    loop {
        let now = match behind(api).await {
            Ok(None) => return Ok(()),
            Ok(Some(behind)) => behind.join(", "),
            Err(error) if error.is_server_error() => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        if now.is_empty() && behind_at.elapsed() >= STEADY {
            return Ok(());
        }
        if !now.is_empty() {
            behind_at = Instant::now();
            // A pod that keeps crashing goes back and forth between states that have been seen.
            if seen.insert(now.clone()) {
                moved_at = Instant::now();
                report(&now);
            } else if moved_at.elapsed() >= patience {
                return Err(StepError::gave_up(patience, now));
            }
        }
        sleep(INTERVAL).await;
    }
}
