//! What a run says about itself as it goes, and how it ended. The core emits these and never prints.

mod failure;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use serde::Serialize;

pub use failure::{Failure, RunError};

pub use crate::plan::policy::failure::{FailureKind, HostState};

use crate::config::HostName;
use crate::facts::Measured;
use crate::plan::{Action, Code, PhaseName, Plan, StepName};

/// How a host's action ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    /// It was given up before anything on the host changed.
    Untouched,
    #[serde(rename = "undone")]
    RolledBack,
    Failed,
}

impl Outcome {
    /// That of a task which has failed, and has left its host in `state`.
    pub fn of(state: &HostState) -> Self {
        match state {
            HostState::Unchanged => Self::Untouched,
            HostState::Confirmed => Self::Done,
            HostState::RolledBack | HostState::StillDown => Self::RolledBack,
            _ => Self::Failed,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A host's action, once it has ended.
#[derive(Clone, Serialize)]
pub struct HostResult {
    pub host: HostName,
    pub action: Action,
    pub outcome: Outcome,
    pub seconds: f64,
    #[serde(skip)]
    pub measured: Measured,
}

/// How people are told of one phase, or of several alike in a row.
#[derive(Clone)]
pub struct Heading {
    pub title: String,
    pub hosts: usize,
}

/// One thing that has happened.
#[derive(Clone, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Phase {
        name: PhaseName,
        hosts: usize,
        /// Absent where it goes on from the phase before.
        #[serde(skip)]
        heading: Option<Heading>,
    },
    /// One more host has answered.
    #[serde(skip)]
    Observed,
    Plan {
        plan: Arc<Plan>,
    },
    /// A host's action begins.
    #[serde(skip)]
    Turn {
        host: HostName,
        /// Its place among the hosts that this round disturbs.
        number: usize,
        hosts: usize,
        /// How long the rest of the run should take.
        left: Duration,
    },
    /// What a host is doing, and what it is waiting for.
    Step {
        host: HostName,
        step: StepName,
        detail: String,
    },
    Transfer {
        host: HostName,
        path: String,
        bytes: u64,
        #[serde(skip)]
        sent: Arc<AtomicU64>,
    },
    /// A host has nothing more to do in this phase.
    #[serde(skip)]
    Idle {
        host: HostName,
    },
    Host(HostResult),
    Note {
        host: Option<HostName>,
        message: String,
    },
    Warning {
        host: Option<HostName>,
        code: Code,
        message: String,
    },
}

/// Where events go.
pub type Events = Arc<dyn Fn(Event) + Send + Sync>;
