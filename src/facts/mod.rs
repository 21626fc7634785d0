//! What was observed of the hosts, the cluster and the operator's machine, as plain data.

pub mod authority;
mod backups;
pub mod certificate;
mod chart;
mod control_plane;
mod deprecated;
mod health;
mod host;
mod installation;
pub mod kept;
pub mod keys;
mod known;
mod local;
pub mod objects;
mod output;
mod past;
mod paths;
mod preflight;
mod vitals;
mod workloads;
pub mod x509;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use backups::{BACKUP_FAILURE, BACKUP_SCRIPT, BACKUP_TIMER, FENCE, SCHEDULE, StoredBackup};
pub use chart::Chart;
pub use control_plane::{ControlPlane, ControllerHealth, Member};
pub use deprecated::DeprecatedApi;
pub use health::{Health, Supervised, Symptoms};
pub use host::{Address, Endpoint, FileFact, HostFacts, OpenTransaction, Process, Space};
pub use installation::Installation;
pub use known::{Cause, Known};
pub use local::{Archive, ArchivedFile, LARGE, LocalFacts, LocalFile};
pub use output::{Execution, Journal, LogLine};
pub use past::{Measured, PastRollouts};
pub use paths::{HISTORY_DIR, InstallPaths, MAINTAINED, STATE_DIR};
pub use preflight::{Destination, Listener, PreflightFacts, Reach};
pub use vitals::Vitals;
pub use workloads::Workloads;

use crate::config::HostId;
use crate::k8s::resources::{Node, NodeName, Pod};
use objects::ObjectFacts;

/// Everything that a plan rests on. What is in the API is `Absent` while no cluster exists.
#[derive(Clone)]
pub struct Observed {
    /// Every entry of the file. A host is never `Absent`: one that does not answer is unknown.
    pub hosts: BTreeMap<HostId, Known<HostFacts>>,
    /// The hosts that `--hosts` picks.
    pub selected: BTreeSet<HostId>,
    pub local: LocalFacts,
    pub control_plane: ControlPlane,
    /// The controllers of another etcd cluster, which a restore has left behind or the file removes.
    /// They are not part of `control_plane`.
    pub stale_side: Vec<HostId>,
    pub nodes: Known<BTreeMap<NodeName, Node>>,
    pub vitals: Known<Vitals>,
    /// The pods that a drain has taken from their ReplicaSets.
    pub detached: Known<Vec<Pod>>,
    pub objects: ObjectFacts,
    /// The configuration in the API, if it is dynamic.
    pub cluster_config: Known<Value>,
    /// Why k0s could not follow that configuration, if it has lately said so.
    pub config_failure: Known<String>,
    /// By name; absent where the cluster has none.
    pub charts: Known<BTreeMap<String, Chart>>,
    /// Not asked for until a plan has drains.
    pub workloads: Known<Workloads>,
    /// Not asked for until a plan restarts a host.
    pub past_rollouts: Known<PastRollouts>,
    /// Not asked for until a plan changes the minor version.
    pub deprecated_apis: Known<BTreeSet<DeprecatedApi>>,
    /// What Autopilot has yet to carry out. Not asked for until a plan restarts a host.
    pub autopilot: Known<Vec<String>>,
    /// That of k0s's CoreDNS. Not asked for until a plan may stop a pod of it.
    pub corefile: Known<String>,
    /// The preflight answers of the hosts that a plan has asked about.
    pub preflight: BTreeMap<HostId, Known<PreflightFacts>>,
    /// Whether each worker that was asked can connect to the API server that it has now.
    pub reaches_api: BTreeMap<HostId, Known<bool>>,
    /// The exits and journal lines of the hosts that `status` has asked further.
    pub symptoms: BTreeMap<HostId, Symptoms>,
    /// Those that each host has of the paths that a plan has asked about.
    pub survivors: BTreeMap<HostId, Known<Vec<String>>>,
    /// The files on hosts that a plan has asked for, by their paths.
    pub host_texts: BTreeMap<(HostId, String), Known<String>>,
}

impl Observed {
    pub fn facts(&self, host: HostId) -> Option<&HostFacts> {
        self.hosts.get(&host)?.value()
    }

    /// The host's facts, if it has joined a cluster.
    pub fn joined(&self, host: HostId) -> Option<&HostFacts> {
        self.facts(host).filter(|facts| facts.joined())
    }

    /// The hosts that answered, in the file's order.
    pub fn reached(&self) -> impl Iterator<Item = (HostId, &HostFacts)> {
        self.hosts
            .iter()
            .filter_map(|(id, host)| Some((*id, host.value()?)))
    }

    /// The first host that is locked, and the run that has locked it.
    pub fn lock(&self) -> Option<(HostId, &str)> {
        self.reached()
            .find_map(|(id, facts)| Some((id, facts.lock_holder.as_deref()?)))
    }

    pub fn joined_controllers(&self) -> impl Iterator<Item = (HostId, &HostFacts)> {
        self.reached()
            .filter(|(_, facts)| facts.is_controller() && facts.joined())
    }

    /// The controller whose settings stand for the cluster's: the first whose settings are known, or
    /// else the first.
    pub fn model_controller(&self) -> Option<&HostFacts> {
        let controllers = self.joined_controllers().map(|(_, facts)| facts);
        controllers.min_by_key(|facts| facts.settings().cause().is_some())
    }

    /// The paths that a host was asked about, and has.
    pub fn survivors_on(&self, host: HostId) -> &[String] {
        let found = self.survivors.get(&host).and_then(Known::value);
        found.map_or(&[], Vec::as_slice)
    }

    /// The paths of the backups that a host keeps.
    pub fn backups_on(&self, host: HostId) -> impl Iterator<Item = &String> {
        let backups = self
            .facts(host)
            .into_iter()
            .flat_map(|facts| &facts.backups);
        backups.map(|backup| &backup.path)
    }

    /// The controller that has been restored, while the cluster has yet to be told of it.
    pub fn unfinished_restore(&self) -> Option<HostId> {
        let mut controllers = self.joined_controllers();
        controllers.find_map(|(id, facts)| facts.owed_restore.as_ref().and(Some(id)))
    }

    /// Takes away all that the API has said, for a plan that begins by stopping it.
    pub fn forget_cluster(&mut self, manifests: &[Value]) {
        self.control_plane = ControlPlane::default();
        self.stale_side.clear();
        self.nodes = Known::Absent;
        self.objects = ObjectFacts::absent(manifests);
        self.cluster_config = Known::Absent;
        self.charts = Known::Absent;
    }

    pub fn is_selected(&self, host: HostId) -> bool {
        self.selected.contains(&host)
    }

    pub fn node(&self, name: &str) -> Known<&Node> {
        match &self.nodes {
            Known::Is(nodes) => nodes.get(name).into(),
            Known::Absent => Known::Absent,
            Known::Unknown(cause) => Known::Unknown(cause.clone()),
        }
    }
}
