//! A quick look at a service that has just been restarted.

use std::collections::BTreeMap;

use crate::config::Environment;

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
    /// The age in seconds of each program that k0s supervises.
    pub components: BTreeMap<String, f64>,
    /// How often each component exited in the last twenty seconds.
    pub component_exits: BTreeMap<String, usize>,
}
