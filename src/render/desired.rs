//! What rendering one host gives.

use serde_json::Value;

use super::keys::{Retrust, StartFiles};
use super::stamp::Stamp;
use super::{File, K0sYaml};
use crate::config::Environment;
use crate::facts::InstallPaths;
use crate::k0s::{Flags, Role, Version};
use crate::k8s::resources::NodeName;

/// All that one host should have.
#[derive(Clone)]
pub struct Desired {
    pub paths: InstallPaths,
    pub role: Role,
    pub version: Option<Version>,
    pub flags: Flags,
    pub environment: Environment,
    pub node: Option<NodeName>,
    /// Whether its kubelet needs a new certificate: for another name or CA, or as the old one has expired.
    pub rejoins: bool,
    /// Absent if its kubelet trusts the right CAs.
    pub retrust: Option<Retrust>,
    pub k0s_yaml: Option<K0sYaml>,
    /// The API server that a joined worker has to be pointed to, if not the one it has.
    pub new_server: Option<String>,
    /// Whether its worker starts before every controller serves its new profile.
    pub starts_early: bool,
    pub stamp: Stamp,
    pub files: Vec<File>,
    pub start_files: StartFiles,
}

impl Desired {
    /// Whether its kubelet stops trusting a CA.
    pub fn leaves_ca(&self) -> bool {
        self.retrust.as_ref().is_some_and(|retrust| retrust.rejoins)
    }

    /// Whether all its pods start afresh, to read a new CA.
    pub fn renews_pods(&self) -> bool {
        self.retrust
            .as_ref()
            .is_some_and(|retrust| retrust.renews_pods)
    }

    /// The settings in the k0s.yaml that muster renders for the host, if it does.
    pub fn config(&self) -> Option<&Value> {
        self.k0s_yaml.as_ref().map(|k0s_yaml| &k0s_yaml.value)
    }
}
