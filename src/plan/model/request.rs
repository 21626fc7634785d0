//! What the operator asks for, beyond the file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Consents, Rotation};
use crate::config::select::Selector;
use crate::facts::Known;
use crate::facts::objects::Comparison;
use crate::k8s::hold::Holder;
use crate::k8s::resources::WorkloadId;

/// The switches of an apply, as a saved plan stores them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Intent {
    /// Restart the selected hosts even if nothing has changed.
    pub restart: bool,
    pub reboot: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboot_if_needed: bool,
    /// Whether a maintenance run skips the hosts that an unfinished one has done; absent where
    /// that run's age decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<bool>,
    pub prune: bool,
    /// Narrows `prune` to one kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune_only: Option<Prunable>,
    pub allow_downgrade: bool,
    /// Stop after the canaries.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
}

/// What `--prune` can delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Prunable {
    Files,
    Objects,
}

impl Intent {
    pub fn prunes(self, what: Prunable) -> bool {
        self.prune && self.prune_only.is_none_or(|only| only == what)
    }
}

/// What a backup is restored for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Restoring {
    /// `--restore-from`.
    #[default]
    NewCluster,
    /// `restore`.
    LiveCluster,
    /// `recover`.
    LostQuorum,
}

/// `apply`, `restart` or `rotate`.
#[derive(Clone, Default)]
pub struct Apply {
    pub intent: Intent,
    /// A command for each host, while it is drained.
    pub run: Option<String>,
    /// Whether `--until` may end it before all hosts are done.
    pub has_window: bool,
    /// A backup for the bootstrap controller to start from.
    pub restore: Option<PathBuf>,
    pub restoring: Restoring,
    /// The only workloads that may be interrupted, where a saved plan names them.
    pub approved_interruptions: Option<BTreeSet<WorkloadId>>,
    pub rotation: Option<Rotation>,
}

impl Apply {
    /// The command's name, if it is one that installs, upgrades and removes nothing.
    pub fn only_restarts_as(&self) -> Option<&'static str> {
        let rotates = self.rotation.map(|_| "rotate");
        rotates.or(self.intent.restart.then_some("restart"))
    }
}

/// `rebuild`.
#[derive(Clone, Default)]
pub struct Rebuild {
    /// Paths to spare on every host.
    pub keep: Vec<String>,
    pub keep_ca: bool,
    pub restore: Option<PathBuf>,
    /// The local file for what is kept.
    pub kept_file: PathBuf,
}

/// `config edit`, once the editor has closed.
#[derive(Clone)]
pub struct ConfigEdit {
    pub current: Value,
    pub edited: Value,
    /// How it compares with the configuration in the API.
    pub comparison: Known<Comparison>,
}

/// A command that changes something.
#[derive(Clone)]
pub enum Command {
    Apply(Apply),
    /// `plan --rehearse`.
    Rehearse(Apply),
    Reset {
        keep: Vec<String>,
    },
    Rebuild(Rebuild),
    Backup {
        path: PathBuf,
    },
    Verify {
        archive: PathBuf,
    },
    Defragment,
    Restore {
        archive: PathBuf,
    },
    /// The survivors' backups are fetched into the local directory `scratch`.
    Recover {
        scratch: PathBuf,
    },
    EditConfig(ConfigEdit),
    Drain(Holder),
    Uncordon,
}

impl Command {
    pub fn takes_lock(&self) -> bool {
        !matches!(self, Self::Backup { .. } | Self::EditConfig(_))
    }
}

/// A command, and the hosts that it is for.
#[derive(Clone)]
pub struct Request {
    pub command: Command,
    pub selector: Selector,
    pub consents: Consents,
}

impl Request {
    pub fn new(command: Command, selector: Selector) -> Self {
        Self {
            command,
            selector,
            consents: Consents::new(),
        }
    }

    pub fn on_all_hosts(command: Command) -> Self {
        Self::new(command, Selector::default())
    }

    pub fn allowing(self, consents: Consents) -> Self {
        Self { consents, ..self }
    }
}
