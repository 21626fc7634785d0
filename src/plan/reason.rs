//! Why a host changes. A reason holds only what may be shown.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::render::revision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Reason {
    #[serde(rename = "kind")]
    pub cause: Cause,
    /// What changes; or, without `from` and `to`, a whole statement.
    pub subject: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// Tells changes apart that look alike when masked.
    #[serde(skip)]
    identity: String,
}

impl Reason {
    pub fn new(cause: Cause, subject: impl Into<String>) -> Self {
        let subject = subject.into();
        Self {
            identity: subject.clone(),
            cause,
            subject,
            from: None,
            to: None,
        }
    }

    pub fn change(cause: Cause, subject: &str, from: Option<String>, to: Option<String>) -> Self {
        Self {
            identity: revision::mark((cause, subject, &to)),
            from,
            to,
            ..Self::new(cause, subject)
        }
    }

    /// The same reason, for a change to `value`.
    pub fn toward(self, value: impl Serialize) -> Self {
        Self {
            identity: revision::mark((self.cause, &self.subject, value)),
            ..self
        }
    }

    /// The change's identity, if it could break a host.
    pub fn risk(&self) -> Option<&str> {
        (!matches!(
            self.cause,
            Cause::Absent | Cause::Stopped | Cause::Node | Cause::Disk | Cause::Leftover
        ))
        .then_some(&self.identity)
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
        let what = match self.cause {
            _ if self.sign() == '*' => "",
            Cause::Flag => "flag ",
            Cause::Env => "env ",
            Cause::Config => "k0s.yaml ",
            Cause::Node => "node ",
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
    cause: Cause,
    old: &BTreeMap<K, String>,
    new: &BTreeMap<K, String>,
    show: impl Fn(&K, &str) -> (String, String),
) -> Vec<Reason> {
    let keys: BTreeSet<&K> = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(key) != new.get(key))
        .collect();
    let reason = |key: &K| {
        let one_line = |text: String| text.replace(char::is_control, " ");
        let shown = |value: Option<&String>| value.map(|value| one_line(show(key, value).1));
        Reason::change(
            cause,
            &one_line(show(key, "").0),
            shown(old.get(key)),
            shown(new.get(key)),
        )
        .toward(new.get(key))
    };
    keys.into_iter().map(reason).collect()
}
