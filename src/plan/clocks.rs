//! Whose clock is wrong. The right time is the median of the hosts' and the operator's.

use super::{Code, Finding};
use crate::config::Host;
use crate::facts::{HostFacts, Observed};

/// Beyond this, a certificate made on one host may not yet be valid on another.
const MAX_SKEW_SECONDS: i64 = 30;

/// The clocks of the hosts that have answered.
pub struct Clocks {
    pub hosts: usize,
    /// Seconds that the right time is ahead of the operator's.
    median: i64,
}

fn difference(seconds: i64) -> Option<String> {
    let direction = if seconds > 0 { "ahead of" } else { "behind" };
    (seconds.abs() > MAX_SKEW_SECONDS).then(|| format!("{}s {direction}", seconds.abs()))
}

impl Clocks {
    pub fn of(observed: &Observed) -> Self {
        let of_hosts = observed.reached().map(|(_, facts)| facts.clock_offset);
        let mut offsets = Vec::from_iter(of_hosts.chain([0]));
        offsets.sort_unstable();
        // Of two in the middle, the one nearer to the operator's.
        let middle = [(offsets.len() - 1) / 2, offsets.len() / 2].map(|i| offsets[i]);
        Self {
            hosts: offsets.len() - 1,
            median: std::cmp::min_by_key(middle[0], middle[1], |offset| offset.abs()),
        }
    }

    pub fn skew(&self, host: &Host, facts: &HostFacts) -> Option<Finding> {
        let difference = difference(facts.clock_offset - self.median)?;
        let others = if self.hosts > 1 {
            "the other hosts'"
        } else {
            "this machine's"
        };
        Some(Code::ClockSkew.about(host, format!("its clock is {difference} {others}")))
    }

    pub fn operators_skew(&self) -> Option<Finding> {
        let problem = format!(
            "this machine's clock is {} the hosts'",
            difference(-self.median)?
        );
        Some(Code::ClockSkew.about_cluster(problem).into_warning())
    }
}
