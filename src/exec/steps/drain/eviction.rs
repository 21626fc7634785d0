//! Asking for one pod's eviction, by kubectl's rules.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::{Api, ApiError};
use crate::config::Drain;
use crate::k8s::resources::Pod;

/// How long a refused eviction waits before it is asked for again.
const PAUSE: Duration = Duration::from_millis(500);

/// The last answer to a pod's eviction.
#[derive(Default)]
pub enum EvictionReply {
    #[default]
    NotAsked,
    Evicted {
        at: Instant,
    },
    Refused {
        at: Instant,
        error: ApiError,
    },
}

/// How long ago a terminating pod should have been gone.
fn overdue_by(pod: &Pod) -> Option<Duration> {
    humantime::parse_rfc3339(pod.metadata.deletion_timestamp.as_ref()?)
        .ok()?
        .elapsed()
        .ok()
}

/// 403 comes from a namespace that is being deleted, which takes the pod with it. 409 means a
/// contended budget, or a replaced pod, which the next round does not list.
fn may_pass(error: &ApiError) -> bool {
    matches!(error, ApiError::Budget(_)) || error.is(403) || error.is(409) || error.is_transient()
}

pub async fn ask(api: &Api, pod: &Pod, settings: &Drain) -> Result<EvictionReply, ApiError> {
    let result = api.evict(pod, settings.grace_period).await;
    let at = Instant::now();
    match result {
        Ok(()) => Ok(EvictionReply::Evicted { at }),
        Err(error) if may_pass(&error) => Ok(EvictionReply::Refused { at, error }),
        Err(error) => Err(error),
    }
}

impl EvictionReply {
    pub fn is_evicted(&self) -> bool {
        matches!(self, Self::Evicted { .. })
    }

    pub fn evicted_at(&self) -> Option<Instant> {
        match self {
            Self::Evicted { at } => Some(*at),
            Self::NotAsked | Self::Refused { .. } => None,
        }
    }

    pub fn is_refused_by_budget(&self) -> bool {
        matches!(
            self,
            Self::Refused {
                error: ApiError::Budget(_),
                ..
            }
        )
    }

    pub fn may_ask(&self) -> bool {
        match self {
            Self::NotAsked => true,
            Self::Refused { at, .. } => at.elapsed() >= PAUSE,
            Self::Evicted { .. } => false,
        }
    }

    /// Whether `skipWaitForDeleteTimeout` has passed.
    pub fn is_given_up(&self, pod: &Pod, settings: &Drain) -> bool {
        let Some(limit) = settings.skip_wait_after else {
            return false;
        };
        let grace = pod.grace_period(settings);
        let was_evicted_long_ago =
            matches!(self, Self::Evicted { at } if at.elapsed() > limit + grace);
        was_evicted_long_ago || overdue_by(pod).is_some_and(|late| late > limit)
    }
}
