//! What the forecast and the run so far say of the time that the rest will take.

use std::time::Duration;

/// Before this, a run's start weighs too much for its pace to be known.
const TELLING: Duration = Duration::from_secs(10);

/// The time that a host has to have before the end of the window. That is a quarter more than is
/// `expected`, and the longest `overrun` of an earlier host.
pub fn time_needed(expected: Duration, overrun: Duration) -> Duration {
    expected * 5 / 4 + overrun
}

/// The rest of a forecast's `total`, where the part that was to take `expected` has taken `elapsed`.
pub fn time_left(total: Duration, expected: Duration, elapsed: Duration) -> Duration {
    let rest = total.saturating_sub(expected);
    if expected < TELLING {
        rest
    } else {
        rest.mul_f64(elapsed.div_duration_f64(expected))
    }
}
