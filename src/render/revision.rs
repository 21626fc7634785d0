//! The stamp that a process is started with.
//!
//! Flags, environment and binary can be read from a running process. What it read from files
//! cannot, so the stamp has a mark for each such input, and the names of the variables that are ours.
//! Its text is `1,<mark of everything>,<input>:<mark>,...,=<variable>,...`. Marks must not change
//! between releases, or an update of muster would restart every host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::json;

use super::{ClusterInputs, Desired, HostInputs, Kind};
use crate::digest::Digest;
use crate::facts::HostFacts;
use crate::k0s::config as k0s_config;

pub const VARIABLE: &str = "MUSTER_REVISION";
const FORMAT: &str = "1";

pub const CONFIG: &str = "config";
pub const PROFILE: &str = "profile";
/// A worker's `externalAddress`.
pub const EXTERNAL: &str = "external";
/// The address that reaches a controller from outside, which its certificate needs.
pub const ADDRESS: &str = "address";
/// The mark of an input that is not set.
pub const NONE: &str = "-";

/// A stamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    whole: String,
    inputs: BTreeMap<String, String>,
    pub variables: BTreeSet<String>,
}

pub fn mark(value: impl serde::Serialize) -> String {
    Digest::of(json!(value).to_string()).short().to_owned()
}

pub fn file_input(path: &str) -> String {
    Digest::of(path).short()[..10].to_owned()
}

/// The mark of each input that cannot be read back from a process.
fn marks(
    desired: &Desired,
    shared: &ClusterInputs,
    inputs: &HostInputs,
) -> BTreeMap<String, String> {
    let host = inputs.host;
    let config = shared.cluster.config();
    let uploads = desired
        .files
        .iter()
        .filter(|file| file.kind == Kind::Upload);
    let mut marks: BTreeMap<String, String> = uploads
        .map(|file| (file_input(&file.path), file.mark()))
        .collect();
    if let Some(k0s_yaml) = &desired.k0s_yaml {
        marks.insert(CONFIG.to_owned(), mark(&k0s_yaml.meaning));
        // k0s puts the host's own addresses in the certificate by itself.
        let is_local = inputs
            .facts
            .is_none_or(|facts| facts.has_address(host.address()))
            || host.address() == "127.0.0.1";
        marks.insert(
            ADDRESS.to_owned(),
            if is_local {
                NONE.to_owned()
            } else {
                mark(host.address())
            },
        );
    }
    if host.role.runs_pods() && !shared.dynamic_config {
        let name = desired.flags.text("profile").unwrap_or("default");
        marks.insert(
            PROFILE.to_owned(),
            mark(k0s_config::worker_profile(config, name)),
        );
    }
    if !host.role.is_controller() {
        marks.insert(
            EXTERNAL.to_owned(),
            k0s_config::external_url(config).map_or(NONE.to_owned(), mark),
        );
    }
    marks
}

impl Revision {
    pub(super) fn of(desired: &Desired, shared: &ClusterInputs, inputs: &HostInputs) -> Self {
        let marks = marks(desired, shared, inputs);
        let flags = Vec::from_iter(desired.flags.meaning(desired.version.as_ref()));
        let binary = desired.files.iter().find(|file| file.kind == Kind::Binary);
        let binary = binary.and_then(|file| file.digest.as_ref());
        Self {
            whole: mark((
                &marks,
                flags,
                &desired.environment,
                &desired.version,
                binary,
            )),
            inputs: marks,
            variables: desired.environment.keys().cloned().collect(),
        }
    }

    /// `None` for a format that this release does not know; the process is then judged without it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        if parts.next()? != FORMAT {
            return None;
        }
        let mut revision = Self {
            whole: parts.next()?.to_owned(),
            ..Self::default()
        };
        for part in parts {
            if let Some(variable) = part.strip_prefix('=') {
                revision.variables.insert(variable.to_owned());
            } else if let Some((input, mark)) = part.split_once(':') {
                revision.inputs.insert(input.to_owned(), mark.to_owned());
            }
        }
        Some(revision)
    }

    /// For a process without a stamp, of which it is known only that it lacks `input`.
    pub fn lacking(input: &str) -> Self {
        Self {
            whole: NONE.to_owned(),
            inputs: [(input.to_owned(), NONE.to_owned())].into(),
            ..Self::default()
        }
    }

    /// The revision of a host's running process.
    pub fn running(facts: &HostFacts) -> Option<Self> {
        Self::parse(
            facts
                .noted_revision
                .as_ref()
                .or(facts.process.as_ref()?.environment.get(VARIABLE))?,
        )
    }

    pub fn input(&self, name: &str) -> Option<&str> {
        self.inputs.get(name).map(String::as_str)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT},{}", self.whole)?;
        for (name, mark) in &self.inputs {
            write!(f, ",{name}:{mark}")?;
        }
        for name in &self.variables {
            write!(f, ",={name}")?;
        }
        Ok(())
    }
}
