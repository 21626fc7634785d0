//! The stamp that a process is started with.
//!
//! Flags, environment and binary can be read from a running process. What it read from files
//! cannot, so the stamp has a mark for each such input, and the names of the variables that are ours.
//! Its text is `1,<mark of everything>,<input>:<mark>,...,=<variable>,...`. Marks must not change
//! between releases, or an update of muster would restart every host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::json;

use super::profile::Served;
use super::{ClusterInputs, Desired, HostInputs, Kind};
use crate::digest::Digest;
use crate::facts::HostFacts;
use crate::k0s::config as k0s_config;
use crate::systemd;

pub const VARIABLE: &str = "MUSTER_REVISION";
const FORMAT: &str = "1";

pub const CONFIG: &str = "config";
pub const PROFILE: &str = "profile";
/// The settings of k0s.yaml that go into every worker profile.
pub const SETTINGS: &str = "settings";
/// What a dynamic configuration served a worker before an edit. Only a note on a process has it.
pub const SERVED: &str = "served";
/// All the uploads, where there are too many for a mark each.
pub const FILES: &str = "files";
/// On a worker that was running when its controllers were restored from a backup.
pub const RESTORED: &str = "restored";
/// A worker's `externalAddress`.
pub const EXTERNAL: &str = "external";
/// The address that reaches a controller from outside, which its certificate needs.
pub const ADDRESS: &str = "address";
/// The mark of an input that is not set.
pub const NONE: &str = "-";

/// The stamp is one variable, of which the kernel takes 128 KiB, and a file's mark takes 28 bytes.
const MOST_FILES: usize = 1000;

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

/// The marks of what a host's worker takes from the controllers' k0s.yaml.
fn worker_marks(desired: &Desired, shared: &ClusterInputs) -> BTreeMap<&'static str, String> {
    let config = shared.cluster.config();
    let served = Served::by(config, &desired.flags, shared.dynamic_config);
    let mut marks = BTreeMap::from_iter(served.values.map(|mark| (PROFILE, mark)));
    if shared.profiles.assumed.is_some() && shared.cluster.k0s_config.is_some() {
        marks.insert(SETTINGS, served.settings);
    }
    if desired.starts_early {
        marks.insert(SETTINGS, NONE.to_owned());
    }
    if !desired.role.is_controller() {
        let external = k0s_config::external_url(config);
        marks.insert(EXTERNAL, external.map_or(NONE.to_owned(), mark));
    }
    marks
}

/// The mark of each input that cannot be read back from a process.
fn marks(
    desired: &Desired,
    shared: &ClusterInputs,
    inputs: &HostInputs,
) -> BTreeMap<String, String> {
    let host = inputs.host;
    let uploads = desired
        .files
        .iter()
        .filter(|file| file.kind == Kind::Upload);
    let mut marks: BTreeMap<String, String> = uploads
        .map(|file| (file_input(&file.path), file.mark()))
        .collect();
    if marks.len() > MOST_FILES {
        marks = [(FILES.to_owned(), mark(&marks))].into();
    }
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
    if host.role.runs_pods() {
        let mut of_worker = worker_marks(desired, shared);
        // Where the file gives no settings the controllers keep theirs, and the worker what it has.
        if shared.cluster.k0s_config.is_none()
            && let Some(running) = inputs.facts.and_then(Revision::running)
        {
            for input in [PROFILE, SETTINGS, EXTERNAL] {
                of_worker.extend(running.input(input).map(|mark| (input, mark.to_owned())));
            }
        }
        marks.extend(
            of_worker
                .into_iter()
                .map(|(input, mark)| (input.to_owned(), mark)),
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

    /// The revision that runs, or else the one that would.
    pub fn current(facts: &HostFacts) -> Option<Self> {
        if facts.process.is_some() {
            return Self::running(facts);
        }
        let file = facts.text(&systemd::environment_path(facts.paths.service))?;
        Self::parse(systemd::parse_environment(file).get(VARIABLE)?)
    }

    /// What a host has, and that it lacks `input`.
    pub fn lacking(facts: &HostFacts, input: &str) -> Self {
        Self::having(facts, input, NONE)
    }

    /// What a host has, and that its `input` is that of `mark`.
    pub fn having(facts: &HostFacts, input: &str, mark: &str) -> Self {
        let mut revision = Self::current(facts).unwrap_or_default();
        NONE.clone_into(&mut revision.whole);
        revision.inputs.insert(input.to_owned(), mark.to_owned());
        revision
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

    /// Whether a worker has not been restarted since its controllers were restored.
    pub fn predates_restore(facts: &HostFacts) -> bool {
        Self::current(facts).is_some_and(|revision| revision.input(RESTORED).is_some())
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
