//! `spec.options`, with k0sctl's defaults. As in k0sctl, a zero stands for the default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::diagnostic::Findings;
use super::file;
use super::tree::Node;

#[derive(Clone, Debug)]
pub struct Options {
    pub wait: bool,
    pub drain: Drain,
    pub limit: usize,
    pub uploads: usize,
    pub budget: Budget,
    pub evict_taint: Option<Taint>,
    pub taint_controllers: bool,
    pub health_timeout: Duration,
    pub zone_label: String,
    pub backup_before_upgrade: bool,
}

#[derive(Clone, Debug)]
pub struct Drain {
    pub enabled: bool,
    /// Absent for each pod's own.
    pub grace_period: Option<Duration>,
    pub timeout: Duration,
    pub force: bool,
    pub ignore_daemon_sets: bool,
    pub delete_empty_dir_data: bool,
    pub pod_selector: Option<String>,
    pub skip_wait_after: Option<Duration>,
}

/// How many workers may be unavailable at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    Count(usize),
    Percent(usize),
}

impl Budget {
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => workers * percent / 100,
        }
        .max(1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a taint is written key=value:Effect, with the effect NoSchedule, PreferNoSchedule or NoExecute"
)]
pub struct NotATaint;

impl Taint {
    /// What Kubernetes tells taints apart by.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl std::str::FromStr for Taint {
    type Err = NotATaint;

    fn from_str(text: &str) -> Result<Self, NotATaint> {
        let (pair, effect) = text.rsplit_once(':').ok_or(NotATaint)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if key.is_empty() || !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
            return Err(NotATaint);
        }
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        })
    }
}

/// Deadlines are sums of these, and must not overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

fn duration(text: Option<&str>, node: &Node, found: &mut Findings) -> Option<Duration> {
    if let Ok(seconds @ 1..) = text?.parse::<u32>() {
        found.warn(
            &node.place,
            "a duration needs its unit; this one is taken as seconds",
        );
        return Some(Duration::from_secs(seconds.into()));
    }
    // humantime reads `M` as months.
    let parsed = humantime::parse_duration(text?)
        .ok()
        .filter(|time| *time <= LONGEST && !text.unwrap_or("").contains('M'));
    if parsed.is_none() {
        found.error(
            &node.place,
            "a duration needs its unit, as in 90s, 5m or 1h30m, and is at most a year",
        );
    }
    parsed.filter(|time| !time.is_zero())
}

fn drain(raw: file::Drain, node: &Node, found: &mut Findings) -> Drain {
    let mut time =
        |text: &Option<String>, key: &str| duration(text.as_deref(), node.at(key), found);
    let pods_own = raw
        .grace_period
        .as_ref()
        .is_some_and(|text| text.starts_with('-'));
    Drain {
        enabled: raw.enabled.unwrap_or(true),
        grace_period: (!pods_own)
            .then(|| time(&raw.grace_period, "gracePeriod").unwrap_or(Duration::from_secs(120))),
        timeout: time(&raw.timeout, "timeout").unwrap_or(Duration::from_secs(300)),
        force: raw.force.unwrap_or(true),
        ignore_daemon_sets: raw.ignore_daemon_sets.unwrap_or(true),
        delete_empty_dir_data: raw.delete_empty_dir_data.unwrap_or(true),
        pod_selector: raw.pod_selector.filter(|selector| !selector.is_empty()),
        skip_wait_after: time(
            &raw.skip_wait_for_delete_timeout,
            "skipWaitForDeleteTimeout",
        ),
    }
}

pub(super) fn build(raw: file::Options, node: &Node, found: &mut Findings) -> Options {
    let number = |value: Option<u32>| value.filter(|&n| n > 0).map(|n| n as usize);
    let concurrency = raw.concurrency.unwrap_or_default();
    let budget = match (
        number(concurrency.worker_disruption_count),
        number(concurrency.worker_disruption_percent),
    ) {
        (None, Some(101..)) => Err("`workerDisruptionPercent` is at most 100"),
        (Some(_), Some(_)) => {
            Err("give `workerDisruptionCount` or `workerDisruptionPercent`, not both")
        }
        (Some(count), None) => Ok(Budget::Count(count)),
        (None, percent) => Ok(Budget::Percent(percent.unwrap_or(10))),
    };
    let budget = budget.inspect_err(|message| found.error(&node.at("concurrency").place, *message));

    let evict = raw.evict_taint.unwrap_or_default();
    let taint = evict
        .taint
        .as_deref()
        .filter(|text| !text.is_empty())
        .unwrap_or("k0sctl.k0sproject.io/evict=true");
    let taint = format!(
        "{taint}:{}",
        evict
            .effect
            .as_deref()
            .filter(|text| !text.is_empty())
            .unwrap_or("NoExecute")
    );
    let evict_taint = evict.enabled.filter(|&on| on).and_then(|_| {
        taint
            .parse::<Taint>()
            .inspect_err(|e| found.error(&node.at("evictTaint").place, e.to_string()))
            .ok()
    });

    let rollout = raw.rollout.unwrap_or_default();
    let health_timeout = duration(
        rollout.health_timeout.as_deref(),
        node.at("rollout").at("healthTimeout"),
        found,
    );
    Options {
        wait: raw.wait.and_then(|wait| wait.enabled).unwrap_or(true),
        drain: drain(raw.drain.unwrap_or_default(), node.at("drain"), found),
        limit: number(concurrency.limit).unwrap_or(30),
        uploads: number(concurrency.uploads).unwrap_or(5),
        budget: budget.unwrap_or(Budget::Count(1)),
        evict_taint,
        taint_controllers: evict.controller_workers.unwrap_or(false),
        health_timeout: health_timeout.unwrap_or(Duration::from_secs(300)),
        zone_label: rollout
            .zone_label
            .unwrap_or_else(|| "topology.kubernetes.io/zone".to_owned()),
        backup_before_upgrade: rollout.backup_before_upgrade.unwrap_or(true),
    }
}
