//! Which nodes are known to be alive. The API calls a dead one's pods Ready for most of a minute.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::k8s::resources::NodeName;

/// How long a host's answer stands.
const ANSWER_STANDS: Duration = Duration::from_secs(2);
/// A kubelet renews its Lease every ten seconds, and two nodes do not at the same moment.
const RENEWAL_STANDS: Duration = Duration::from_secs(12);

#[derive(Default)]
struct Contact {
    alive_until: Option<Instant>,
    is_silent: bool,
    /// The time in its Lease, and when that was read.
    lease: Option<(Option<String>, Instant)>,
}

/// What asking a node has brought.
pub enum Sign {
    Answer,
    /// No answer, and this time in its Lease.
    Lease(Option<String>),
}

/// The last sign of life of each node that has been asked for one.
#[derive(Default)]
pub struct Liveness(BTreeMap<NodeName, Contact>);

impl Liveness {
    pub fn is_due(&self, node: &NodeName) -> bool {
        let until = self.0.get(node).and_then(|contact| contact.alive_until);
        until.is_none_or(|until| until <= Instant::now())
    }

    /// Whether it gave no sign of life when it was last asked.
    pub fn is_silent(&self, node: &NodeName) -> bool {
        self.0.get(node).is_some_and(|contact| contact.is_silent)
    }

    pub fn note(&mut self, node: &NodeName, sign: Sign) {
        let (contact, now) = (self.0.entry(node.clone()).or_default(), Instant::now());
        contact.alive_until = match sign {
            Sign::Answer => Some(now + ANSWER_STANDS),
            Sign::Lease(time) => match contact.lease.replace((time.clone(), now)) {
                Some((before, read_at)) if before != time => Some(read_at + RENEWAL_STANDS),
                _ => None,
            },
        };
        contact.is_silent = contact.alive_until.is_none_or(|until| until <= now);
    }
}
