//! What follows when a step fails: what is done to the host, and what its Node keeps.

use crate::plan::{HealthCheck, Rollback, Step};

/// The state of a host whose task failed, as the steps that ran left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostState {
    Unchanged,
    /// On its previous files, and healthy.
    RolledBack,
    /// On its previous files, and down as it was before.
    StillDown,
    /// The previous files could not be restored, or did not bring it back, for this reason.
    RollbackFailed(String),
    /// Out of reach, with its rollback timer armed.
    LeftToTimer,
    /// On the new minor version, which may already have changed the data.
    NotRolledBack,
    /// With its files in place, and not part of the cluster.
    NotJoined,
    /// With the new files, in a transaction that is now for another run to end.
    Unconfirmed {
        restarted: bool,
    },
    /// Healthy on its new files. The run was stopped in a hook or a wait that follows.
    Confirmed,
    /// A maintenance run's command has been there, and it still runs pods.
    NotRestarted,
    /// A maintenance run's command has been there, and it gets no pods, for this reason.
    LeftDrained(String),
    /// Its new network pods do not work, so it is cordoned.
    LostNetwork,
    /// Changed in part, in a state that the same command carries on from.
    Partway,
}

impl HostState {
    /// Whether pods should be kept off the host.
    pub fn is_unfit(&self) -> bool {
        matches!(
            self,
            Self::RollbackFailed(_)
                | Self::LeftToTimer
                | Self::NotRolledBack
                | Self::LeftDrained(_)
                | Self::LostNetwork
        )
    }
}

/// Whose doing a failure is, which decides what the operator should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Stopped,
    /// The host could not have finished by `--until`.
    OutOfTime,
    LockLost,
    ApiUnavailable,
    /// The step's own.
    Step,
}

/// Why a step has not got to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakdown {
    /// Another run has had the lock, so the host may be that run's now.
    LockLost,
    Stopped,
    /// A script has ended, and has failed.
    ExitStatus,
    Other,
}

/// How far a host's change has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// No transaction has been opened.
    Start,
    /// A maintenance run's command has begun, and no transaction has been opened.
    Command,
    Transaction {
        /// Whether a restart has been asked for.
        restarted: bool,
        /// Whether the host may be back in service.
        disarmed: bool,
    },
    Confirmed,
}

/// What is done about a host whose step has failed.
#[derive(Debug)]
pub enum Remedy<'a> {
    /// Nothing. It is as the steps before have left it.
    None,
    /// Nothing, which leaves it in this state.
    Leave(HostState),
    /// It gets pods again only if it still runs them, as a command cannot be rolled back.
    CheckPods,
    /// The previous files go back. The check then has to hold, unless the host was down before.
    RestoreFiles(Option<&'a HealthCheck>),
    /// The new files are confirmed, which leaves it in this state.
    KeepFiles(HostState),
}

fn end_transaction(rollback: &Rollback, restarted: bool) -> Remedy<'_> {
    match rollback {
        Rollback::OnlyBeforeRestart { .. } if restarted => {
            Remedy::KeepFiles(HostState::NotRolledBack)
        }
        Rollback::RestoreFiles { health } | Rollback::OnlyBeforeRestart { health } => {
            Remedy::RestoreFiles(health.as_deref())
        }
        Rollback::KeepInstalled => Remedy::KeepFiles(HostState::NotJoined),
        Rollback::Nothing => Remedy::KeepFiles(HostState::Partway),
    }
}

pub fn remedy<'a>(
    rollback: &'a Rollback,
    reached: Reached,
    step: &Step,
    breakdown: Breakdown,
) -> Remedy<'a> {
    let has_lost_network = matches!(step, Step::RenewNetwork(_) | Step::ReplacePods(_))
        && matches!(breakdown, Breakdown::ExitStatus | Breakdown::Other);
    match (reached, breakdown) {
        // The network's pods come from the controllers, so the host's old files would not help.
        (Reached::Transaction { .. }, _) if has_lost_network => {
            Remedy::KeepFiles(HostState::LostNetwork)
        }
        _ if has_lost_network => Remedy::Leave(HostState::LostNetwork),
        (
            Reached::Transaction {
                restarted,
                disarmed,
            },
            _,
        ) => {
            // Nothing has spoken against such a change, so it is left for the next run to judge.
            let is_unjudged = matches!(step, Step::Recover { .. })
                || (breakdown == Breakdown::Stopped && disarmed);
            if breakdown == Breakdown::LockLost || is_unjudged {
                Remedy::Leave(HostState::Unconfirmed { restarted })
            } else {
                end_transaction(rollback, restarted)
            }
        }
        (Reached::Confirmed, Breakdown::Stopped) => Remedy::Leave(HostState::Confirmed),
        (Reached::Start | Reached::Confirmed, _) | (_, Breakdown::LockLost) => Remedy::None,
        (Reached::Command, Breakdown::Stopped | Breakdown::Other)
            if matches!(step, Step::RunCommand(_)) =>
        {
            Remedy::Leave(HostState::LeftDrained(
                "the command may still be running".to_owned(),
            ))
        }
        (Reached::Command, _) => Remedy::CheckPods,
    }
}

/// Whether a host that was taken out of service is put back in, once the remedy has left it in `state`.
pub fn returns_to_service(state: &HostState, breakdown: Breakdown) -> bool {
    let may_serve = matches!(
        state,
        HostState::Unchanged
            | HostState::RolledBack
            | HostState::StillDown
            | HostState::NotRestarted
    );
    may_serve && breakdown != Breakdown::LockLost
}

/// What becomes of a Node's baseline after a round has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineFate {
    /// The next run needs it, to judge a change that is still open.
    Kept,
    /// The next run needs it for the workloads that this run has not seen back.
    KeptUnlessBack,
    Removed,
}

/// What the clean-up takes off a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// Whether muster's cordon and taints are lifted.
    pub lifts_marks: bool,
    pub baseline: BaselineFate,
}

/// `failure` is that of the Node's own host, if it has failed. A Node that `is_unproven` has not
/// passed the pod check since a command, and keeps everything.
pub fn release(failure: Option<(&HostState, FailureKind)>, is_unproven: bool) -> Release {
    let baseline = match failure {
        _ if is_unproven => BaselineFate::Kept,
        Some((HostState::Unconfirmed { .. } | HostState::LeftToTimer, _)) => BaselineFate::Kept,
        Some((_, FailureKind::Step)) => BaselineFate::Removed,
        _ => BaselineFate::KeptUnlessBack,
    };
    let is_unfit = failure.is_some_and(|(state, _)| state.is_unfit());
    Release {
        lifts_marks: !is_unproven && !is_unfit,
        baseline,
    }
}
