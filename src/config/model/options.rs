//! How a rollout proceeds.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Content;
use crate::config::{PreflightCheck, Recipient};
use crate::k0s::Version;
use crate::k0s::labels::{NotATaint, split_taint};

/// How a rollout proceeds, with every default filled in.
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
    pub pod_check: bool,
    pub checks: Vec<String>,
    pub soak: Option<Duration>,
    pub via: Vec<Via>,
    pub backups: Option<BackupSchedule>,
    pub backup_recipients: Vec<Recipient>,
    pub encrypt_secrets: bool,
    pub audit_log: bool,
    /// Only the command line sets these.
    pub skipped_preflight: BTreeSet<PreflightCheck>,
}

/// The backups that each controller takes by itself.
#[derive(Clone, Debug)]
pub struct BackupSchedule {
    pub every: Duration,
    pub keep: usize,
    /// A shell command that is run for each.
    pub copy: Option<String>,
}

/// What a drain looks after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainStrategy {
    /// Every workload keeps serving.
    Safe,
    /// Only disruption budgets, as with `kubectl drain`.
    Evict,
}

/// How a node is drained. Apart from `full`, `job_timeout` and the strategy, the settings are those of `kubectl drain`.
#[derive(Clone, Debug)]
pub struct Drain {
    pub enabled: bool,
    /// Whether pods move even for a change that they are safe from.
    pub full: bool,
    pub strategy: DrainStrategy,
    /// Absent for each pod's own.
    pub grace_period: Option<Duration>,
    pub timeout: Duration,
    /// How long pods that run to an end are waited for, where containers have to stop.
    pub job_timeout: Duration,
    /// Whether pods without a controller may be deleted; absent where that takes a consent.
    pub force: Option<bool>,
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
        let count = match self {
            Self::Count(count) => count,
            Self::Percent(percent) => workers * percent / 100,
        };
        count.max(1)
    }
}

/// A Kubernetes taint, written `key=value:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Taint {
    pub fn evicts(&self) -> bool {
        self.effect == "NoExecute"
    }

    /// What Kubernetes tells taints apart by.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl std::str::FromStr for Taint {
    type Err = NotATaint;

    fn from_str(text: &str) -> Result<Self, NotATaint> {
        let [key, value, effect] = split_taint(text)?;
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        })
    }
}

/// One release on the way of an upgrade.
#[derive(Clone, Debug)]
pub struct Via {
    pub version: Version,
    /// Without one, each host gets it from where it downloads k0s.
    pub binary: Option<PathBuf>,
    pub images: Vec<Content>,
}
