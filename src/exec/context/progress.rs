//! How far a round has got against its forecast, and whether a host still fits into the window.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::error::StepError;
use crate::config::{HostId, HostName};
use crate::event::Event;
use crate::plan::policy::timing;
use crate::plan::{ExpectedTurn, Forecast, Plan};

#[derive(Default)]
pub struct RoundProgress {
    /// The end of the window.
    pub until: Option<Instant>,
    /// The plan that runs, and since when.
    round: Option<(Arc<Plan>, Instant)>,
    hosts: usize,
    begun: usize,
    /// The most that a host of this run has taken beyond its forecast.
    overrun: Duration,
}

impl RoundProgress {
    pub fn begin_round(&mut self, plan: &Arc<Plan>) {
        self.round = Some((plan.clone(), Instant::now()));
        self.hosts = plan.tasks().filter(|task| task.is_disruptive()).count();
        self.begun = 0;
    }

    fn forecast(&self) -> Option<&Forecast> {
        self.round.as_ref()?.0.forecast.as_ref()
    }

    pub fn expected(&self, host: HostId) -> Option<ExpectedTurn> {
        self.forecast()?.turns.get(&host).copied()
    }

    /// Fails unless a host that is `expected` to take this long will finish inside the window.
    pub fn admit(&self, expected: Duration) -> Result<(), StepError> {
        let Some(until) = self.until else {
            return Ok(());
        };
        let needed = timing::time_needed(expected, self.overrun);
        let left = until.saturating_duration_since(Instant::now());
        if needed >= left {
            return Err(StepError::OutOfTime { needed, left });
        }
        Ok(())
    }

    /// Counts the host as begun. Returns the event that says so, if there is a forecast.
    pub fn begin_turn(&mut self, id: HostId, host: HostName) -> Option<Event> {
        self.begun += 1;
        let elapsed = self.round.as_ref()?.1.elapsed();
        Some(Event::Turn {
            host,
            number: self.begun,
            hosts: self.hosts,
            left: timing::time_left(self.forecast()?.total, self.expected(id)?.begins, elapsed),
        })
    }

    pub fn end_turn(&mut self, expected: Duration, taken: Duration) {
        self.overrun = self.overrun.max(taken.saturating_sub(expected));
    }
}
