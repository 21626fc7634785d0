//! Asks the live cluster, just before a controller is stopped, what the plan asked of the survey.

use std::time::Duration;

use super::{Fault, Fleet};
use crate::plan::quorum::{Standing, Verdict};

/// The controller that went before may need a moment to settle; one that is down will not.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the survey found, for when etcd cannot be asked.
#[derive(Clone, Copy)]
pub struct Shape {
    pub has_etcd: bool,
    pub controllers: usize,
}

pub async fn standing(fleet: &Fleet, shape: Shape) -> Standing {
    let known = fleet.api.controllers();
    let has_etcd = shape.has_etcd || known.values().any(|controller| controller.etcd.is_some());
    Standing::new(
        &fleet.api.control_plane().await,
        has_etcd,
        shape.controllers.max(known.len()),
    )
}

/// Waits until `ask` finds the step safe, or its outage unavoidable.
pub async fn pass(
    fleet: &Fleet,
    host: usize,
    shape: Shape,
    ask: impl Fn(&Standing) -> Verdict,
) -> Result<(), Fault> {
    let check = async || match ask(&standing(fleet, shape).await) {
        Verdict::Safe | Verdict::Outage(_) => Ok(Ok(())),
        Verdict::Unsafe(why) => Ok(Err(why)),
    };
    fleet
        .stop
        .abandons(fleet.wait(host, "gate", PATIENCE, check))
        .await?;
    // Requests should not be under way through this host when it stops.
    fleet
        .api
        .controllers()
        .into_keys()
        .filter(|other| *other != host)
        .take(1)
        .for_each(|other| fleet.api.prefer(other));
    fleet.may_proceed().await
}
