//! Everything that muster does on a host. Each operation has a script in `templates/scripts`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::config::{Environment, HookPoint};
use crate::digest::Digest;
use crate::facts::{Destination, InstallPaths};
use crate::k0s::Role;
use crate::k8s::resources::NodeName;
use crate::plan::{
    Accounts, Bundle, Commit, Fence, Rehearsal, RunCommand, StagedFile, StampNote, Wipe,
};
use crate::render::Access;

/// How a file's content gets to the host.
#[derive(Clone, Debug)]
pub enum Payload {
    Text(Arc<str>),
    /// The content of a local file of at most [`Transfer::SMALL`] bytes.
    Bytes(Arc<[u8]>),
    Local {
        path: PathBuf,
        sent: Arc<AtomicU64>,
    },
    Url {
        url: String,
        environment: Environment,
    },
    /// It is there already.
    Staged,
}

/// A file on its way to its staged place.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub place: StagedFile,
    pub access: Access,
    pub payload: Payload,
    pub expected: Option<Digest>,
    /// Kept with the file's digest: where it came from, or `k0s` to keep its version.
    pub tag: String,
}

impl Transfer {
    pub const SMALL: u64 = 32 << 10;

    /// Whether it travels inside the script, with others.
    pub fn is_small(&self) -> bool {
        match &self.payload {
            Payload::Text(text) => text.len() as u64 <= Self::SMALL && !text.contains('\0'),
            Payload::Bytes(_) | Payload::Staged => true,
            Payload::Local { .. } | Payload::Url { .. } => false,
        }
    }

    /// About how much a small one adds to the script.
    pub fn script_bytes(&self) -> usize {
        const NAMES_AND_DIGEST: usize = 512;
        NAMES_AND_DIGEST
            + match &self.payload {
                Payload::Text(text) => text.len(),
                // Three octal digits and a backslash stand for a byte that is no character.
                Payload::Bytes(bytes) => {
                    bytes.len() + 3 * bytes.iter().filter(|byte| !byte.is_ascii_graphic()).count()
                }
                Payload::Local { .. } | Payload::Url { .. } | Payload::Staged => 0,
            }
    }

    /// Whether it follows the script, on its standard input.
    pub fn is_streamed(&self) -> bool {
        !self.is_small() && !matches!(self.payload, Payload::Url { .. })
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionEnd {
    Confirm,
    RollBack,
}

/// Which lines of k0s's journal.
#[derive(Clone, Debug, Default)]
pub struct LogQuery {
    /// As journalctl takes it.
    pub since: Option<String>,
    /// None for all.
    pub components: Vec<String>,
    /// The newest so many.
    pub lines: u32,
}

/// What a controller needs to hand a pod back by itself.
#[derive(Clone, Debug)]
pub struct DetachedPod {
    pub node: NodeName,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// A strategic merge patch.
    pub hand_back: serde_json::Value,
}

/// One operation. `answer` reads what it prints.
#[derive(Clone, Debug)]
pub enum Op {
    /// All the facts, with those of the named files. Changes nothing.
    Observe {
        paths: InstallPaths,
        files: Vec<String>,
        /// Whether to answer `RebootPending` too, which saves a second command.
        asks_reboot: bool,
    },
    /// What decides whether k0s can start, and whether these can be reached. Changes nothing.
    Preflight(Vec<Destination>),
    /// The state of the service and its components, and on request their recent exits. Changes nothing.
    Health {
        paths: InstallPaths,
        exits: bool,
    },
    /// The service's journal since its restart. Changes nothing.
    Journal {
        paths: InstallPaths,
    },
    /// The host's time, and lines of k0s's journal. Changes nothing.
    Logs(LogQuery),
    /// The newest so many runs of the history. Changes nothing.
    History(usize),
    /// Adds lines to a file of the history; only if it `opens` is the file made.
    Record {
        name: String,
        lines: String,
        opens: bool,
    },
    /// Whether the host needs a reboot, if it can tell. Changes nothing.
    RebootPending,
    /// Runs a command as root. It prints how that ended, and so does not fail with it.
    Exec {
        command: String,
        environment: Environment,
    },
    /// Runs the command of a maintenance run as root, at most once in an attempt.
    Run {
        command: RunCommand,
        attempt: String,
    },
    /// Adds to the host's record of a maintenance run that no host is due any more.
    MaintenanceComplete(String),
    ForgetMaintenance,
    /// The text of files. Changes nothing.
    Read(Vec<String>),
    /// Those of these paths that exist. A path that ends in a slash stands for the directories in
    /// it. Changes nothing.
    Survivors(Vec<String>),
    /// The text at a URL, fetched on the host; empty if the server has none.
    Fetch {
        url: String,
        environment: Environment,
    },
    /// Makes those of k0s's accounts that the host lacks.
    AddUsers(Accounts),
    /// Stages small files together, or one large one.
    Stage(Vec<Transfer>),
    /// Asks a k0s binary for its version, its help and its opinion of a k0s.yaml.
    Validate {
        binary: String,
        role: Role,
        config: Option<String>,
        feature_gates: Option<String>,
    },
    /// Has a k0s binary check the host.
    Sysinfo {
        binary: String,
        role: Role,
        data_dir: String,
    },
    /// Makes staged files live, for good.
    Write {
        commit: Commit,
        note: Option<StampNote>,
    },
    /// Makes staged files live in a new transaction. Unless that is confirmed within `timer`, the
    /// host rolls it back. Asking again only restarts the timer.
    Commit {
        commit: Commit,
        transaction: String,
        timer: Option<Duration>,
    },
    /// Ends a program of k0s's, and waits until it has gone. k0s starts it again after 5 s.
    StopComponent(&'static str),
    /// Restarts the service, at most once in a transaction.
    Restart {
        paths: InstallPaths,
        transaction: String,
    },
    /// Reboots the host, at most once in a transaction.
    Reboot {
        paths: InstallPaths,
        transaction: String,
    },
    /// Takes the transaction's timer away, and leaves it open.
    Disarm {
        transaction: String,
    },
    EndTransaction {
        transaction: String,
        verdict: TransactionEnd,
    },
    CreateToken {
        paths: InstallPaths,
        role: Role,
        expiry: Duration,
    },
    /// Removes staged files, and invalidates the tokens that were made here.
    Tidy {
        paths: InstallPaths,
    },
    /// Runs as the user who logged in, not as root.
    Hook {
        command: String,
        environment: Environment,
    },
    /// Runs one of the operator's checks as the cluster's administrator, for up to `limit`.
    Check {
        paths: InstallPaths,
        command: String,
        node: String,
        limit: Duration,
    },
    /// Records that a hook is owed.
    OweHook(HookPoint),
    /// Takes away the record that a hook is owed.
    HookPassed(HookPoint),
    /// Takes away the record that a controller has yet to lead.
    HasLed,
    /// Has a controller hand the pod back once no run holds its lock.
    NoteDetached {
        paths: InstallPaths,
        pod: DetachedPod,
    },
    /// Drops a controller's notes of one node's detached pods, and its timer if none is left.
    ForgetDetached(NodeName),
    /// Streams an archive into a local file.
    Backup {
        paths: InstallPaths,
        into: PathBuf,
        /// Whether the host's copy waits for `KeepBackup`.
        stays: bool,
    },
    /// Puts the backup that stayed on the host in the place of its last one, and prints where.
    KeepBackup {
        /// Gives it a second name, which the next backup does not take.
        hop: Option<String>,
    },
    /// Streams a file into a local one. Changes nothing.
    Send {
        path: String,
        into: PathBuf,
    },
    ImportImages(Bundle),
    /// Prints why, if no backup can be made of the data.
    Fence(Fence),
    /// Gives a fenced controller the data of a staged archive, and takes the fence away.
    Restore {
        paths: InstallPaths,
        archive: String,
        id: String,
        database: Option<String>,
    },
    /// Starts an isolated control plane from a staged archive, and prints what it serves.
    Verify {
        paths: InstallPaths,
        archive: String,
        address: &'static str,
        disabled_components: String,
    },
    /// Starts each version on an isolated copy of the live data, and prints what it runs and serves.
    Rehearse(Rehearsal),
    /// The images that a k0s binary would have the nodes run with this k0s.yaml. Changes nothing.
    ListImages {
        binary: String,
        config: String,
    },
    /// Takes away the record that the cluster has yet to be told of a restore.
    RestoreFinished,
    Kubectl {
        paths: InstallPaths,
        arguments: Vec<String>,
    },
    Reset(Wipe),
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Observe { .. } => "reading the host's state",
            Self::Preflight(_) => "checking the host",
            Self::Sysinfo { .. } => "k0s sysinfo",
            Self::Health { .. } => "reading the service's state",
            Self::Journal { .. } | Self::Logs(_) => "reading the journal",
            Self::History(_) => "reading the history",
            Self::Record { .. } => "writing the history",
            Self::RebootPending => "asking whether it needs a reboot",
            Self::MaintenanceComplete(_) => "recording that the run is complete",
            Self::ForgetMaintenance => "removing the run's record",
            Self::Read(_) => "reading files",
            Self::Survivors(_) => "looking for files",
            Self::Fetch { .. } => "downloading",
            Self::Stage(_) => "staging files",
            Self::Validate { .. } => "running k0s's checks",
            Self::Write { .. } => "writing files",
            Self::Commit { .. } => "committing files",
            Self::Restart { .. } => "restarting",
            Self::Reboot { .. } => "rebooting",
            Self::StopComponent(_) => "giving up the lead",
            Self::EndTransaction {
                verdict: TransactionEnd::Confirm,
                ..
            } => "confirming the change",
            Self::EndTransaction {
                verdict: TransactionEnd::RollBack,
                ..
            } => "rolling back the change",
            Self::CreateToken { .. } => "creating a join token",
            Self::Tidy { .. } => "cleaning up",
            Self::Disarm { .. } => "stopping the rollback timer",
            Self::Hook { .. } | Self::Check { .. } | Self::Exec { .. } | Self::Run { .. } => {
                "the command"
            }
            Self::OweHook(_) => "recording that the hook is pending",
            Self::HookPassed(_) => "recording that the hook passed",
            Self::NoteDetached { .. } => "starting the timer that hands pods back",
            Self::ForgetDetached(_) => "stopping the timer that hands pods back",
            Self::HasLed => "recording that it has led",
            Self::Backup { .. } => "k0s backup",
            Self::KeepBackup { .. } => "keeping the backup",
            Self::Send { .. } => "reading a backup",
            Self::ImportImages(_) => "importing images",
            Self::AddUsers(_) => "adding k0s's users",
            Self::Fence(_) => "fencing",
            Self::Verify { .. } | Self::Rehearse(_) => "the copy of the control plane",
            Self::ListImages { .. } => "k0s airgap list-images",
            Self::Restore { .. } => "k0s restore",
            Self::RestoreFinished => "recording that the restore is finished",
            Self::Kubectl { .. } => "k0s kubectl",
            Self::Reset(_) => "resetting",
        }
    }

    pub fn is_repeatable(&self) -> bool {
        !matches!(
            self,
            Self::Hook { .. } | Self::Exec { .. } | Self::Restore { .. } | Self::Verify { .. }
        )
    }

    /// Whether it may take long, and its processes may be ended at any point. The others run to
    /// their end once they have begun.
    pub fn is_cancellable(&self) -> bool {
        matches!(
            self,
            Self::Fetch { .. }
                | Self::Stage(_)
                | Self::Validate { .. }
                | Self::Sysinfo { .. }
                | Self::Hook { .. }
                | Self::Exec { .. }
                | Self::Backup { .. }
                | Self::ImportImages(_)
                | Self::Verify { .. }
                | Self::Rehearse(_)
                | Self::Send { .. }
        )
    }

    /// How long the operation may take. A dead link is noticed much sooner, by keep-alives.
    pub fn deadline(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Health { .. }
            | Self::Journal { .. }
            | Self::Read(_)
            | Self::Survivors(_)
            | Self::Record { .. }
            | Self::MaintenanceComplete(_)
            | Self::ForgetMaintenance
            | Self::OweHook(_)
            | Self::HasLed
            | Self::RestoreFinished
            | Self::HookPassed(_) => 20,
            Self::Check { limit, .. } => limit.as_secs() + 20,
            Self::Observe { .. }
            | Self::Logs(_)
            | Self::History(_)
            | Self::RebootPending
            | Self::Fetch { .. }
            | Self::Preflight(_)
            | Self::StopComponent(_)
            | Self::Sysinfo { .. }
            | Self::Validate { .. }
            | Self::ListImages { .. }
            | Self::AddUsers(_)
            | Self::Kubectl { .. }
            | Self::NoteDetached { .. }
            | Self::ForgetDetached(_)
            | Self::Tidy { .. } => 180,
            // systemd gives a service 90 s to stop, and k0s waits two minutes for its API.
            Self::Write { .. }
            | Self::Commit { .. }
            | Self::Restart { .. }
            | Self::Reboot { .. }
            | Self::Disarm { .. }
            | Self::KeepBackup { .. }
            | Self::EndTransaction { .. }
            | Self::CreateToken { .. } => 300,
            Self::Hook { .. }
            | Self::ImportImages(_)
            | Self::Backup { .. }
            | Self::Fence(_)
            | Self::Verify { .. }
            | Self::Restore { .. }
            | Self::Send { .. }
            | Self::Reset(_) => 3600,
            Self::Stage(_) | Self::Exec { .. } | Self::Run { .. } | Self::Rehearse(_) => 4 * 3600,
        })
    }
}
