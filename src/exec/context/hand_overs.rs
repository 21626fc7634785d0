//! Lets a phase begin while the one before is still at work.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::config::HostId;
use crate::plan::Phase;

/// What overlapping phases know of each other.
#[derive(Default)]
pub struct HandOvers {
    /// The hosts whose tasks have passed their hand-over.
    passed: watch::Sender<BTreeSet<HostId>>,
    /// Set once a phase has failed, so that one that overlaps it begins no further host.
    is_withdrawn: AtomicBool,
}

impl HandOvers {
    pub fn add(&self, host: HostId) {
        self.passed.send_if_modified(|hosts| hosts.insert(host));
    }

    pub fn withdraw(&self) {
        self.is_withdrawn.store(true, Ordering::Relaxed);
    }

    /// Whether no phase has failed.
    pub fn none_has_failed(&self) -> bool {
        !self.is_withdrawn.load(Ordering::Relaxed)
    }

    /// Waits until every task of `phase` has passed its hand-over. With no phase, it waits for ever.
    pub async fn await_all(&self, phase: Option<&Phase>) {
        let mut changes = self.passed.subscribe();
        let waiting = changes.wait_for(|hosts| {
            phase.is_some_and(|phase| phase.tasks().iter().all(|task| hosts.contains(&task.host)))
        });
        waiting.await.expect("the sender is borrowed");
    }
}
