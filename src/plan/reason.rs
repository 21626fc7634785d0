//! Why a host changes. A reason holds only what may be shown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::k0s::config as k0s_config;
use crate::render::revision;

/// What a reason is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReasonKind {
    Absent,
    Stopped,
    Version,
    Binary,
    Flag,
    Env,
    Config,
    Profile,
    File,
    Node,
    /// The disk differs, and the process does not.
    Disk,
    Leftover,
    Request,
}

/// One difference between a host and the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Reason {
    pub kind: ReasonKind,
    /// What changes; or, without `from` and `to`, a whole statement.
    pub subject: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// Tells changes apart that look alike when masked.
    #[serde(skip)]
    identity: String,
}

impl Reason {
    pub fn new(kind: ReasonKind, subject: impl Into<String>) -> Self {
        let subject = subject.into();
        Self {
            identity: subject.clone(),
            kind,
            subject,
            from: None,
            to: None,
        }
    }

    pub fn change(
        kind: ReasonKind,
        subject: &str,
        from: Option<String>,
        to: Option<String>,
    ) -> Self {
        Self {
            identity: revision::mark((kind, subject, &to)),
            from,
            to,
            ..Self::new(kind, subject)
        }
    }

    /// The same reason, for a change to `value`.
    pub fn toward(self, value: impl Serialize) -> Self {
        Self {
            identity: revision::mark((self.kind, &self.subject, value)),
            ..self
        }
    }

    /// The change's identity, if it could break a host.
    pub fn risk(&self) -> Option<&str> {
        match self.kind {
            ReasonKind::Absent
            | ReasonKind::Stopped
            | ReasonKind::Node
            | ReasonKind::Disk
            | ReasonKind::Leftover => None,
            _ => Some(&self.identity),
        }
    }

    /// `+`, `-` or `~`, as in a diff.
    pub fn sign(&self) -> char {
        match (&self.from, &self.to) {
            (None, Some(_)) => '+',
            (Some(_), None) => '-',
            (Some(_), Some(_)) => '~',
            (None, None) => '*',
        }
    }

    pub fn description(&self) -> String {
        if self.sign() == '*' {
            return self.subject.clone();
        }
        let what = match self.kind {
            ReasonKind::Flag => "flag ",
            ReasonKind::Env => "env ",
            ReasonKind::Config => "k0s.yaml ",
            ReasonKind::Node => "node ",
            _ => "",
        };
        let subject = &self.subject;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => format!("{what}{subject}: {from} -> {to}"),
            (Some(value), None) | (None, Some(value)) if !value.is_empty() => {
                format!("{what}{subject}={value}")
            }
            _ => format!("{what}{subject}"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sign() {
            '*' => f.write_str(&self.subject),
            sign => write!(f, "{sign} {}", self.description()),
        }
    }
}

/// A reason for each key whose value differs. `show` gives a key and a value as they may be shown.
pub fn differences<K: Ord>(
    kind: ReasonKind,
    old: &BTreeMap<K, String>,
    new: &BTreeMap<K, String>,
    show: impl Fn(&K, &str) -> (String, String),
) -> Vec<Reason> {
    let keys: BTreeSet<&K> = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(key) != new.get(key))
        .collect();
    let mut reasons = Vec::new();
    for key in keys {
        let subject = one_line(show(key, "").0);
        let from = old.get(key).map(|value| one_line(show(key, value).1));
        let to = new.get(key).map(|value| one_line(show(key, value).1));
        reasons.push(Reason::change(kind, &subject, from, to).toward(new.get(key)));
    }
    reasons
}

/// The same for the settings of k0s.yaml, by their paths.
pub fn setting_changes(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<Reason> {
    differences(ReasonKind::Config, old, new, |path, value| {
        (path.clone(), k0s_config::show(path, value))
    })
}

fn one_line(text: String) -> String {
    text.replace(char::is_control, " ")
}
