//! How long the nodes' proxies may be behind once the API is back.
//!
//! A kube-proxy that has lost its API server backs off, for up to a minute at a time, and meanwhile
//! sends requests to the pods that it last knew. It may back off once more before it lists them again.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(45);
pub const LONGEST: Duration = Duration::from_secs(120);

/// The controller manager loses its Lease in an outage, and has it again about this long afterwards.
const REELECTION: Duration = Duration::from_secs(20);

/// An election so soon after an outage, or before its end, is taken to be that outage's doing.
pub const SAME_OUTAGE: Duration = Duration::from_secs(60);

/// A request that fails for less time has met a closed connection, which a proxy opens again at once.
pub const NO_OUTAGE: Duration = Duration::from_secs(1);

/// The lag after an outage that has lasted this long. A proxy's pauses double, so the last grows with it.
pub fn lag_after(outage: Duration) -> Duration {
    (2 * outage + Duration::from_secs(15)).clamp(SHORTEST, LONGEST)
}

/// The lag after an election that nothing explains, as its outage may have been of any length.
pub fn lag_after_election() -> Duration {
    LONGEST - REELECTION
}
