//! The one way that anything is tried again or waited for. Every retry and every wait ends.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::text::duration;

/// How often a wait looks again at first.
pub const POLL: Duration = Duration::from_millis(200);
/// A long wait looks this rarely, to spare what it asks.
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// A server that says when to come back is alive, and is given this long to catch up.
const THROTTLED_PATIENCE: Duration = Duration::from_secs(120);

/// Whether an attempt that failed is worth another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Again {
    No,
    Soon,
    /// The other side has said when, as with `Retry-After`.
    After(Duration),
}

impl From<bool> for Again {
    fn from(is_transient: bool) -> Self {
        if is_transient { Self::Soon } else { Self::No }
    }
}

/// How long to keep trying. There is always at least one more attempt.
#[derive(Clone, Copy)]
pub struct Policy {
    /// Counted from the first failure.
    pub patience: Duration,
    pub pause: Duration,
}

/// Covers a connection that went stale, without waiting for a host that is gone.
pub const ONCE_MORE: Policy = Policy {
    patience: Duration::ZERO,
    pause: Duration::ZERO,
};
/// For an SSH link that has dropped.
pub const LINK: Policy = Policy {
    patience: Duration::from_secs(30),
    pause: Duration::from_millis(500),
};
/// For a link that drops more than once under one command, and comes back each time.
pub const LONG_COMMAND: Policy = Policy {
    patience: Duration::from_secs(3600),
    pause: Duration::from_millis(500),
};
/// Covers an etcd election.
pub const API: Policy = Policy {
    patience: Duration::from_secs(15),
    pause: Duration::from_millis(250),
};
/// For a server or a proxy that fails for a moment.
pub const DOWNLOAD: Policy = Policy {
    patience: Duration::from_secs(5),
    pause: Duration::from_secs(2),
};
/// For an edit that someone else's got in ahead of.
pub const CONFLICT: Policy = Policy {
    patience: Duration::from_secs(30),
    pause: Duration::from_millis(20),
};

impl Policy {
    /// Returns the first success, or the last failure.
    pub async fn run<T, E>(
        self,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
        again: impl Fn(&E) -> Again,
    ) -> Result<T, E> {
        let mut first_failure: Option<Instant> = None;
        loop {
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let (pause, patience) = match again(&error) {
                Again::No => return Err(error),
                Again::Soon => (self.pause, self.patience),
                Again::After(delay) => (
                    delay.clamp(self.pause, THROTTLED_PATIENCE),
                    THROTTLED_PATIENCE,
                ),
            };
            if first_failure.is_some_and(|at| at.elapsed() >= patience) {
                return Err(error);
            }
            first_failure.get_or_insert_with(Instant::now);
            sleep(pause).await;
        }
    }
}

/// What one look at something awaited found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// What is still in the way.
    Waiting(String),
}

impl Progress {
    pub fn waiting(what: impl ToString) -> Self {
        Self::Waiting(what.to_string())
    }
}

/// A wait that reached its deadline, and what it last saw.
#[derive(Debug, thiserror::Error)]
#[error("gave up after {}: {}", duration(*after), last.as_deref().unwrap_or("no answer came"))]
pub struct GaveUp {
    pub after: Duration,
    pub last: Option<String>,
}

/// Looks until `look` is done or fails. `report` hears of each new thing that is in the way.
pub async fn until<E: From<GaveUp>>(
    limit: Duration,
    mut look: impl AsyncFnMut() -> Result<Progress, E>,
    report: impl Fn(&str),
) -> Result<(), E> {
    let mut last: Option<String> = None;
    let began = Instant::now();
    let polling = async {
        let mut looked_at = began;
        while let Progress::Waiting(what) = look().await? {
            if last.as_ref() != Some(&what) {
                report(&what);
                last = Some(what);
            }
            // A look that holds a watch open has waited already.
            let interval = (began.elapsed() / 30).min(SLOWEST_POLL);
            sleep(interval.saturating_sub(looked_at.elapsed()).max(POLL)).await;
            looked_at = Instant::now();
        }
        Ok(())
    };
    match timeout(limit, polling).await {
        Ok(result) => result,
        Err(_) => Err(GaveUp { after: limit, last }.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds after the start at which an attempt that always fails is made.
    async fn attempts(policy: Policy, again: Again) -> Vec<f64> {
        let began = Instant::now();
        let mut times = Vec::new();
        let result = policy.run(
            async || {
                times.push(began.elapsed().as_secs_f64());
                Err::<(), ()>(())
            },
            |()| again,
        );
        assert_eq!(result.await, Err(()));
        times
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_ends_and_waits_as_long_as_it_is_told() {
        assert_eq!(attempts(API, Again::No).await, [0.0]);
        assert_eq!(attempts(ONCE_MORE, Again::Soon).await, [0.0, 0.0]);
        assert_eq!(attempts(API, Again::Soon).await.last(), Some(&15.0));
        assert_eq!(
            attempts(API, Again::After(Duration::from_secs(50))).await,
            [0.0, 50.0, 100.0, 150.0]
        );
        assert_eq!(
            attempts(API, Again::After(Duration::MAX)).await,
            [0.0, 120.0]
        );
    }

    /// The time between the last two looks of a long wait, where each takes `look_time`.
    async fn late_interval(look_time: Duration) -> Duration {
        let mut times = Vec::new();
        let look = async || {
            times.push(Instant::now());
            sleep(look_time).await;
            Ok::<_, GaveUp>(Progress::waiting("something"))
        };
        let result = until(Duration::from_secs(60), look, |_| {}).await;
        assert!(result.is_err());
        times[times.len() - 1] - times[times.len() - 2]
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_look_counts_towards_the_pause_after_it() {
        for (look, interval) in [(0, 1000), (500, 1000), (1000, 1200), (3000, 3200)] {
            assert_eq!(
                late_interval(Duration::from_millis(look)).await,
                Duration::from_millis(interval)
            );
        }
    }
}
