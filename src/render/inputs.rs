//! What rendering one host takes.

use super::keys::Keys;
use super::worker_profiles::WorkerProfiles;
use super::{Addresses, DynamicEdit, Source};
use crate::config::{Cluster, Host};
use crate::facts::{HostFacts, LocalFacts};
use crate::k0s::{Version, release};

/// A version whose download URL is never fetched, for rendering before the real one is known.
const NO_VERSION: &str = "0.0.0";

/// What rendering one host needs to know beyond that host.
pub struct ClusterInputs<'a> {
    pub cluster: &'a Cluster,
    pub local: &'a LocalFacts,
    pub addresses: Addresses,
    pub dynamic_config: bool,
    pub dynamic: Option<DynamicEdit>,
    pub profiles: WorkerProfiles,
    pub keys: Keys,
    /// A joined controller, whose k0s.yaml a new one copies where the file gives none.
    pub joined_controller: Option<&'a HostFacts>,
}

/// What is known of, and decided for, the host being rendered.
pub struct HostInputs<'a> {
    pub host: &'a Host,
    /// Absent when rendering offline.
    pub facts: Option<&'a HostFacts>,
    pub version: Option<Version>,
    /// Whether it is the controller that creates the cluster.
    pub is_bootstrap: bool,
}

impl<'a> HostInputs<'a> {
    /// The host's facts, if it is part of the cluster. One that is fenced keeps its settings too.
    pub(super) fn joined(&self) -> Option<&'a HostFacts> {
        self.facts.filter(|facts| facts.has_had_cluster())
    }

    pub(super) fn architecture(&self) -> &str {
        self.facts
            .map_or("amd64", |facts| release::architecture(&facts.machine))
    }

    pub(super) fn release(&self) -> Version {
        match &self.version {
            Some(version) => version.clone(),
            None => NO_VERSION.parse().expect("NO_VERSION is a version"),
        }
    }

    pub(super) fn url(&self, pattern: &str, via_operator: bool) -> Source {
        Source::Url {
            url: release::expand(pattern, &self.release(), self.architecture()),
            via_operator,
        }
    }
}
