//! What the operator asks for, beyond the file, and what the run has done about it so far.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Consents, HostTask, Plan, Replan, StagedFile, Step, Then};
use crate::config::select::Selector;
use crate::config::{HookPoint, HostId};
use crate::facts::Known;
use crate::facts::objects::Comparison;
use crate::facts::resources::WorkloadId;
use crate::k0s::Version;
use crate::render::File;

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
    pub(super) fn prunes(self, what: Prunable) -> bool {
        self.prune && self.prune_only.is_none_or(|only| only == what)
    }
}

/// `apply` or `restart`.
#[derive(Clone, Default)]
pub struct Apply {
    pub intent: Intent,
    /// A command for each host, while it is drained.
    pub run: Option<String>,
    /// A backup for the bootstrap controller to start from.
    pub restore: Option<PathBuf>,
    /// The only workloads that may be interrupted, where a saved plan names them.
    pub approved_interruptions: Option<BTreeSet<WorkloadId>>,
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
    Reset { keep: Vec<String> },
    Rebuild(Rebuild),
    Backup { path: PathBuf },
    EditConfig(ConfigEdit),
}

impl Command {
    pub(super) fn takes_lock(&self) -> bool {
        matches!(self, Self::Apply(_) | Self::Reset { .. } | Self::Rebuild(_))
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

/// What the earlier rounds of this run have done.
#[derive(Clone, Default)]
pub struct History {
    rounds: BTreeSet<Replan>,
    hops: BTreeSet<Version>,
    restarted: BTreeSet<HostId>,
    hooks: BTreeSet<(HostId, HookPoint)>,
    /// Downloads and local files that wait on a host: where, and with what content.
    staged: BTreeSet<(HostId, String, String)>,
}

impl History {
    /// Notes a round that has succeeded.
    pub fn record(&mut self, plan: &Plan) {
        for task in plan.tasks() {
            self.record_task(task);
        }
        if let Then::Replan { after, .. } = plan.then {
            self.rounds.insert(after);
            if after == Replan::Hopped {
                self.hops
                    .extend(plan.hops.first().map(|hop| hop.version.clone()));
            }
        }
        if !plan.then.needs_staged_files() {
            self.staged.clear();
        }
    }

    fn record_task(&mut self, task: &HostTask) {
        for step in &task.steps {
            match step {
                Step::Restart(_) | Step::Reboot(_) => {
                    self.restarted.insert(task.host);
                }
                Step::Hook(hook) => {
                    self.hooks.insert((task.host, hook.point));
                }
                Step::Stage(stage) => {
                    let bulky = stage.files.iter().filter(|one| one.file.is_bulky());
                    self.staged.extend(
                        bulky.map(|one| (task.host, one.place.staged.clone(), one.file.mark())),
                    );
                }
                _ => {}
            }
        }
    }

    /// As it will be once a hop is done.
    pub(super) fn after_a_hop(&self) -> Self {
        let mut later = self.clone();
        later.rounds.insert(Replan::Hopped);
        later
    }

    pub fn is_empty(&self) -> bool {
        self.rounds.is_empty()
    }

    pub(super) fn has(&self, round: Replan) -> bool {
        self.rounds.contains(&round)
    }

    pub(super) fn has_hopped_to(&self, version: &Version) -> bool {
        self.hops.contains(version)
    }

    pub(super) fn has_restarted(&self, host: HostId) -> bool {
        self.restarted.contains(&host)
    }

    pub(super) fn has_run(&self, host: HostId, hook: HookPoint) -> bool {
        self.hooks.contains(&(host, hook))
    }

    pub(super) fn has_staged(&self, host: HostId, place: &StagedFile, file: &File) -> bool {
        self.staged
            .contains(&(host, place.staged.clone(), file.mark()))
    }

    pub(super) fn has_staged_any(&self, host: HostId) -> bool {
        let mut from_host = self.staged.range((host, String::new(), String::new())..);
        from_host.next().is_some_and(|(on, ..)| *on == host)
    }
}
