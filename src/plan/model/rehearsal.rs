//! A rehearsal: new versions and settings are started on an isolated copy of the live data.

use crate::config::Environment;
use crate::facts::InstallPaths;
use crate::k0s::Version;

/// One start of k0s on the copy.
#[derive(Clone, Debug)]
pub struct Trial {
    /// Absent for a local binary that no host has run yet.
    pub version: Option<Version>,
    pub binary: String,
    pub flags: Vec<String>,
    pub environment: Environment,
    /// The text of its k0s.yaml.
    pub config: String,
    /// A JSON patch for the dynamic configuration.
    pub stored: Option<String>,
    /// Staged files, which go into the directory `muster` of the copy's data.
    pub files: Vec<String>,
    /// Those that its components have to take, each as `namespace/name`.
    pub leases: Vec<String>,
}

/// The trials on one controller. Each starts on the data that the one before has left.
#[derive(Clone, Debug)]
pub struct Rehearsal {
    pub paths: InstallPaths,
    /// The host's own, which the copy has on a network with no other.
    pub addresses: Vec<String>,
    /// The k0s.yaml with which the snapshot is restored.
    pub storage: String,
    pub trials: Vec<Trial>,
}
