//! How long a plan should take.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::config::HostId;
use crate::k8s::resources::WorkloadId;

fn whole_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_secs_f64().round() as u64)
}

/// One host's action in a forecast.
#[derive(Clone, Copy)]
pub struct ExpectedTurn {
    /// Since the start of the plan.
    pub begins: Duration,
    pub takes: Duration,
    /// Where a restart in place gives way to a full drain.
    pub takes_if_drained: Duration,
}

/// The forecast for all the rounds of a plan.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    #[serde(rename = "seconds", serialize_with = "whole_seconds")]
    pub total: Duration,
    /// In words that follow "waiting for".
    pub longest_wait: String,
    /// Whether it has hooks, checks, commands or large files, whose time is not known.
    pub is_partial: bool,
    /// Each host's first.
    #[serde(skip)]
    pub turns: BTreeMap<HostId, ExpectedTurn>,
    /// How long a new pod takes to get Ready, for the workloads where that has been seen.
    #[serde(skip)]
    pub start_ups: BTreeMap<WorkloadId, Duration>,
}
