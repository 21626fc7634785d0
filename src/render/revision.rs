//! The stamp that a process is started with.
//!
//! Flags, environment and binary can be read from a running process. What it read from files
//! cannot, so the stamp has a mark for each such input, and the names of the variables that are ours.
//! Its text is `1,<mark of everything>,<input>:<mark>,...,=<variable>,...`. Marks must not change
//! between releases, or an update of muster would restart every host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::json;

use super::{Kind, Setting, Subject, Wanted};
use crate::digest::Digest;
use crate::k0s::config as k0s_config;
use crate::observe::Facts;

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

impl Revision {
    pub(super) fn of(wanted: &Wanted, setting: &Setting, subject: &Subject) -> Self {
        let (host, config) = (
            &setting.cluster.hosts[subject.index],
            setting.cluster.config(),
        );
        let uploads = wanted.files.iter().filter(|file| file.kind == Kind::Upload);
        let mut inputs: BTreeMap<String, String> = uploads
            .map(|file| (file_input(&file.path), file.mark()))
            .collect();
        if let Some(k0s_yaml) = &wanted.k0s_yaml {
            inputs.insert(CONFIG.to_owned(), mark(&k0s_yaml.meaning));
            // k0s puts the host's own addresses in the certificate by itself.
            let is_local = subject
                .facts
                .is_none_or(|facts| facts.has_address(host.address()))
                || host.address() == "127.0.0.1";
            inputs.insert(
                ADDRESS.to_owned(),
                if is_local {
                    NONE.to_owned()
                } else {
                    mark(host.address())
                },
            );
        }
        if host.role.runs_pods() && !setting.dynamic_config {
            inputs.insert(
                PROFILE.to_owned(),
                mark(k0s_config::worker_profile(
                    config,
                    wanted.flags.text("profile").unwrap_or("default"),
                )),
            );
        }
        if !host.role.is_controller() {
            inputs.insert(
                EXTERNAL.to_owned(),
                k0s_config::external_url(config).map_or(NONE.to_owned(), mark),
            );
        }
        let flags = Vec::from_iter(wanted.flags.meaning(wanted.version.as_ref()));
        let binary = wanted
            .files
            .iter()
            .find(|file| file.kind == Kind::Binary)
            .and_then(|file| file.digest.as_ref());
        let whole = mark((&inputs, flags, &wanted.environment, &wanted.version, binary));
        Self {
            whole,
            inputs,
            variables: wanted.environment.keys().cloned().collect(),
        }
    }

    /// `None` for a format that this release does not know; the process is then judged without it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let whole = parts
            .next()
            .filter(|format| *format == FORMAT)
            .and(parts.next())?
            .to_owned();
        let inputs = parts
            .clone()
            .filter_map(|part| part.split_once(':'))
            .map(|(k, v)| (k.to_owned(), v.to_owned()))
            .collect();
        Some(Self {
            whole,
            inputs,
            variables: parts
                .filter_map(|part| part.strip_prefix('='))
                .map(str::to_owned)
                .collect(),
        })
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
    pub fn running(facts: &Facts) -> Option<Self> {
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
        self.inputs
            .iter()
            .try_for_each(|(name, mark)| write!(f, ",{name}:{mark}"))?;
        self.variables
            .iter()
            .try_for_each(|name| write!(f, ",={name}"))
    }
}
