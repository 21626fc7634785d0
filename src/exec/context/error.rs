//! Why one step failed.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{HookPoint, HostName};
use crate::event::{Failure, FailureKind, HostState};
use crate::host::HostError;
use crate::k8s::objects::ObjectId;
use crate::k8s::resources::{NodeName, WorkloadId};

use crate::api::ApiError;
use crate::observe::local::LocalError;
use crate::plan::{Code, StepName};
use crate::retry::{self, GaveUp, Progress};
use crate::text::{duration, some_of};

/// What a step saw. The task adds the host, and the state that it is left in.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Local(#[from] LocalError),
    #[error(transparent)]
    GaveUp(#[from] GaveUp),
    #[error("{point}: {source}")]
    Hook { point: HookPoint, source: HostError },
    #[error("{id}: {source}")]
    Object { id: Box<ObjectId>, source: ApiError },
    #[error("{0} keeps exiting")]
    CrashLoop(String),
    #[error("it is not back {} after its restart, and its Node would soon turn NotReady", duration(*.0))]
    TooSlow(Duration),
    #[error("another host has lost containers to this change")]
    NotSafeInPlace,
    #[error("it would need about {}, and `--until` leaves {}", duration(*needed), duration(*left))]
    OutOfTime { needed: Duration, left: Duration },
    #[error("{0} exits each time that it leads")]
    CannotLead(&'static str),
    #[error(
        "{0} is led by {1}, which this run cannot stop. Stop k0s there, or do without the proof with --skip-preflight=leadership"
    )]
    LedByOutsider(&'static str, String),
    /// What shows that a node runs no pods.
    #[error("{0}")]
    RunsNoPods(String),
    #[error("check {number} failed: {source}")]
    Check { number: usize, source: HostError },
    #[error(
        "the new settings do not work, so the dynamic configuration has its old ones again: {0}"
    )]
    NotReconciled(String),
    #[error(
        "the new settings do not work: {why}. They could not be rolled back, and are still in the dynamic configuration: {source}"
    )]
    NotTakenBack { why: String, source: ApiError },
    #[error("the chart {name} failed. Helm: {message}")]
    Chart { name: String, message: String },
    #[error(
        "etcd is still at its quota, as its present data fills that. Delete objects, or raise `quota-backend-bytes` and apply"
    )]
    StillFull,
    #[error("not every Secret could be written again, so the old key stays: {0}")]
    NotRewritten(String),
    #[error("the copy cannot read a kind: {0}")]
    UnreadableKind(String),
    #[error("{0} cannot get {1}")]
    LacksImages(NodeName, String),
    #[error("no controller is ready to run the checks")]
    NoChecker,
    #[error(
        "{workload} would {}, which the plan did not show: {why}. To accept that, add `--allow {consent}`",
        if *consent == Code::PreemptPods { "hurt another workload" } else { "be interrupted" }
    )]
    UnplannedHarm {
        consent: Code,
        workload: Box<WorkloadId>,
        why: String,
    },
    /// What k0s, or the drain settings, do not allow.
    #[error("{}", .0.join("; "))]
    NotAllowed(Vec<String>),
    #[error(
        "`k0s sysinfo` says that k0s would not start here: {0}. Fix the host, or give it the flag \
         --ignore-pre-flight-checks (--skip-preflight=sysinfo)"
    )]
    Unfit(String),
    #[error("after the hooks, {0}")]
    Preflight(String),
    #[error("{} would be deleted, despite a mark that looks like muster's", some_of(.0, 6))]
    Mismarked(Vec<ObjectId>),
    #[error("{0}")]
    NotCached(String),
    #[error("`k0sBinaryPath` does not print a k0s version")]
    NotK0s,
    #[error("no k0s version is known; set `spec.k0s.version`")]
    NoVersion,
    #[error("no controller is ready to make a join token")]
    NoTokenIssuer,
    #[error("these could not be removed: {}", .0.join(", "))]
    NotRemoved(Vec<String>),
    #[error(
        "the cluster is rebuilt, but for these kept objects: {}. They stay in {}, and the next rebuild \
         tries them again; delete that file once you have dealt with them",
        problems.join("; "),
        file.display()
    )]
    NotRestored {
        problems: Vec<String>,
        file: PathBuf,
    },
    #[error("the host's timer rolled the change back before it was confirmed")]
    TimerFired,
    #[error("the cluster's lock was lost: {0}")]
    LockLost(String),
    #[error("its pods are not replaced, as the new ones of another node have failed")]
    AnotherNodeFailed,
    #[error("the run was stopped")]
    Stopped,
}

impl StepError {
    pub fn gave_up(after: Duration, last_seen: String) -> Self {
        let last = Some(last_seen);
        Self::GaveUp(GaveUp { after, last })
    }

    pub fn into_failure(
        self,
        host: Option<&HostName>,
        step: StepName,
        state: HostState,
    ) -> Failure {
        let kind = match &self {
            Self::Stopped | Self::AnotherNodeFailed => FailureKind::Stopped,
            Self::OutOfTime { .. } => FailureKind::OutOfTime,
            Self::LockLost(_) => FailureKind::LockLost,
            Self::Api(error) if error.is_transient() => FailureKind::ApiUnavailable,
            _ => FailureKind::Step,
        };
        Failure {
            host: host.cloned(),
            step,
            kind,
            message: self.to_string(),
            journal: Vec::new(),
            state,
        }
    }
}

/// For one look of a wait: an API server in trouble holds the wait up, and does not end it.
pub fn wait_out_server_errors(look: Result<Progress, StepError>) -> Result<Progress, StepError> {
    match look {
        Err(StepError::Api(error)) if error.is_server_error() => Ok(Progress::waiting(error)),
        other => other,
    }
}

/// Looks until `look` is done, through any trouble of the API servers. It reports nothing meanwhile.
pub async fn await_api(
    limit: Duration,
    mut look: impl AsyncFnMut() -> Result<Progress, StepError>,
) -> Result<(), StepError> {
    retry::until(limit, async || wait_out_server_errors(look().await), |_| {}).await
}
