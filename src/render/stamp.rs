//! The stamp that a process is started with.
//!
//! Flags, environment and binary can be read from a running process. What it read from files
//! cannot, so the stamp has a hash for each such input, and the names of the variables that are ours.
//! Its text is `1,<hash of everything>,<input>:<hash>,...,=<variable>,...`. The hashes are stored
//! on hosts, so a change to how one is made would restart them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::json;

use super::worker_profiles::Served;
use super::{ClusterInputs, Desired, FileKind, HostInputs};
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
/// All the uploads, where there are too many for a hash each.
pub const FILES: &str = "files";
/// On a worker that was running when its controllers were restored from a backup.
pub const RESTORED: &str = "restored";
/// A worker's `externalAddress`.
pub const EXTERNAL: &str = "external";
/// The address that reaches a controller from outside, which its certificate needs.
pub const ADDRESS: &str = "address";
/// The hash of an input that is not set.
pub const NONE: &str = "-";

/// The stamp is one variable, of which the kernel takes 128 KiB, and a file's hash takes 28 bytes.
const MOST_FILES: usize = 1000;

/// A stamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    whole: String,
    inputs: BTreeMap<String, String>,
    pub variables: BTreeSet<String>,
}

pub fn hash(value: impl serde::Serialize) -> String {
    Digest::of(json!(value).to_string()).short().to_owned()
}

pub fn file_input(path: &str) -> String {
    Digest::of(path).short()[..10].to_owned()
}

/// The hashes of what a host's worker takes from the controllers' k0s.yaml.
fn worker_hashes(desired: &Desired, shared: &ClusterInputs) -> BTreeMap<&'static str, String> {
    let config = shared.cluster.config();
    let served = Served::by(config, &desired.flags, shared.dynamic_config);
    let mut hashes = BTreeMap::from_iter(served.values.map(|hash| (PROFILE, hash)));
    if shared.profiles.assumed.is_some() && shared.cluster.k0s_config.is_some() {
        hashes.insert(SETTINGS, served.settings);
    }
    if desired.starts_early {
        hashes.insert(SETTINGS, NONE.to_owned());
    }
    if !desired.role.is_controller() {
        let external = k0s_config::external_url(config);
        hashes.insert(EXTERNAL, external.map_or(NONE.to_owned(), hash));
    }
    hashes
}

/// The hash of each input that cannot be read back from a process.
fn hashes(
    desired: &Desired,
    shared: &ClusterInputs,
    inputs: &HostInputs,
) -> BTreeMap<String, String> {
    let host = inputs.host;
    let uploads = desired
        .files
        .iter()
        .filter(|file| file.kind == FileKind::Upload);
    let mut hashes: BTreeMap<String, String> = uploads
        .map(|file| (file_input(&file.path), file.hash()))
        .collect();
    if hashes.len() > MOST_FILES {
        hashes = [(FILES.to_owned(), hash(&hashes))].into();
    }
    if let Some(k0s_yaml) = &desired.k0s_yaml {
        hashes.insert(CONFIG.to_owned(), hash(&k0s_yaml.meaning));
        // k0s puts the host's own addresses in the certificate by itself.
        let is_local = inputs
            .facts
            .is_none_or(|facts| facts.has_address(host.address()))
            || host.address() == "127.0.0.1";
        hashes.insert(
            ADDRESS.to_owned(),
            if is_local {
                NONE.to_owned()
            } else {
                hash(host.address())
            },
        );
    }
    if host.role.runs_pods() {
        let mut of_worker = worker_hashes(desired, shared);
        // Where the file gives no settings the controllers keep theirs, and the worker what it has.
        if shared.cluster.k0s_config.is_none()
            && let Some(running) = inputs.facts.and_then(Stamp::running)
        {
            for input in [PROFILE, SETTINGS, EXTERNAL] {
                of_worker.extend(running.input(input).map(|hash| (input, hash.to_owned())));
            }
        }
        hashes.extend(
            of_worker
                .into_iter()
                .map(|(input, hash)| (input.to_owned(), hash)),
        );
    }
    hashes
}

impl Stamp {
    pub(super) fn of(desired: &Desired, shared: &ClusterInputs, inputs: &HostInputs) -> Self {
        let hashes = hashes(desired, shared, inputs);
        let flags = Vec::from_iter(desired.flags.meaning(desired.version.as_ref()));
        let binary = desired
            .files
            .iter()
            .find(|file| file.kind == FileKind::Binary);
        let binary = binary.and_then(|file| file.digest.as_ref());
        Self {
            whole: hash((
                &hashes,
                flags,
                &desired.environment,
                &desired.version,
                binary,
            )),
            inputs: hashes,
            variables: desired.environment.keys().cloned().collect(),
        }
    }

    /// `None` for a format that this release does not know; the process is then judged without it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        if parts.next()? != FORMAT {
            return None;
        }
        let mut stamp = Self {
            whole: parts.next()?.to_owned(),
            ..Self::default()
        };
        for part in parts {
            if let Some(variable) = part.strip_prefix('=') {
                stamp.variables.insert(variable.to_owned());
            } else if let Some((input, hash)) = part.split_once(':') {
                stamp.inputs.insert(input.to_owned(), hash.to_owned());
            }
        }
        Some(stamp)
    }

    /// The stamp that runs, or else the one that would.
    pub fn current(facts: &HostFacts) -> Option<Self> {
        if facts.process.is_some() {
            return Self::running(facts);
        }
        let file = facts.text(&systemd::environment_path(facts.paths.service))?;
        Self::parse(systemd::parse_environment(file).get(VARIABLE)?)
    }

    /// Returns the host's current stamp, which then says that it lacks `input`.
    pub fn lacking(facts: &HostFacts, input: &str) -> Self {
        Self::having(facts, input, NONE)
    }

    /// Returns the host's current stamp, with the hash of `input` replaced.
    pub fn having(facts: &HostFacts, input: &str, hash: &str) -> Self {
        let mut stamp = Self::current(facts).unwrap_or_default();
        NONE.clone_into(&mut stamp.whole);
        stamp.inputs.insert(input.to_owned(), hash.to_owned());
        stamp
    }

    /// The stamp of a host's running process.
    pub fn running(facts: &HostFacts) -> Option<Self> {
        Self::parse(
            facts
                .noted_stamp
                .as_ref()
                .or(facts.process.as_ref()?.environment.get(VARIABLE))?,
        )
    }

    /// Whether a worker has not been restarted since its controllers were restored.
    pub fn predates_restore(facts: &HostFacts) -> bool {
        Self::current(facts).is_some_and(|stamp| stamp.input(RESTORED).is_some())
    }

    pub fn input(&self, name: &str) -> Option<&str> {
        self.inputs.get(name).map(String::as_str)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT},{}", self.whole)?;
        for (name, hash) in &self.inputs {
            write!(f, ",{name}:{hash}")?;
        }
        for name in &self.variables {
            write!(f, ",={name}")?;
        }
        Ok(())
    }
}
