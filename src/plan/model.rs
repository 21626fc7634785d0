//! The plan as a value. The text, the JSON and the phases all read this one.

use std::collections::BTreeMap;
use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Cause, Intent, Reason};
use crate::config::{Host, HostName};
use crate::host::{HostError, Memo};
use crate::k0s::{Role, Version};
use crate::kube::marks::Registration;
use crate::kube::objects::ObjectId;
use crate::render::{File, Wanted};
use crate::text::some_of;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Upgrade,
    Restart,
    Write,
    Remove,
    None,
}

impl Action {
    pub fn restarts(self) -> bool {
        matches!(self, Self::Restart | Self::Upgrade)
    }

    pub fn is_disruptive(self) -> bool {
        !matches!(self, Self::None | Self::Write)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What has to happen to a host's files.
#[derive(Clone, Default)]
pub struct FileWork {
    pub put: Vec<File>,
    /// Right in content, wrong in mode or owner.
    pub fix: Vec<File>,
    pub prune: Vec<String>,
    pub memos: Vec<Memo>,
}

#[derive(Clone)]
pub struct Work {
    pub wanted: Wanted,
    pub files: FileWork,
    /// The labels and taints that the flags gave before this run.
    pub registered: Registration,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPlan {
    pub address: String,
    pub name: HostName,
    pub role: Role,
    pub node: Option<String>,
    pub action: Action,
    #[serde(flatten, serialize_with = "reasons_and_changes")]
    pub reasons: Vec<Reason>,
    pub version: Option<Version>,
    pub drain: bool,
    /// Whether it is the first to get one of its changes.
    pub canary: bool,
    /// Whether it is out of service already.
    pub down: bool,
    /// Whether `--hosts` leaves it out.
    pub skipped: bool,
    pub zone: Option<String>,
    /// The pods that its drain evicts, and what of them is lost for good.
    pub pods: usize,
    pub losses: Vec<String>,
    /// Its position in the file.
    #[serde(skip)]
    pub index: usize,
    /// Holds secrets. Absent for a host that is skipped, removed or not reached.
    #[serde(skip)]
    pub work: Option<Box<Work>>,
    /// The etcd member that has to leave before this host is removed or joins again.
    #[serde(skip)]
    pub old_member: Option<String>,
}

fn reasons_and_changes<S: Serializer>(
    reasons: &[Reason],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_struct("Reasons", 2)?;
    fields.serialize_field(
        "reasons",
        &reasons
            .iter()
            .map(Reason::to_string)
            .collect::<Vec<String>>(),
    )?;
    fields.serialize_field("changes", reasons)?;
    fields.end()
}

impl HostPlan {
    pub(super) fn unchanged(index: usize, host: &Host) -> Self {
        Self {
            address: host.address().to_owned(),
            name: host.name.clone(),
            role: host.role,
            node: None,
            action: Action::None,
            reasons: Vec::new(),
            version: None,
            drain: false,
            canary: false,
            down: false,
            skipped: false,
            zone: None,
            pods: 0,
            losses: Vec::new(),
            index,
            work: None,
            old_member: None,
        }
    }

    pub fn has_cause(&self, cause: Cause) -> bool {
        self.reasons.iter().any(|reason| reason.cause == cause)
    }

    /// The changes that a canary proves.
    pub fn risks(&self) -> impl Iterator<Item = &str> {
        self.reasons.iter().filter_map(Reason::risk)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectAction {
    Create,
    Update,
    Delete,
    /// It has left the file, and stays until `--prune`.
    Abandoned,
    Keep,
}

#[derive(Clone, Debug, Serialize)]
pub struct ObjectPlan {
    #[serde(flatten)]
    pub id: ObjectId,
    pub action: ObjectAction,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
    /// Its position among the manifests.
    #[serde(skip)]
    pub manifest: Option<usize>,
}

impl ObjectPlan {
    pub fn is_change(&self) -> bool {
        !matches!(self.action, ObjectAction::Abandoned | ObjectAction::Keep)
    }
}

/// Messages, each with the hosts it is about, so that one that holds for many is given once.
#[derive(Clone, Debug, Default)]
pub struct Messages(BTreeMap<String, Vec<HostName>>);

impl Messages {
    pub fn add(&mut self, host: Option<&HostName>, message: impl Into<String>) {
        self.0
            .entry(message.into())
            .or_default()
            .extend(host.cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(message, hosts): (&String, &Vec<HostName>)| match hosts.len() {
            0 => message.clone(),
            _ => format!("{}: {message}", some_of(hosts, 6)),
        };
        self.0.iter().map(line).collect()
    }
}

impl Serialize for Messages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.lines().serialize(serializer)
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Notes {
    pub warnings: Messages,
    /// Why the plan cannot be carried out.
    #[serde(skip)]
    pub refusals: Messages,
    #[serde(skip)]
    pub unreached: bool,
}

impl Notes {
    pub(super) fn warn(&mut self, host: &Host, message: impl Into<String>) {
        self.warnings.add(Some(&host.name), message);
    }

    pub(super) fn warn_all(&mut self, message: impl Into<String>) {
        self.warnings.add(None, message);
    }

    pub(super) fn refuse(&mut self, host: &Host, message: impl Into<String>) {
        self.refusals.add(Some(&host.name), message);
    }

    pub(super) fn refuse_unreached(&mut self, host: &Host, error: &HostError) {
        self.unreached = true;
        self.refuse(host, error.to_string());
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub format_version: u32,
    pub cluster: String,
    /// Every host: those that change in rollout order, then the rest.
    pub hosts: Vec<HostPlan>,
    pub objects: Vec<ObjectPlan>,
    /// How many workers may be unavailable at once.
    pub worker_budget: usize,
    /// Why the API will be down for a time, if that cannot be avoided.
    pub outage: Option<String>,
    #[serde(flatten)]
    pub notes: Notes,
    #[serde(skip)]
    pub founder: Option<usize>,
    #[serde(skip)]
    pub intent: Intent,
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        self.hosts.iter().any(|host| host.action != Action::None)
            || self.objects.iter().any(ObjectPlan::is_change)
    }

    pub fn changed(&self) -> impl Iterator<Item = &HostPlan> {
        self.hosts.iter().filter(|host| host.action != Action::None)
    }

    /// Puts off all that is not in `stage`.
    pub fn keep_only(&mut self, stage: Stage) {
        self.objects.clear();
        for host in self
            .hosts
            .iter_mut()
            .filter(|host| Stage::of(host) != stage)
        {
            (host.action, host.reasons, host.drain, host.skipped) =
                (Action::None, Vec::new(), false, true);
        }
        self.hosts.sort_by_key(Stage::of);
    }

    pub fn in_stage(&self, stage: Stage) -> Vec<&HostPlan> {
        self.hosts
            .iter()
            .filter(|host| Stage::of(host) == stage)
            .collect()
    }
}

/// The order in which hosts are dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Write,
    /// Controllers that are down come back first, since the others may not be touched until then.
    Revive,
    /// etcd takes no new member while a dead one is listed.
    RemoveDead,
    JoinControllers,
    RollControllers,
    /// After the controllers, as a kubelet may not be newer than they are.
    JoinWorkers,
    RollWorkers,
    /// Last, when their replacements are there.
    Remove,
    Untouched,
}

impl Stage {
    pub fn of(host: &HostPlan) -> Self {
        match (host.action, host.role.is_controller()) {
            (Action::None, _) => Self::Untouched,
            (Action::Write, _) => Self::Write,
            (Action::Remove, _) if host.down => Self::RemoveDead,
            (Action::Remove, _) => Self::Remove,
            (Action::Install, true) => Self::JoinControllers,
            (Action::Install, false) => Self::JoinWorkers,
            (_, true) if host.down => Self::Revive,
            (_, true) => Self::RollControllers,
            (_, false) => Self::RollWorkers,
        }
    }
}
