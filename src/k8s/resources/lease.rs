//! Leases, by which kubelets show that they are alive, and components that they lead.

use std::time::Duration;

use super::{Metadata, seconds};

fields! {
    Lease { pub metadata: Metadata, pub spec: Tenure }
    Tenure {
        /// Empty while it is free.
        pub holder_identity: String,
        /// By the holder's clock.
        pub renew_time: String,
        pub lease_duration_seconds: i64,
        acquire_time: String,
        lease_transitions: u64,
    }
}

impl Tenure {
    pub fn renewed_at(&self) -> Option<i64> {
        seconds(Some(&self.renew_time))
    }

    /// How long its holder has had it, if another had it before.
    pub fn since_election(&self) -> Option<Duration> {
        let time = |text: &str| humantime::parse_rfc3339(text).ok();
        let held = time(&self.renew_time)?.duration_since(time(&self.acquire_time)?);
        (self.lease_transitions > 0).then(|| held.unwrap_or_default())
    }
}
