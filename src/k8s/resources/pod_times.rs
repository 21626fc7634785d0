//! When a pod has started, and how long it takes to get Ready. Moments are seconds since 1970, by
//! the clock of its node.

use std::time::Duration;

use super::{Pod, seconds};

impl Pod {
    /// When its kubelet took it on, or else when it was created.
    pub fn started_at(&self) -> Option<i64> {
        let created = self.metadata.creation_timestamp.as_ref();
        seconds(self.status.start_time.as_ref().or(created))
    }

    /// When the youngest of its running containers started.
    pub fn last_container_start(&self) -> Option<i64> {
        self.container_statuses()
            .filter_map(|status| seconds(status.state.running.as_ref()?.started_at.as_ref()))
            .max()
    }

    /// When it last turned Ready, if it is.
    pub fn ready_since(&self) -> Option<i64> {
        if !self.is_ready() {
            return None;
        }
        seconds(self.condition("Ready")?.last_transition_time.as_ref())
    }

    /// When it was last Ready, or else when it was started.
    pub fn unready_since(&self) -> Option<i64> {
        let ready = self.condition("Ready");
        seconds(ready.and_then(|ready| ready.last_transition_time.as_ref())).or(self.started_at())
    }

    /// How long its probes take to pass once it can serve. The first is made at once.
    pub fn probing_time(&self) -> Duration {
        let times = self.probes().map(|probe| {
            u64::from(probe.period_seconds) * u64::from(probe.success_threshold.saturating_sub(1))
        });
        Duration::from_secs(times.max().unwrap_or(0))
    }

    /// How long a new one waits for its first probe.
    pub fn probe_delay(&self) -> Duration {
        let delays = self.probes().map(|probe| probe.initial_delay_seconds);
        Duration::from_secs(delays.max().unwrap_or(0).into())
    }
}
