//! What has to be seen before a host counts as back.

use std::time::Duration;

use serde_json::Value;

use crate::config::Options;
use crate::facts::{HostFacts, InstallPaths};
use crate::k0s::{Flags, Role, config as k0s_config};
use crate::plan::{HealthCheck, NodeCheck};
use crate::render::Desired;

/// Added to the health timeout for a machine to get through its firmware.
pub(super) const BOOT_TIME: Duration = Duration::from_secs(600);

fn components(role: Role, flags: &Flags, config: &Value) -> Vec<&'static str> {
    let mut names = Vec::new();
    if role.is_controller() {
        names.extend([
            "kube-apiserver",
            "kube-scheduler",
            "kube-controller-manager",
        ]);
        names.retain(|name| !flags.disables(name));
        if !k0s_config::virtual_ips(config).is_empty() {
            names.push("keepalived");
        }
    }
    if role.runs_pods() {
        names.push("kubelet");
    }
    names
}

impl HealthCheck {
    /// Any process will do, and a node need only be alive.
    fn basic(
        paths: &InstallPaths,
        role: Role,
        components: Vec<&'static str>,
        node: Option<String>,
        options: &Options,
    ) -> Box<Self> {
        Box::new(Self {
            paths: paths.clone(),
            components,
            serves_api: role.is_controller(),
            node: node.map(|name| NodeCheck {
                name,
                ready: false,
                joining: false,
                version: None,
            }),
            revision: None,
            old_boot: None,
            old_instance: None,
            timeout: options.health_timeout,
        })
    }

    /// For a host with its new files.
    pub(super) fn of_desired(desired: &Desired, options: &Options) -> Box<Self> {
        let config = desired.k0s_yaml.as_ref().map(|k0s_yaml| &k0s_yaml.value);
        let mut check = Self::basic(
            &desired.paths,
            desired.role,
            components(desired.role, &desired.flags, config.unwrap_or_default()),
            desired.node.clone(),
            options,
        );
        check.revision = Some(desired.revision.to_string());
        check
    }

    /// For a host as it was observed.
    pub(super) fn of_observed(facts: &HostFacts, options: &Options) -> Box<Self> {
        let flags = facts.flags().unwrap_or_default();
        let role = facts.role().unwrap_or(Role::Worker);
        let node = role.runs_pods().then(|| facts.node_name(&flags));
        let components = components(role, &flags, &facts.k0s_config().unwrap_or_default());
        Self::basic(&facts.paths, role, components, node, options)
    }
}
