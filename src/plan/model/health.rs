//! What has to be seen before a host counts as back.

use std::time::Duration;

use serde_json::Value;

use crate::config::Options;
use crate::facts::{HostFacts, InstallPaths};
use crate::k0s::{Flags, Role, config as k0s_config};
use crate::k8s::resources::NodeName;

use crate::render::Desired;

/// What proves that a node's kubelet runs.
#[derive(Clone, Debug)]
pub struct NodeCheck {
    pub name: NodeName,
    /// Whether the Node must be Ready, and not only alive.
    pub ready: bool,
    /// Whether this is the host's first start. A new kubelet makes its Lease ten seconds after its
    /// Node, so where no earlier kubelet left a Lease, the Node is the proof.
    pub joining: bool,
    /// The Kubernetes version that it has to report.
    pub version: Option<String>,
}

/// What a healthy host looks like.
#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub paths: InstallPaths,
    /// The programs that have to stay up.
    pub components: Vec<&'static str>,
    pub serves_api: bool,
    pub node: Option<NodeCheck>,
    /// Absent after a rollback, when any will do.
    pub stamp: Option<String>,
    /// The boot that has to have ended.
    pub old_boot: Option<String>,
    /// The process that has to have ended; a plain restart keeps the stamp.
    pub old_instance: Option<String>,
    pub timeout: Duration,
    /// Counted from the restart, for a host that has to be rolled back before its Node turns NotReady.
    pub deadline: Option<Duration>,
}

/// How far a controller has got in its start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Milestone {
    /// Its etcd member is ready, which k0s waits for before it starts the API server. Until then
    /// the member counts towards a quorum that it cannot be part of.
    Voting,
    /// Its API server is ready.
    Serving,
    /// All of k0s's components run. A kubelet is started once it has its certificate.
    Started,
}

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
        node: Option<NodeName>,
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
            stamp: None,
            old_boot: None,
            old_instance: None,
            timeout: options.health_timeout,
            deadline: None,
        })
    }

    /// For a host with its new files.
    pub fn of_desired(desired: &Desired, options: &Options) -> Box<Self> {
        let config = desired.config();
        let mut check = Self::basic(
            &desired.paths,
            desired.role,
            components(desired.role, &desired.flags, config.unwrap_or_default()),
            desired.node.clone(),
            options,
        );
        check.stamp = Some(desired.stamp.to_string());
        check
    }

    /// The part of this check that shows a milestone.
    pub fn up_to(&self, milestone: Milestone) -> Box<Self> {
        let mut check = Box::new(self.clone());
        check.node = None;
        check.serves_api = milestone != Milestone::Voting;
        if milestone != Milestone::Started {
            // A join token may name the virtual IP.
            let needed = ["kube-apiserver", "keepalived"];
            check.components.retain(|name| needed.contains(name));
        }
        check
    }

    /// For a host as it was observed.
    pub fn of_observed(facts: &HostFacts, options: &Options) -> Box<Self> {
        let flags = facts.flags().unwrap_or_default();
        let role = facts.role().unwrap_or(Role::Worker);
        let node = role
            .runs_pods()
            .then(|| facts.joined_as().unwrap_or_else(|| facts.node_name(flags)));
        let components = components(role, flags, facts.k0s_config().unwrap_or_default());
        Self::basic(&facts.paths, role, components, node, options)
    }
}
