//! Controllers take their turns one at a time, unless there is no quorum left to keep.

use super::turn::{self, Rollout};
use super::{Failure, gate};
use crate::plan::HostPlan;

/// Brings back controllers that are down. Without a quorum none would become ready alone, so they
/// start together.
pub async fn revive(rollout: Rollout<'_>, hosts: Vec<&HostPlan>) -> Result<(), Vec<Failure>> {
    if gate::standing(rollout.fleet, rollout.shape)
        .await
        .has_quorum()
    {
        return roll(rollout, hosts).await;
    }
    let turns = futures::future::join_all(
        hosts
            .into_iter()
            .map(|host| turn::take(rollout, host, false)),
    )
    .await;
    let failures: Vec<Failure> = turns
        .into_iter()
        .filter_map(|turn| turn.err().map(|failure| *failure))
        .collect();
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures)
    }
}

pub async fn roll(rollout: Rollout<'_>, mut hosts: Vec<&HostPlan>) -> Result<(), Vec<Failure>> {
    while !hosts.is_empty() {
        // The leader goes last, even if it is another than when the plan was made.
        let plane = if hosts.len() > 1 {
            rollout.fleet.api.control_plane().await
        } else {
            Default::default()
        };
        let next = hosts.iter().position(|host| {
            !plane
                .health
                .get(&host.index)
                .is_some_and(|health| health.leader)
        });
        turn::take(rollout, hosts.remove(next.unwrap_or(0)), true)
            .await
            .map_err(|failure| vec![*failure])?;
    }
    Ok(())
}
