//! Why a host changes. A reason reads as it may be shown, and only `report` unmasks it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::k0s::config as k0s_config;
use crate::k0s::reach::{self, Reach};
use crate::mask::Masked;
use crate::render::stamp;

/// What a reason is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// A key, a CA or a certificate.
    Keys,
    Node,
    /// The disk differs, and the process does not.
    Disk,
    Leftover,
    Request,
}

impl ReasonKind {
    pub fn is_among(self, reasons: &[Reason]) -> bool {
        reasons.iter().any(|reason| reason.kind == self)
    }
}

/// One difference between a host and the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Reason {
    pub kind: ReasonKind,
    /// What changes; or, without `from` and `to`, a whole statement.
    pub subject: Masked,
    pub from: Option<Masked>,
    pub to: Option<Masked>,
    #[serde(skip)]
    pub reach: Reach,
    /// Tells changes apart that look alike when masked.
    #[serde(skip)]
    identity: String,
}

impl Reason {
    pub fn new(kind: ReasonKind, subject: impl Into<Masked>) -> Self {
        let subject: Masked = subject.into();
        Self {
            identity: subject.to_string(),
            kind,
            subject,
            from: None,
            to: None,
            reach: Reach::UNKNOWN,
        }
    }

    pub fn change(
        kind: ReasonKind,
        subject: impl Into<Masked>,
        from: Option<Masked>,
        to: Option<Masked>,
    ) -> Self {
        let subject: Masked = subject.into();
        Self {
            identity: stamp::hash((kind, &subject, &to)),
            from,
            to,
            ..Self::new(kind, subject)
        }
    }

    /// The reason with its secrets in the clear.
    pub fn unmasked(&self) -> Self {
        let clear = |text: &Masked| Masked::from(text.clear());
        Self {
            subject: clear(&self.subject),
            from: self.from.as_ref().map(clear),
            to: self.to.as_ref().map(clear),
            ..self.clone()
        }
    }

    /// Makes `value`, which is not shown, part of the change's identity.
    pub fn toward(self, value: impl Serialize) -> Self {
        Self {
            identity: stamp::hash((self.kind, &self.subject, value)),
            ..self
        }
    }

    pub fn with_reach(self, reach: Reach) -> Self {
        Self { reach, ..self }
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
            return self.subject.to_string();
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

/// The keys that have another value in each map, or that only one has.
pub fn differing_keys<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> BTreeSet<&'a K> {
    let keys = old.keys().chain(new.keys());
    keys.filter(|key| old.get(key) != new.get(key)).collect()
}

/// A reason for each key whose value differs. `show` gives a key and a value as they may be shown.
pub fn differences<K: Ord>(
    kind: ReasonKind,
    old: &BTreeMap<K, String>,
    new: &BTreeMap<K, String>,
    show: impl Fn(&K, &str) -> (Masked, Masked),
    reach: impl Fn(&K) -> Reach,
) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for key in differing_keys(old, new) {
        let subject = one_line(show(key, "").0);
        let from = old.get(key).map(|value| one_line(show(key, value).1));
        let to = new.get(key).map(|value| one_line(show(key, value).1));
        let reason = Reason::change(kind, subject, from, to).toward(new.get(key));
        reasons.push(reason.with_reach(reach(key)));
    }
    reasons
}

/// A reason for each setting of k0s.yaml whose value differs, by its path.
pub fn setting_changes(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<Reason> {
    differences(
        ReasonKind::Config,
        old,
        new,
        |path, value| (path.into(), k0s_config::show(path, value)),
        |path| reach::of_key(path),
    )
}

fn one_line(text: Masked) -> Masked {
    text.map(|text| text.replace(char::is_control, " "))
}
