//! The identity and the revision of an etcd member that is restored from a backup.
//!
//! k0s has etcd make the IDs of the member and of its cluster from the peer URL alone. Two restores
//! on one address would give the same IDs, and the controllers of the first would then write their
//! log over the second's data. So a member is restored under an address that none has had, and is
//! given its own once it runs.

use std::net::Ipv4Addr;

use crate::facts::{HostFacts, Member};
use crate::plan::MemberMove;

/// No cluster makes this many changes in a second.
const REVISIONS_A_SECOND: u64 = 1_000_000;
/// No cluster makes this many changes in its life, so a higher revision has been raised.
const LOWEST_RAISED: u64 = 1_000_000_000 * REVISIONS_A_SECOND;

/// The revision that a backup at `own` is restored with in the second `now`. It is above any that a
/// client can have seen, also in a cluster that an earlier restore has made.
pub fn raised_revision(own: u64, now: i64) -> u64 {
    let of_clock = now.unsigned_abs() * REVISIONS_A_SECOND;
    of_clock.max(own + REVISIONS_A_SECOND).max(LOWEST_RAISED)
}

/// The second of a cluster's last restore; absent for one whose revision was never raised.
pub fn restored_at(revision: u64) -> Option<u64> {
    (revision >= LOWEST_RAISED).then_some(revision / REVISIONS_A_SECOND)
}

/// A loopback address that stands for the second `now`. Nothing ever connects to it.
pub fn placeholder(now: i64) -> Ipv4Addr {
    let [.., b, c, d] = now.to_be_bytes();
    Ipv4Addr::new(127, b, c, d)
}

/// Gives a member that still has a placeholder the URL of its host.
pub fn claim(member: &Member, facts: &HostFacts) -> Option<MemberMove> {
    let address: Ipv4Addr = member.address().parse().ok()?;
    let url = facts.peer_url()?;
    (address.is_loopback() && !member.peer_urls.contains(&url)).then(|| MemberMove {
        member: member.id.clone(),
        url,
    })
}
