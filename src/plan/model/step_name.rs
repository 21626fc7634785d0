//! What steps are called.

use std::fmt;

use serde::Serialize;

/// A step in events and errors. The JSON values are in the manual, and stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepName {
    Stage,
    Download,
    #[serde(rename = "check")]
    Validate,
    Gate,
    Hook,
    Cordon,
    Drain,
    Run,
    Write,
    #[serde(rename = "swap")]
    Commit,
    Move,
    Install,
    Fence,
    Restore,
    Restart,
    Reboot,
    Health,
    Lead,
    Pods,
    Network,
    Keys,
    Checks,
    Soak,
    Workloads,
    Confirm,
    #[serde(rename = "undo")]
    RollBack,
    Uncordon,
    #[serde(rename = "labels and taints")]
    UpdateNode,
    #[serde(rename = "leave etcd")]
    LeaveEtcd,
    Reset,
    #[serde(rename = "delete node")]
    DeleteNode,
    Backup,
    Verify,
    Rehearse,
    #[serde(rename = "pulling images")]
    PullImages,
    Defragment,
    #[serde(rename = "resume")]
    Recover,
    Ready,
    #[serde(rename = "waiting for new nodes")]
    AwaitNodes,
    #[serde(rename = "waiting for worker profiles")]
    AwaitProfiles,
    #[serde(rename = "waiting for DaemonSets")]
    AwaitDaemonSets,
    Manifests,
    #[serde(rename = "saving what is kept")]
    SaveKept,
    #[serde(rename = "storing the configuration")]
    StoreConfig,
    #[serde(rename = "waiting for charts")]
    AwaitCharts,
    #[serde(rename = "closing the run")]
    CloseRun,
    #[serde(rename = "planning the rest")]
    Replan,
    #[serde(rename = "applying after the reset")]
    ReplanAfterReset,
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Validate => f.pad("validate"),
            Self::Commit => f.pad("commit"),
            Self::RollBack => f.pad("roll back"),
            Self::Recover => f.pad("recover"),
            same => same.serialize(f),
        }
    }
}
