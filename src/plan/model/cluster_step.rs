//! The steps that are no one host's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::{Lead, Rewrite, StepName};
use crate::config::HostId;
use crate::facts::InstallPaths;
use crate::k0s::dynamic_config::overlay::Overlay;
use crate::k8s::objects::ObjectId;
use crate::k8s::resources::NodeName;

/// What a rebuild saves before it deletes anything.
#[derive(Clone)]
pub struct SaveKept {
    pub file: PathBuf,
    /// Whether there is an API to ask for objects.
    pub objects: bool,
    /// The controller to read the CA from, and its data directory.
    pub ca: Option<(HostId, String)>,
}

/// A chart whose change k0s hands to Helm.
#[derive(Clone)]
pub struct ChartChange {
    pub name: String,
    pub version: String,
    pub values: String,
    /// Whether the values stay, so that their hash does not tell an old try from a new one.
    pub keeps_values: bool,
    /// What the Chart's status says of the try before this change.
    pub last_try: String,
    pub timeout: Duration,
    /// How long its tries may fail.
    pub patience: Duration,
}

/// What the rest of a cluster needs once its controllers have been restored.
#[derive(Clone)]
pub struct RestoreEnd {
    /// The controller that was restored.
    pub founder: HostId,
    /// The names that the controllers go by. The records of any other are deleted.
    pub controllers: BTreeSet<String>,
    /// The addresses at which kube-proxy may call the API; absent where k0s runs no kube-proxy.
    pub servers: Option<BTreeSet<String>>,
    /// The nodes on which a new kube-proxy is waited for.
    pub nodes: BTreeSet<NodeName>,
    /// Whether the revision has gone back, so that older watches hear of no change.
    pub has_blind_watches: bool,
    pub timeout: Duration,
}

/// Gets the system images of a staged k0s onto the nodes.
#[derive(Clone)]
pub struct ImagePull {
    /// The controller that has the binary.
    pub host: HostId,
    pub binary: String,
    /// The k0s.yaml by which it lists the images.
    pub config: String,
    /// The pull policy of the pods that ask for them.
    pub policy: &'static str,
    pub nodes: Vec<NodeName>,
    /// How many nodes pull at once.
    pub limit: usize,
    pub timeout: Duration,
}

/// One thing that is done through the API, or to many hosts as one.
#[derive(Clone)]
pub enum ClusterStep {
    /// Keeps evicted pods off the nodes that have yet to be drained, so that few move twice.
    TaintPending(Vec<NodeName>),
    /// Hands back the pods that an earlier run detached on these nodes, and deletes its probe pods.
    ReclaimPods(Vec<NodeName>),
    SaveKept(SaveKept),
    /// Restores those of these objects that are not back yet, and passes over any that fails.
    RestoreKept {
        file: PathBuf,
        objects: Vec<Value>,
        patience: Duration,
    },
    /// Fails if an object of this rebuild file is not back.
    FinishKept(PathBuf),
    /// Deletes the file of a rebuild that has restored all that it kept.
    DeleteKeptFile(PathBuf),
    /// Lists objects in the inventory before they are made, so that an interrupted run loses track
    /// of none, and drops those that no longer exist.
    Track {
        add: Vec<ObjectId>,
        forget: BTreeSet<ObjectId>,
    },
    /// Applies a manifest, waiting for its kind and its namespace.
    Apply {
        manifest: Value,
        patience: Duration,
    },
    /// Deletes these objects, by UID, after detaching their children that are annotated orphan.
    Prune(Vec<(ObjectId, String)>),
    SaveInventory,
    /// Frees the control plane's Leases that were last renewed before this time. Their holders are
    /// gone, and k0s would wait a minute for its own.
    ReleaseLeases {
        before: i64,
    },
    FinishRestore(Box<RestoreEnd>),
    /// Clears the alarm NOSPACE, and writes through each of these controllers' members.
    ResumeWrites(Vec<HostId>),
    RewriteSecrets(Rewrite),
    /// Waits until a pod that starts, in any namespace, is given these certificates.
    AwaitRootCa {
        trusted: String,
        timeout: Duration,
    },
    /// Has the controller manager sign again each token in a Secret that is not from this key, in PEM.
    RenewTokens {
        public_key: String,
        timeout: Duration,
    },
    /// Tells the aggregated API servers to accept only these CAs' clients. The API servers only ever add to that list.
    SetClientCas {
        cluster: String,
        front_proxies: Option<String>,
    },
    /// Waits until a running controller holds this Lease, and has had time to write the profiles.
    AwaitProfiles {
        lease: String,
        timeout: Duration,
    },
    PullImages(Box<ImagePull>),
    /// Gives CoreDNS this Corefile, and waits until its pods have read it.
    StoreCorefile(String),
    /// Keeps the network's DaemonSets from replacing their pods.
    HoldNetwork,
    /// Waits until the controller that leads has applied k0s's manifests.
    AwaitManifests(Duration),
    /// Lets them replace their pods again, unless one of these nodes has an old one.
    ReleaseNetwork(Vec<NodeName>),
    /// Waits until k0s's own DaemonSets have the pods of the controllers' version. The time is for
    /// each step forward.
    AwaitDaemonSets(Duration),
    AwaitReady {
        nodes: Vec<(HostId, NodeName)>,
        timeout: Duration,
    },
    /// A worker opens its status socket five seconds after it starts the kubelet. No task waits for
    /// that, but hooks and k0sctl take a host without it for stopped, so the run does.
    AwaitStatus {
        hosts: Vec<(HostId, InstallPaths)>,
        limit: usize,
    },
    StoreConfig(Value),
    /// Edits the dynamic configuration. With `patience`, it waits for k0s's verdict and for the `lead`.
    StoreSettings {
        overlay: Overlay,
        lead: Option<Box<Lead>>,
        patience: Option<Duration>,
    },
    AwaitChart(ChartChange),
    /// Removes the records of a maintenance run, the first host's last.
    CloseMaintenance {
        hosts: Vec<HostId>,
        limit: usize,
        /// The line that the first host's record gets meanwhile.
        completion: String,
    },
}

impl ClusterStep {
    pub fn name(&self) -> StepName {
        match self {
            Self::TaintPending(_) | Self::ReclaimPods(_) => StepName::Drain,
            Self::ReleaseLeases { .. } | Self::FinishRestore(_) => StepName::Restore,
            Self::ResumeWrites(_) => StepName::Defragment,
            Self::RewriteSecrets(_)
            | Self::AwaitRootCa { .. }
            | Self::RenewTokens { .. }
            | Self::SetClientCas { .. } => StepName::Keys,
            Self::SaveKept(_) => StepName::SaveKept,
            Self::DeleteKeptFile(_) => StepName::CloseRun,
            Self::RestoreKept { .. }
            | Self::FinishKept(_)
            | Self::Track { .. }
            | Self::Apply { .. }
            | Self::Prune(_)
            | Self::SaveInventory => StepName::Manifests,
            Self::AwaitReady { .. } | Self::AwaitStatus { .. } => StepName::AwaitNodes,
            Self::AwaitProfiles { .. } => StepName::AwaitProfiles,
            Self::PullImages(_) => StepName::PullImages,
            Self::StoreCorefile(_) | Self::HoldNetwork | Self::ReleaseNetwork(_) => {
                StepName::Network
            }
            Self::AwaitManifests(_) | Self::AwaitDaemonSets(_) => StepName::AwaitDaemonSets,
            Self::StoreConfig(_) | Self::StoreSettings { .. } => StepName::StoreConfig,
            Self::AwaitChart(_) => StepName::AwaitCharts,
            Self::CloseMaintenance { .. } => StepName::CloseRun,
        }
    }

    /// Whether the cluster may no longer be as it was once this has begun.
    pub fn changes_cluster(&self) -> bool {
        match self {
            Self::RestoreKept { .. }
            | Self::FinishKept(_)
            | Self::Track { .. }
            | Self::Apply { .. }
            | Self::Prune(_)
            | Self::SaveInventory
            | Self::ReleaseLeases { .. }
            | Self::FinishRestore(_)
            | Self::ResumeWrites(_)
            | Self::RewriteSecrets(_)
            | Self::RenewTokens { .. }
            | Self::SetClientCas { .. }
            | Self::StoreCorefile(_)
            | Self::HoldNetwork
            | Self::ReleaseNetwork(_)
            | Self::StoreSettings { .. } => true,
            // One write and no more, so its failure is a refusal or a conflict.
            Self::StoreConfig(_) => false,
            // These wait, or touch only muster's own marks and records.
            Self::TaintPending(_)
            | Self::ReclaimPods(_)
            | Self::SaveKept(_)
            | Self::DeleteKeptFile(_)
            | Self::CloseMaintenance { .. }
            | Self::PullImages(_)
            | Self::AwaitRootCa { .. }
            | Self::AwaitProfiles { .. }
            | Self::AwaitManifests(_)
            | Self::AwaitDaemonSets(_)
            | Self::AwaitReady { .. }
            | Self::AwaitStatus { .. }
            | Self::AwaitChart(_) => false,
        }
    }

    pub fn hosts(&self) -> usize {
        match self {
            Self::TaintPending(nodes) | Self::ReclaimPods(nodes) => nodes.len(),
            Self::AwaitReady { nodes, .. } => nodes.len(),
            Self::AwaitStatus { hosts, .. } => hosts.len(),
            Self::PullImages(pull) => pull.nodes.len(),
            _ => 0,
        }
    }
}
