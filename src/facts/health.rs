//! A close look at a service and its components.

use std::collections::BTreeMap;

use crate::config::Environment;

/// A program that k0s has started.
#[derive(Clone, Copy, Debug)]
pub struct Supervised {
    /// In seconds.
    pub age: f64,
    /// Whether a signal or a debugger has stopped it.
    pub is_frozen: bool,
}

/// What a host that seems to be in trouble says when it is asked further.
#[derive(Clone, Default)]
pub struct Symptoms {
    /// How often each component exited in the last twenty seconds.
    pub exits: BTreeMap<String, usize>,
    /// The lines of k0s's journal that name a cause, the oldest first.
    pub causes: Vec<String>,
}

/// The service and its components at one moment.
pub struct Health {
    pub boot: String,
    /// The process, if the service is active.
    pub instance: Option<String>,
    /// Whether systemd has given up on the service, or was told to stop it.
    pub stopped: bool,
    /// How often the process has ended since it was started on purpose.
    pub exits: u32,
    /// Whether `k0s status` would be answered.
    pub has_status: bool,
    pub environment: Environment,
    pub components: BTreeMap<String, Supervised>,
    /// How often each component exited in the last twenty seconds.
    pub component_exits: BTreeMap<String, usize>,
}
