//! What the drains of one run share: a copy of the cluster's pods, and what each drain has done.

mod lag;
pub mod ledger;
pub mod liveness;
mod moves;
pub mod pod_cache;

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ledger::DrainLedger;
use pod_cache::{PodCache, Update};
use tokio::time::{Instant, sleep};

use crate::api::{Api, ApiError};
use crate::retry::POLL;

/// A watch takes a second, and the one before it may have been cut short.
const RECENT: Duration = Duration::from_millis(2500);

pub type View<'a> = tokio::sync::MutexGuard<'a, PodCache>;

/// The state of all drains.
#[derive(Default)]
pub struct SharedDrains {
    cache: tokio::sync::Mutex<PodCache>,
    /// Held while the API is asked, so that the copy can be read meanwhile.
    refreshing: tokio::sync::Mutex<()>,
    ledger: Mutex<DrainLedger>,
}

impl SharedDrains {
    pub fn ledger(&self) -> MutexGuard<'_, DrainLedger> {
        self.ledger.lock().expect("no holder panics")
    }

    async fn refresh(&self, api: &Api, slack: Duration) -> Result<(), ApiError> {
        let asked_at = Instant::now();
        let is_fresh = async || self.cache.lock().await.is_as_of(asked_at, slack);
        if is_fresh().await {
            return Ok(());
        }
        let _alone = self.refreshing.lock().await;
        if !is_fresh().await {
            let version = self.cache.lock().await.version.clone();
            let update = Update::since(api, version).await?;
            let mut cache = self.cache.lock().await;
            cache.take(update);
            self.ledger().moves.settle(&cache);
        }
        Ok(())
    }

    /// The pods as they were at some moment since this was called. That takes up to a second.
    pub async fn view(&self, api: &Api) -> Result<View<'_>, ApiError> {
        self.refresh(api, Duration::ZERO).await?;
        Ok(self.cache.lock().await)
    }

    /// The pods as they were a moment ago. That takes no time while they are followed.
    pub async fn recent_view(&self, api: &Api) -> Result<View<'_>, ApiError> {
        self.refresh(api, RECENT).await?;
        Ok(self.cache.lock().await)
    }

    /// Keeps the copy up to date for ever. Whoever needs it next meets an error that lasts.
    pub async fn follow(&self, api: &Api) -> Infallible {
        loop {
            let _ = tokio::join!(self.refresh(api, Duration::ZERO), sleep(POLL));
        }
    }
}
