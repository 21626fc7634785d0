//! What the drains of one run share: a copy of the cluster's pods, and what each drain has done.

pub mod ledger;
pub mod pod_cache;

use std::sync::{Mutex, MutexGuard};

use ledger::DrainLedger;
use pod_cache::PodCache;
use tokio::time::Instant;

use crate::api::{Api, ApiError};

/// The state of all drains.
#[derive(Default)]
pub struct SharedDrains {
    cache: tokio::sync::Mutex<PodCache>,
    ledger: Mutex<DrainLedger>,
}

impl SharedDrains {
    pub fn ledger(&self) -> MutexGuard<'_, DrainLedger> {
        self.ledger.lock().expect("no holder panics")
    }

    /// The pods as they were at some moment since this was called.
    pub async fn view(&self, api: &Api) -> Result<tokio::sync::MutexGuard<'_, PodCache>, ApiError> {
        let asked_at = Instant::now();
        let mut cache = self.cache.lock().await;
        cache.refresh_since(api, asked_at).await?;
        Ok(cache)
    }
}
