//! Whether the nodes' proxies may be behind, after an outage that this run has seen or that the
//! controller manager's Lease tells of.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::Outage;
use crate::k8s::resources::Tenure;
use crate::plan::policy::drain::proxies::{self, SAME_OUTAGE};

/// A controller manager that has not renewed its Lease for this long has stopped.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

struct Reading {
    renew_time: String,
    /// When that time was first read, and last.
    first: Instant,
    last: Instant,
}

/// What the readings of the Lease have shown.
#[derive(Default)]
pub struct ProxyLag {
    /// Absent where there is no election.
    reading: Option<Reading>,
    /// A moment after which the Lease was renewed.
    renewed_after: Option<Instant>,
    elected_at: Option<Instant>,
}

impl ProxyLag {
    pub fn see(&mut self, lease: &Tenure) {
        let now = Instant::now();
        self.elected_at = lease.since_election().and_then(|age| now.checked_sub(age));
        match &mut self.reading {
            _ if lease.renew_time.is_empty() => self.reading = None,
            Some(reading) if reading.renew_time == lease.renew_time => reading.last = now,
            before => {
                self.renewed_after = before.as_ref().map(|reading| reading.last);
                *before = Some(Reading {
                    renew_time: lease.renew_time.clone(),
                    first: now,
                    last: now,
                });
            }
        }
    }

    /// Without a controller manager, no pod leaves its endpoints. A Lease that stays as it is may
    /// be left over from when there were elections.
    fn may_lack_leader(&self) -> bool {
        let is_new = |reading: &Reading| reading.first.elapsed() < proxies::LONGEST;
        self.reading.as_ref().is_some_and(is_new)
            && self
                .renewed_after
                .is_none_or(|at| at.elapsed() > RENEW_DEADLINE)
    }

    pub fn is_possible(&self, outages: &[Outage]) -> bool {
        let is_explained = |at: Instant| {
            let mut ends = outages.iter().map(|outage| outage.end);
            ends.any(|end| end.max(at) - end.min(at) < SAME_OUTAGE)
        };
        let follows_election =
            |at: Instant| at.elapsed() < proxies::lag_after_election() && !is_explained(at);
        outages
            .iter()
            .any(|outage| outage.end.elapsed() < proxies::lag_after(outage.length))
            || self.elected_at.is_some_and(follows_election)
            || self.may_lack_leader()
    }
}
