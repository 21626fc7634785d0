//! What a run says about itself. The core emits these and never prints.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::Serialize;

use crate::config::HostName;
use crate::plan::{Action, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    /// Its turn was given up before anything on it changed.
    Untouched,
    Undone,
    Failed,
}

#[derive(Clone, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Phase {
        name: &'static str,
        hosts: usize,
    },
    /// One more host has answered.
    #[serde(skip)]
    Observed,
    Plan {
        plan: Arc<Plan>,
    },
    /// What a host is doing, and what it is waiting for.
    Step {
        host: HostName,
        step: &'static str,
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
    Host {
        host: HostName,
        action: Action,
        outcome: Outcome,
        seconds: f64,
    },
    Note {
        host: Option<HostName>,
        message: String,
    },
    Warning {
        host: Option<HostName>,
        message: String,
    },
}

pub type Events = Arc<dyn Fn(Event) + Send + Sync>;
