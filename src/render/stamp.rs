//! The stamp that a process is started with.
//!
//! Flags, environment and binary can be read from a running process. What it read from files
//! cannot, so the stamp has a hash for each such input, and the names of the variables that are ours.
//! Its text is `1,<hash of everything>,<input>:<hash>,...,=<variable>,...`. The hashes are stored
//! on hosts, so a change to how one is made would restart them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::json;

use crate::digest::Digest;
use crate::facts::HostFacts;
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

/// A stamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub(super) whole: String,
    pub(super) inputs: BTreeMap<String, String>,
    pub variables: BTreeSet<String>,
}

pub fn hash(value: impl serde::Serialize) -> String {
    Digest::of(json!(value).to_string()).short().to_owned()
}

pub fn file_input(path: &str) -> String {
    Digest::of(path).short()[..10].to_owned()
}

impl Stamp {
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
