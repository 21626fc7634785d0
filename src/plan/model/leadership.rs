//! The proof that a controller's components can lead. A standby starts none of its work, so a
//! setting that kills the controller manager shows only once that holds its Lease.

use std::time::Duration;

use serde_json::Value;

use crate::config::HostId;
use crate::facts::InstallPaths;
use crate::k0s::config::{self as k0s_config, Database};
use crate::k0s::{Flags, Role};

/// The programs that elect a leader, each with its section of k0s.yaml.
const PROGRAMS: [(&str, &str); 2] = [
    ("kube-controller-manager", "controllerManager"),
    ("kube-scheduler", "scheduler"),
];

/// A program of which one controller's copy is at work.
#[derive(Clone, Debug)]
pub struct Component {
    pub name: &'static str,
    /// The namespace and the name of its Lease; absent where it elects no leader.
    pub lease: Option<(String, String)>,
}

/// A controller that stands for election.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub host: HostId,
    /// A Lease's holder is this, an underscore and a random number.
    pub hostname: String,
}

impl Candidate {
    /// The hostname in the identity of a Lease's holder.
    pub fn hostname_of(holder: &str) -> Option<&str> {
        holder.rsplit_once('_').map(|(hostname, _)| hostname)
    }

    pub fn is(&self, holder: &str) -> bool {
        Self::hostname_of(holder).is_some_and(|name| name.eq_ignore_ascii_case(&self.hostname))
    }
}

/// Has one controller's components lead, and stay up while they do.
#[derive(Clone, Debug)]
pub struct Lead {
    pub leader: Candidate,
    pub paths: InstallPaths,
    pub components: Vec<Component>,
    /// The other controllers, whose components are stopped for a moment to leave it the Leases.
    pub others: Vec<Candidate>,
    pub timeout: Duration,
}

impl Component {
    /// Those that a controller with these flags and this k0s.yaml runs.
    pub fn all(role: Role, flags: &Flags, config: &Value) -> Vec<Self> {
        // k0s holds no election where no second controller can join.
        let is_alone = role == Role::Single || Database::of(config, role) == Some(Database::Sqlite);
        let running = PROGRAMS
            .into_iter()
            .filter(|(name, _)| !flags.disables(name));
        let components = running.map(|(name, section)| {
            let argument = |key: &str| argument(name, &config["spec"][section], flags, key);
            let elects = !is_alone && argument("leader-elect").is_none_or(|value| value != "false");
            let lease = (
                argument("leader-elect-resource-namespace").unwrap_or("kube-system".to_owned()),
                argument("leader-elect-resource-name").unwrap_or(name.to_owned()),
            );
            Self {
                name,
                lease: elects.then_some(lease),
            }
        });
        components.collect()
    }
}

/// The value that a program gets for one of its arguments, if the user gives it one.
pub fn argument(program: &str, section: &Value, flags: &Flags, key: &str) -> Option<String> {
    if let Some(text) = k0s_config::argument(section, "", key) {
        return Some(text.to_owned());
    }
    let flag = format!("{program}-extra-args");
    let by_flag = flags
        .pairs(&flag)
        .find(|(name, _)| name.trim_start_matches('-') == key);
    match &section["extraArgs"][key] {
        Value::Null | Value::String(_) => by_flag.map(|(_, value)| value.to_owned()),
        other => Some(other.to_string()),
    }
}

/// Whether the user gives either program an argument.
pub fn has_own_arguments(flags: &Flags, config: &Value) -> bool {
    PROGRAMS.into_iter().any(|(name, section)| {
        let mut settings = config["spec"][section].as_object().into_iter().flatten();
        flags.pairs(&format!("{name}-extra-args")).next().is_some()
            || settings.any(|(_, value)| ![Value::Null, serde_json::json!({})].contains(value))
    })
}
