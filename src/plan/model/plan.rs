//! The plan, and what it says of each host and object.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    Action, Cleanup, Code, Findings, Forecast, HostReset, HostTask, KeyRound, NewCas, Phase,
    Reason, Severity, Wave, WorkloadPlan,
};
use crate::config::{Cluster, Host, HostId, HostName};
use crate::facts::{Destination, InstallPaths, Observed};
use crate::k0s::{Role, Version};
use crate::k8s::objects::ObjectId;
use crate::k8s::resources::NodeName;

pub const FORMAT_VERSION: u32 = 1;

/// Whether a host's containers are safe from its changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HostReach {
    pub safe: bool,
    pub why: String,
}

/// What changes in a text file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileDiff {
    pub path: String,
    /// As in a unified diff.
    pub lines: Vec<String>,
}

/// What happens to one host, and why.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPlan {
    #[serde(skip)]
    pub id: HostId,
    pub address: String,
    pub name: HostName,
    pub role: Role,
    pub node: Option<NodeName>,
    pub action: Action,
    #[serde(flatten, serialize_with = "reasons_and_changes")]
    pub reasons: Vec<Reason>,
    /// Only for people: a saved plan and the history hold no file's content.
    #[serde(skip)]
    pub diffs: Vec<FileDiff>,
    pub version: Option<Version>,
    /// Whether it is drained in full.
    pub drain: bool,
    /// Absent unless k0s restarts under pods, and drains are on.
    pub reach: Option<HostReach>,
    /// Whether it is the first to get one of its changes.
    pub canary: bool,
    /// Whether it is out of service already.
    pub down: bool,
    /// Whether it is left out: by `--hosts` or `--canary`, for maintenance, or for want of a fact.
    pub skipped: bool,
    pub maintenance: bool,
    /// What would happen to it, if a fact were not wanting.
    #[serde(skip)]
    pub blocked: Option<Action>,
    #[serde(skip)]
    pub wave: Wave,
    pub zone: Option<String>,
    /// The pods that its drain evicts, and what of them is lost for good.
    pub pods: usize,
    pub losses: Vec<String>,
    /// Files that have left its entry, and that k0s acts on until they are pruned.
    pub stale_files: Vec<String>,
}

fn reasons_and_changes<S: Serializer>(
    reasons: &[Reason],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let lines: Vec<String> = reasons.iter().map(Reason::to_string).collect();
    let mut fields = serializer.serialize_struct("Reasons", 2)?;
    fields.serialize_field("reasons", &lines)?;
    fields.serialize_field("changes", reasons)?;
    fields.end()
}

impl HostPlan {
    pub fn unchanged(host: &Host) -> Self {
        Self {
            id: host.id,
            address: host.address().to_owned(),
            name: host.name.clone(),
            role: host.role,
            node: None,
            action: Action::None,
            reasons: Vec::new(),
            diffs: Vec::new(),
            version: None,
            drain: false,
            reach: None,
            canary: false,
            down: false,
            skipped: false,
            maintenance: host.maintenance,
            blocked: None,
            wave: Wave::Untouched,
            zone: None,
            pods: 0,
            losses: Vec::new(),
            stale_files: Vec::new(),
        }
    }

    /// What it takes to make the host as the file says, where pruning a stale file takes a restart.
    /// `None` for a host that `--hosts` leaves out.
    pub fn drift(&self) -> Option<Action> {
        if self.skipped {
            self.blocked
        } else if !self.stale_files.is_empty() && !self.action.is_disruptive() {
            Some(Action::Restart)
        } else {
            Some(self.action)
        }
    }
}

/// A version that some hosts are upgraded to on the way to another.
#[derive(Clone, Debug, Serialize)]
pub struct HopPlan {
    pub version: Version,
    pub controllers: Vec<HostName>,
    /// Those that would otherwise fall too far behind.
    pub workers: Vec<HostName>,
}

/// What happens to an object, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectAction {
    Create,
    Update,
    Delete,
    /// It is no longer in the config, and stays until `--prune`.
    Abandoned,
    Keep,
}

/// What happens to one object, and why.
#[derive(Clone, Debug, Serialize)]
pub struct ObjectPlan {
    #[serde(flatten)]
    pub id: ObjectId,
    pub action: ObjectAction,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
    /// What changes in the dynamic configuration.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Reason>,
}

impl ObjectPlan {
    pub fn new(id: ObjectId, action: ObjectAction, why: impl Into<String>) -> Self {
        Self {
            id,
            action,
            why: why.into(),
            settings: Vec::new(),
        }
    }

    pub fn is_change(&self) -> bool {
        self.action.is_change()
    }
}

impl ObjectAction {
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Abandoned | Self::Keep)
    }
}

/// What has to have happened before the rest can be planned. Each happens at most once in a run,
/// or once for each hop and each round of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Replan {
    /// An earlier run's open transactions are confirmed or rolled back.
    TransactionsEnded,
    /// A host has run each local binary whose version was unknown.
    VersionsRead,
    /// The controllers are back, and the API answers.
    QuorumRecovered,
    /// The old cluster is gone.
    HostsReset,
    /// Every controller serves the new worker profiles.
    ProfilesServed,
    /// Each survivor's data is in a backup, which tells whose is the newest.
    Fenced,
    /// The controllers run on a backup, which tells what the workers run.
    Restored,
    /// The first of the plan's hops is done.
    Hopped,
    /// The controllers have their versions, and those that leave are gone, so that keys can change.
    ControllersSettled,
    /// The first of the plan's rounds of keys is done.
    KeysChanged,
}

/// What follows a plan's phases.
#[derive(Clone)]
pub enum Then {
    Done,
    Replan {
        after: Replan,
        /// What the later rounds will do, as far as today's facts tell.
        expected: Vec<Phase>,
    },
}

impl Then {
    /// What has to have happened before the next round; `None` if there is none.
    pub fn after(&self) -> Option<Replan> {
        match self {
            Self::Done => None,
            Self::Replan { after, .. } => Some(*after),
        }
    }

    /// Whether the next round uses what this one staged.
    pub fn needs_staged_files(&self) -> bool {
        matches!(
            self.after(),
            Some(Replan::VersionsRead | Replan::HostsReset | Replan::Hopped)
        )
    }
}

/// A fact that costs too much to observe on every run, and that this plan needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The pods, and all that decides how they may be moved.
    Workloads,
    /// What the history says of earlier rollouts.
    PastRollouts,
    /// Whether these hosts can run k0s, and reach these ports.
    Preflight(BTreeMap<HostId, Vec<Destination>>),
    /// Whether these workers reach the API servers that they have now.
    ApiServers(BTreeMap<HostId, Destination>),
    /// Which components of these hosts keep exiting, and why.
    Symptoms(Vec<(HostId, InstallPaths)>),
    /// Whether these hosts ask for a reboot.
    Reboots(Vec<HostId>),
    /// Which of these paths the hosts have. A path that ends in a slash stands for
    /// the directories in it.
    Survivors {
        hosts: Vec<HostId>,
        paths: Vec<String>,
    },
    LocalText(PathBuf),
    HostText(HostId, String),
    LatestVersion,
    /// Every release of the channel.
    Releases,
    DeprecatedApis,
    Autopilot,
    Corefile,
    KeptObjects(PathBuf),
    /// The metadata of every object that is marked to be kept.
    Marks,
    /// The objects that a rebuild would keep.
    Orphans,
    Archive(PathBuf),
    /// A new key for Secrets.
    NewSecret,
    NewCas(Box<NewCas>),
    /// A fenced controller's backup, in a local file, and its revision.
    Rescue {
        host: HostId,
        path: String,
        into: PathBuf,
    },
}

impl Need {
    /// `None` once all these hosts have been asked.
    pub fn survivors(
        observed: &Observed,
        hosts: impl Iterator<Item = HostId>,
        paths: impl IntoIterator<Item = String>,
    ) -> Option<Self> {
        let hosts = Vec::from_iter(hosts.filter(|id| !observed.survivors.contains_key(id)));
        let paths = Vec::from_iter(paths);
        (!hosts.is_empty()).then_some(Self::Survivors { hosts, paths })
    }
}

/// All that one round of a command does.
#[derive(Clone)]
pub struct Plan {
    pub cluster: String,
    /// Every host: those that change in rollout order, then the rest.
    pub hosts: Vec<HostPlan>,
    /// The versions that an upgrade goes through before it takes the hosts to theirs, in order.
    pub hops: Vec<HopPlan>,
    /// The rounds that a change of keys has yet to go through, in order.
    pub key_rounds: Vec<KeyRound>,
    pub objects: Vec<ObjectPlan>,
    /// Those with pods on the nodes that restart or are removed.
    pub workloads: Vec<WorkloadPlan>,
    /// What `reset` or `rebuild` deletes.
    pub resets: Vec<HostReset>,
    /// How many workers may be unavailable at once.
    pub worker_budget: usize,
    /// Why the API will be down for a time, if that cannot be avoided.
    pub outage: Option<String>,
    /// Absent where no host restarts or is removed.
    pub forecast: Option<Forecast>,
    pub findings: Findings,
    /// A plan with needs is a draft, to be made again once they are met.
    pub needs: Vec<Need>,

    /// What runs before the hosts are first observed.
    pub on_connect: Vec<Phase>,
    /// The controllers to lock, in order; `None` for a command that takes no lock.
    pub lock: Option<Vec<HostId>>,
    /// The controllers whose history gets the run, if it has any phase.
    pub recorded_on: Vec<HostId>,
    pub phases: Vec<Phase>,
    pub cleanup: Cleanup,
    pub then: Then,
}

impl Plan {
    /// A plan that does nothing.
    pub fn empty(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.name.clone(),
            hosts: cluster.hosts.iter().map(HostPlan::unchanged).collect(),
            hops: Vec::new(),
            key_rounds: Vec::new(),
            objects: Vec::new(),
            workloads: Vec::new(),
            resets: Vec::new(),
            worker_budget: 0,
            outage: None,
            forecast: None,
            findings: Findings::default(),
            needs: Vec::new(),
            on_connect: Vec::new(),
            lock: None,
            recorded_on: Vec::new(),
            phases: Vec::new(),
            cleanup: Cleanup::default(),
            then: Then::Done,
        }
    }

    /// The plan with the secrets in its reasons in the clear.
    pub fn unmasked(&self) -> Self {
        let mut plan = self.clone();
        let of_hosts = plan.hosts.iter_mut().flat_map(|host| &mut host.reasons);
        let of_objects = plan
            .objects
            .iter_mut()
            .flat_map(|object| &mut object.settings);
        of_hosts
            .chain(of_objects)
            .for_each(|reason| *reason = reason.unmasked());
        plan
    }

    /// Whether the cluster differs from the file, or may.
    pub fn has_changes(&self) -> bool {
        self.changed().next().is_some()
            || self.objects.iter().any(ObjectPlan::is_change)
            || !self.resets.is_empty()
            || !self.key_rounds.is_empty()
            || self.has_settings_drift()
            || self.findings.has(Code::NetworkHeld)
            || self.hosts.iter().any(|host| !host.stale_files.is_empty())
    }

    /// Whether the dynamic configuration differs from the file, and a run on all hosts leaves it so.
    pub fn has_settings_drift(&self) -> bool {
        let warnings = self.findings.of(Severity::Warning);
        warnings.has(Code::SettingsDiffer) || warnings.has(Code::SettingsAbandoned)
    }

    /// Whether the hosts' `pods` and `losses` are known, which they are not while the API is down.
    pub fn knows_pods(&self) -> bool {
        self.then.after() != Some(Replan::QuorumRecovered)
    }

    /// Whether this round only gets ready for the one that does the work.
    pub fn is_preparation(&self) -> bool {
        matches!(
            self.then.after(),
            Some(Replan::TransactionsEnded | Replan::VersionsRead)
        )
    }

    /// Whether no step may run. A host with an open transaction may look as it will not once that
    /// has ended, so what is refused now does not stop that.
    pub fn is_refused(&self) -> bool {
        let ends_transactions = self.then.after() == Some(Replan::TransactionsEnded);
        self.findings.refuses() && (self.findings.lacks_host() || !ends_transactions)
    }

    pub fn changed(&self) -> impl Iterator<Item = &HostPlan> {
        self.hosts.iter().filter(|host| host.action != Action::None)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &HostTask> {
        self.phases.iter().flat_map(Phase::tasks)
    }
}
