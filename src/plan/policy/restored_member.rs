//! The identity of an etcd member that is restored from a backup.
//!
//! k0s has etcd make the IDs of the member and of its cluster from the peer URL alone. Two restores
//! on one address would give the same IDs, and the controllers of the first would then write their
//! log over the second's data. So a member is restored under an address that none has had, and is
//! given its own once it runs.

use std::net::Ipv4Addr;

use crate::facts::{HostFacts, Member};
use crate::plan::MemberMove;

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
