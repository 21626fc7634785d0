//! Every kind of step on a host. A step holds all that it needs to run, secrets included, and so has no `Debug`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Bundle, Commit, HealthCheck, Lead, Rehearsal, StagedFile, Staging, StampNote, StepName, Wipe,
};
use crate::config::{Environment, HookPoint, HostId, Recipient, Taint};
use crate::digest::Digest;
use crate::facts::{InstallPaths, OpenTransaction};
use crate::k0s::config::Database;
use crate::k0s::{Flags, Role, Version};
use crate::k8s::hold::Holder;
use crate::k8s::marks::Registration;
use crate::k8s::resources::NodeName;
use crate::plan::policy::drain::{DrainPlan, LimitsByWorkload};
use crate::plan::policy::quorum::Gate;
use crate::plan::policy::requirement::Requirement;
use crate::render::File;

/// Files to put beside their destinations.
#[derive(Clone)]
pub struct Stage {
    pub files: Vec<Staging>,
    /// The version that a k0s download has to be.
    pub version: Option<Version>,
    /// For downloads on the host.
    pub environment: Environment,
    /// Those that are to own a file, and that a new controller lacks.
    pub owners: Option<Accounts>,
}

/// Accounts that k0s runs its components as.
#[derive(Clone, Debug)]
pub struct Accounts {
    pub users: Vec<String>,
    pub home: String,
}

impl Stage {
    /// The downloads and local files, which are worth sending only once.
    pub fn bulky(&self) -> impl Iterator<Item = &Staging> {
        self.files.iter().filter(|staging| staging.file.is_bulky())
    }

    /// For a file that is not downloaded.
    pub fn of_one(file: File, place: StagedFile) -> Self {
        Self {
            files: vec![Staging {
                file,
                place,
                is_staged: false,
            }],
            version: None,
            environment: Environment::new(),
            owners: None,
        }
    }
}

/// Asks the k0s that is going to run whether it accepts what it will be given.
#[derive(Clone)]
pub struct Validation {
    pub binary: String,
    pub role: Role,
    pub config: Option<String>,
    pub feature_gates: Option<String>,
    pub flags: Flags,
    pub version: Option<Version>,
    /// Hosts with the same key would get the same answer, so only one is asked.
    pub shared_as: Option<String>,
}

/// Has the k0s that is going to run make the checks of its host that it makes at every start.
#[derive(Clone)]
pub struct Sysinfo {
    pub binary: String,
    pub role: Role,
    pub data_dir: String,
    /// How the names of the probes begin whose verdict does not count.
    pub excused: Vec<&'static str>,
    /// Whether a rejection fails the step, or else is a warning.
    pub is_binding: bool,
}

/// A hook's commands.
#[derive(Clone)]
pub struct Hook {
    pub point: HookPoint,
    pub commands: Vec<String>,
    pub environment: Environment,
    /// Whether the host has it on record as owed, until it passes.
    pub is_owed: bool,
}

/// The command of a maintenance run.
#[derive(Clone, Debug)]
pub struct RunCommand {
    pub command: String,
    pub environment: Environment,
    /// The Node that has to pass the pod check afterwards, if one has.
    pub node: Option<NodeName>,
    /// What tells this maintenance run from another.
    pub run: String,
    /// It is not run again where it has passed for `run` since this time, on the host's clock.
    pub passed_since: i64,
}

/// A join token, to be staged as a host's token file.
#[derive(Clone)]
pub struct JoinToken {
    pub role: Role,
    pub place: StagedFile,
    /// The first of these controllers that is ready makes it.
    pub issuers: Vec<(HostId, InstallPaths)>,
    /// How long one token is handed to further hosts.
    pub shared_for: Duration,
    pub expiry: Duration,
}

/// What proves that a node runs pods. The rest is in its baseline.
#[derive(Clone)]
pub struct PodCheck {
    pub node: NodeName,
    /// Whether the pods that were on it have to be Ready again. After a rollback they may be gone.
    pub needs_old_pods: bool,
    /// Whether their containers are compared with those before the restart.
    pub compares_containers: bool,
    /// Whether the kubelet that starts may call pods with probes not Ready for a moment.
    pub resets_readiness: bool,
    pub timeout: Duration,
}

/// Gives a node new pods of the network's DaemonSets, and proves its traffic.
#[derive(Clone)]
pub struct NetworkRenewal {
    pub node: NodeName,
    /// The hosts of other nodes, which try a connection to it.
    pub peers: Vec<HostId>,
    pub timeout: Duration,
}

/// The operator's own checks, for one host.
#[derive(Clone)]
pub struct Checks {
    pub commands: Vec<String>,
    /// The value of `MUSTER_NODE`: the name of the Node, or else of the host.
    pub node: String,
    /// The first of these that is ready runs them.
    pub controllers: Vec<(HostId, InstallPaths)>,
    pub timeout: Duration,
    /// Whether one that fails is tried again until the timeout. One that cannot be run always is.
    pub are_retried: bool,
}

/// Waits for the workloads in a node's baseline, and then takes that off the Node.
#[derive(Clone)]
pub struct WorkloadWait {
    pub node: NodeName,
    pub timeout: Duration,
    pub shortfall: Shortfall,
    /// To tell which of them were on several nodes.
    pub limits: Arc<LimitsByWorkload>,
}

/// What a workload that does not come back means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    Fails,
    /// It fails the step unless its pod finds no node, as this node is going for good.
    FailsIfScheduled,
    Warns,
}

/// Lifts muster's marks from a Node, and gives it the labels and taints of its flags.
#[derive(Clone)]
pub struct NodeUpdate {
    pub name: NodeName,
    pub desired: Registration,
    /// What the flags gave before this run.
    pub previous: Registration,
    pub version: Option<Version>,
}

/// Takes a leaving controller's backups, which hold the cluster's keys, to one that stays.
#[derive(Clone)]
pub struct MoveBackups {
    pub to: HostId,
    pub paths: InstallPaths,
    /// Each one's path here and there.
    pub archives: Vec<(String, String)>,
}

/// A Node whose address or name changes.
#[derive(Clone)]
pub struct NodeMove {
    pub node: NodeName,
    /// In a rename, the host's other Node.
    pub twin: Option<NodeName>,
}

/// Gives an etcd member another peer URL.
#[derive(Clone)]
pub struct MemberMove {
    pub member: String,
    pub url: String,
}

/// How the copy of an archive that a host gets differs from the archive.
#[derive(Clone, Default)]
pub struct Adaptation {
    /// In place of its k0s.yaml, from which k0s takes where the data goes.
    pub config: Option<String>,
    /// Files and directories, by their names in the archive.
    pub left_out: Vec<String>,
    /// What etcd's revision is raised to.
    pub revision: Option<u64>,
}

/// The local file that a backup goes into.
#[derive(Clone)]
pub struct Download {
    pub path: PathBuf,
    /// Those that it is encrypted to; with none it is not.
    pub recipients: Vec<Recipient>,
}

/// Stops a controller, keeps it from starting, and turns its data into a backup.
#[derive(Clone, Debug)]
pub struct Fence {
    pub paths: InstallPaths,
    /// SQLite's file, where that has the data.
    pub database: Option<String>,
    /// Whether its data has gone its own way since a restore, and its scheduled backups with it.
    pub is_stale: bool,
}

/// Gives a fenced controller the data of an archive.
#[derive(Clone)]
pub struct Restoration {
    pub paths: InstallPaths,
    pub archive: PathBuf,
    /// What the host notes of the archive until the restore has ended.
    pub id: String,
    pub changes: Adaptation,
    /// SQLite's file, where that gets the data.
    pub database: Option<String>,
}

/// Starts a copy of the control plane from an archive, and reads all that it serves.
#[derive(Clone)]
pub struct Verification {
    pub paths: InstallPaths,
    pub archive: PathBuf,
    pub changes: Adaptation,
    /// The copy's own, on a network that has no other.
    pub address: &'static str,
    pub disabled_components: String,
}

/// How an earlier run's open transaction ends.
#[derive(Clone)]
pub enum Recovery {
    /// k0s was not restarted.
    RollBack,
    /// `proof` follows the health check, and has to pass too.
    KeepIfHealthy {
        health: Box<HealthCheck>,
        proof: Vec<Step>,
    },
    /// An install or a minor upgrade, which cannot be rolled back once started.
    Keep(Box<HealthCheck>),
}

/// One thing that is done to, or for, one host.
#[derive(Clone)]
pub enum Step {
    Stage(Stage),
    /// Runs a staged binary, to learn the version of the local file with this digest.
    ReadVersion {
        binary: String,
        digest: Digest,
    },
    Validate(Box<Validation>),
    Sysinfo(Sysinfo),
    /// Asks again what a hook may have changed.
    Recheck(Vec<Requirement>),
    ImportImages(Bundle),
    /// Records what the running process has, where its stamp cannot say.
    NoteStamp {
        paths: InstallPaths,
        note: StampNote,
    },
    /// Waits until the live cluster can spare this controller.
    Gate(Gate),
    Checks(Checks),
    /// Repeats `steps` for this long.
    Soak {
        duration: Duration,
        steps: Vec<Step>,
    },
    /// Records on the host that a hook is owed.
    OweHook(HookPoint),
    Hook(Hook),
    Cordon {
        node: NodeName,
    },
    Drain(DrainPlan),
    /// Waits for the volumes of evicted pods to leave the node, and warns if they do not.
    AwaitDetach {
        node: NodeName,
        timeout: Duration,
    },

    Taint {
        node: NodeName,
        taint: Taint,
        /// Whether it is left out if the drain has left pods, which it would evict.
        unless_pods_stay: bool,
    },
    /// Notes on the Node whether it starts pods.
    TryPod {
        node: NodeName,
    },
    /// Asks for the new pod of the pod check, so that it starts while the kubelet is watched.
    OrderPod {
        node: NodeName,
    },
    /// Notes on the Node what it runs.
    TakeBaseline {
        node: NodeName,
        reboots: bool,
    },
    RunCommand(RunCommand),
    /// If the host asks for a reboot, these steps take the place of the rest of its task.
    IfRebootPending(Vec<Step>),
    /// Notes in the Node's baseline that its containers will not survive.
    ExpectReboot {
        node: NodeName,
    },
    StageToken(JoinToken),
    /// Makes staged files live, for good and with no restart.
    Write {
        commit: Commit,
        note: Option<StampNote>,
    },
    /// Makes staged files live in a transaction, which the host rolls back after `timer` unless it
    /// has been confirmed.
    Commit {
        commit: Commit,
        timer: Option<Duration>,
    },
    Fence(Fence),
    Restore(Box<Restoration>),
    /// Deletes this ConfigMap of a worker profile, which k0s writes again when it starts.
    WithdrawProfile(String),
    Restart(InstallPaths),
    Reboot(InstallPaths),
    /// Waits for the check's components to start, without watching them stay up. A phase that
    /// overlaps this one need not wait for the rest of the task.
    HandOver(Box<HealthCheck>),
    AwaitHealth(Box<HealthCheck>),
    /// Waits for a host that this run has not restarted to be healthy.
    AwaitRecovery(Box<HealthCheck>),
    Lead(Lead),
    AwaitPods(PodCheck),
    RenewNetwork(NetworkRenewal),
    /// Replaces the pods that a drain leaves, the network's among them, so that they read a new CA.
    ReplacePods(NetworkRenewal),
    /// Deletes the pods of a node whose kubelet is away, and ends them when it is back.
    DeletePods(NodeName),
    /// Waits until the kubelet has this file, without which it serves no logs.
    AwaitServingCertificate {
        path: String,
        timeout: Duration,
    },
    /// Takes the timer away, which must not restart a host that is back in service.
    Disarm,
    /// Ends the transaction, and drops the previous files.
    Confirm,
    UpdateNode(Box<NodeUpdate>),
    /// Only lifts muster's marks.
    Uncordon {
        node: NodeName,
    },
    AwaitWorkloads(WorkloadWait),
    /// Makes the cordon one that outlasts the run. `boot` is the host's, if it has answered.
    Hold {
        node: NodeName,
        holder: Holder,
        boot: Option<String>,
    },
    /// Gives a held Node back the baseline of its drain.
    RestoreBaseline {
        node: NodeName,
        boot: String,
    },
    /// Lifts a hold, with muster's other marks.
    LiftHold {
        node: NodeName,
    },
    LeaveEtcd {
        member: String,
    },
    /// Marks the Node, and creates its twin.
    BeginMove(NodeMove),
    /// Deletes the twin, or without one replaces the pods that have the old address.
    FinishMove(NodeMove),
    MoveMember(MemberMove),
    /// Gives a restored etcd member its host's URL, as soon as the check shows that it runs. k0s looks
    /// for it under that URL once, a few seconds later.
    ClaimMember(Box<HealthCheck>),
    Reset(Wipe),
    DeleteNode(NodeName),
    /// Deletes autopilot's record of a controller.
    DeleteControlNode(NodeName),
    MoveBackups(MoveBackups),
    /// Takes a backup and checks it. It goes into a local file, or without one stays on the host.
    Backup {
        paths: InstallPaths,
        into: Option<Download>,
        /// What the archive has to hold.
        database: Option<Database>,
        /// The minor version of the hop that follows, as in `v1.33`.
        hop: Option<String>,
    },
    Verify(Box<Verification>),
    Rehearse(Box<Rehearsal>),
    /// Has its etcd member drop old revisions, and give their space back.
    Defragment,
    Recover {
        transaction: OpenTransaction,
        recovery: Recovery,
    },
}

impl Step {
    pub fn name(&self) -> StepName {
        match self {
            Self::Stage(_)
            | Self::ReadVersion { .. }
            | Self::NoteStamp { .. }
            | Self::ImportImages(_)
            | Self::StageToken(_) => StepName::Stage,
            Self::Validate(_) | Self::Sysinfo(_) | Self::Recheck(_) => StepName::Validate,
            Self::Gate(_) => StepName::Gate,
            Self::Checks(_) => StepName::Checks,
            Self::Soak { .. } => StepName::Soak,
            Self::OweHook(_) | Self::Hook(_) => StepName::Hook,
            Self::TryPod { .. }
            | Self::OrderPod { .. }
            | Self::TakeBaseline { .. }
            | Self::ExpectReboot { .. }
            | Self::RestoreBaseline { .. }
            | Self::AwaitPods(_) => StepName::Pods,
            Self::RenewNetwork(_) | Self::ReplacePods(_) => StepName::Network,
            Self::AwaitServingCertificate { .. } => StepName::Keys,
            Self::RunCommand(_) => StepName::Run,
            Self::IfRebootPending(_) => StepName::Reboot,
            Self::Uncordon { .. } | Self::LiftHold { .. } => StepName::Uncordon,
            Self::AwaitWorkloads(_) => StepName::Workloads,
            Self::Cordon { .. }
            | Self::Hold { .. }
            | Self::Drain(_)
            | Self::DeletePods(_)
            | Self::AwaitDetach { .. }
            | Self::Taint { .. } => StepName::Drain,
            Self::Write { .. } => StepName::Write,
            Self::Commit { .. } => StepName::Commit,
            Self::Fence(_) => StepName::Fence,
            Self::Restore(_) => StepName::Restore,
            Self::WithdrawProfile(_) | Self::Restart(_) | Self::Reboot(_) => StepName::Restart,
            Self::HandOver(_) | Self::AwaitHealth(_) | Self::AwaitRecovery(_) => StepName::Health,
            Self::Lead(_) => StepName::Lead,
            Self::Disarm | Self::Confirm => StepName::Confirm,
            Self::UpdateNode(_) => StepName::UpdateNode,
            Self::LeaveEtcd { .. } => StepName::LeaveEtcd,
            Self::BeginMove(_)
            | Self::FinishMove(_)
            | Self::MoveMember(_)
            | Self::ClaimMember(_) => StepName::Move,
            Self::Reset(_) => StepName::Reset,
            Self::DeleteNode(_) | Self::DeleteControlNode(_) => StepName::DeleteNode,
            Self::Backup { .. } | Self::MoveBackups(_) => StepName::Backup,
            Self::Verify(_) => StepName::Verify,
            Self::Rehearse(_) => StepName::Rehearse,
            Self::Defragment => StepName::Defragment,
            Self::Recover { .. } => StepName::Recover,
        }
    }

    /// Whether the host is no longer as it was once this has begun. What the cleanup takes away
    /// does not count, and what becomes of a transaction is known only at its end.
    pub fn changes_host(&self) -> bool {
        match self {
            Self::Write { .. }
            | Self::RunCommand(_)
            | Self::RenewNetwork(_)
            | Self::ReplacePods(_)
            | Self::DeletePods(_)
            | Self::Hold { .. }
            | Self::LiftHold { .. }
            | Self::Confirm
            | Self::UpdateNode(_)
            | Self::LeaveEtcd { .. }
            | Self::Fence(_)
            | Self::Defragment
            | Self::Reset(_)
            | Self::DeleteNode(_)
            | Self::DeleteControlNode(_)
            | Self::Recover { .. } => true,
            Self::Hook(hook) => hook.point.follows_work(),
            Self::Stage(_)
            | Self::ReadVersion { .. }
            | Self::Validate(_)
            | Self::Sysinfo(_)
            | Self::ImportImages(_)
            | Self::NoteStamp { .. }
            | Self::Gate(_)
            | Self::Checks(_)
            | Self::Soak { .. }
            | Self::OweHook(_)
            | Self::Cordon { .. }
            | Self::Drain(_)
            | Self::AwaitDetach { .. }
            | Self::TryPod { .. }
            | Self::OrderPod { .. }
            | Self::TakeBaseline { .. }
            | Self::IfRebootPending(_)
            | Self::ExpectReboot { .. }
            | Self::RestoreBaseline { .. }
            | Self::AwaitPods(_)
            | Self::Disarm
            | Self::Uncordon { .. }
            | Self::AwaitWorkloads(_)
            | Self::Taint { .. }
            | Self::StageToken(_)
            | Self::Commit { .. }
            | Self::Restore(_)
            | Self::WithdrawProfile(_)
            | Self::Restart(_)
            | Self::Reboot(_)
            | Self::HandOver(_)
            | Self::Lead(_)
            | Self::AwaitRecovery(_)
            | Self::Recheck(_)
            | Self::BeginMove(_)
            | Self::FinishMove(_)
            | Self::MoveMember(_)
            | Self::ClaimMember(_)
            | Self::MoveBackups(_)
            | Self::AwaitHealth(_)
            | Self::AwaitServingCertificate { .. }
            | Self::Verify(_)
            | Self::Rehearse(_)
            | Self::Backup { .. } => false,
        }
    }

    /// Whether giving it up halfway leaves nothing that the cleanup cannot take away.
    pub fn can_be_abandoned(&self) -> bool {
        matches!(
            self,
            Self::Stage(_)
                | Self::ReadVersion { .. }
                | Self::Validate(_)
                | Self::Sysinfo(_)
                | Self::ImportImages(_)
                | Self::Gate(_)
                | Self::Drain(_)
                | Self::AwaitDetach { .. }
                | Self::TryPod { .. }
                | Self::TakeBaseline { .. }
                | Self::AwaitRecovery(_)
                | Self::Backup { .. }
                | Self::Verify(_)
                | Self::Rehearse(_)
        )
    }

    /// Whether it may take so long that a stop ends it even on a host that has been changed.
    pub fn is_open_ended(&self) -> bool {
        matches!(
            self,
            Self::Hook(_)
                | Self::Checks(_)
                | Self::Soak { .. }
                | Self::AwaitWorkloads(_)
                | Self::AwaitServingCertificate { .. }
        )
    }
}
