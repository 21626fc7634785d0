//! The whole cluster.

use std::path::PathBuf;

use serde_json::Value;

use super::{Host, HostId, Mistake, Options, Unset, Usage};
use crate::digest::Digest;
use crate::k0s::{Role, Version, schema};

/// All that the file says.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub user: String,
    pub hosts: Vec<Host>,
    /// The names in `spec.groups`.
    pub groups: Vec<String>,
    pub version: Option<Version>,
    pub prerelease: bool,
    pub dynamic_config: bool,
    /// k0s.yaml before each controller's additions. Without one, controllers keep what they have.
    pub k0s_config: Option<Value>,

    pub mistakes: Vec<Mistake>,
    pub unset: Vec<Unset>,
    /// What its variables were replaced by.
    pub variable_values: Vec<String>,
    pub options: Options,
    pub manifests: Vec<Value>,
    /// Changes when the content of any document does.
    pub digest: Digest,
    /// Where the cluster's document is.
    pub directory: PathBuf,
}

impl Cluster {
    pub fn config(&self) -> &Value {
        self.k0s_config.as_ref().unwrap_or(&Value::Null)
    }

    /// Whether the controllers get their k0s.yaml from `spec.k0s.config`.
    pub fn gives_settings(&self) -> bool {
        let mut controllers = self.controllers();
        self.k0s_config.is_some() && !controllers.any(|host| host.uploads(host.flags.config_path()))
    }

    pub fn schema_target(&self) -> schema::SchemaTarget<'_> {
        let mut gates = self
            .controllers()
            .flat_map(|host| host.flags.pairs("feature-gates"));
        schema::SchemaTarget {
            version: self.version.as_ref(),
            is_single: self.controllers().any(|host| host.role == Role::Single),
            has_manager_arguments: self.controllers().any(|host| {
                let mut arguments = host.flags.pairs("kube-controller-manager-extra-args");
                arguments.next().is_some()
            }),
            allows_ipv6_alone: gates
                .any(|(name, value)| name == "IPv6SingleStack" && value != "false"),
        }
    }

    /// The variables without a value that are used in one of these ways.
    pub fn unset_in(&self, is_used: impl Fn(Usage) -> bool) -> impl Iterator<Item = &Unset> {
        let all = self.unset.iter();
        all.filter(move |variable| variable.usages.iter().any(|usage| is_used(*usage)))
    }

    pub fn controllers(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.role.is_controller())
    }

    /// Whether a host is a controller that may hold the lock and the history, make tokens and run
    /// checks. One in maintenance is left alone, unless there is no other.
    pub fn serves_runs(&self, host: &Host) -> bool {
        let mut controllers = self.controllers();
        host.role.is_controller()
            && (!host.maintenance || controllers.all(|other| other.maintenance))
    }

    /// The controllers that serve runs, and that the file does not remove.
    pub fn serving_controllers(&self) -> impl Iterator<Item = &Host> {
        self.controllers()
            .filter(|host| !host.reset && self.serves_runs(host))
    }
}

impl std::ops::Index<HostId> for Cluster {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id.position()]
    }
}
