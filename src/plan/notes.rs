//! What a plan has to say besides its steps.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::config::{Host, HostName};
use crate::facts::Cause;
use crate::k0s::effects::FixedChange;
use crate::text::some_of;

/// Messages, each with the hosts it is about, so that one that holds for many is given once.
#[derive(Clone, Debug, Default)]
pub struct Messages(BTreeMap<String, Vec<HostName>>);

impl Messages {
    fn add(&mut self, host: Option<&Host>, message: impl Into<String>) {
        let hosts = self.0.entry(message.into()).or_default();
        hosts.extend(host.map(|host| host.name.clone()));
    }

    fn absorb(&mut self, other: Self) {
        for (message, mut hosts) in other.0 {
            let known = self.0.entry(message).or_default();
            hosts.retain(|host| !known.contains(host));
            known.extend(hosts);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn lines_with(&self, name: impl Fn(&HostName) -> String) -> Vec<String> {
        let lines = self.0.iter().map(|(message, hosts)| match hosts.len() {
            0 => message.clone(),
            _ => format!("{}: {message}", some_of(hosts.iter().map(&name), 6)),
        });
        lines.collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines_with(HostName::to_string)
    }

    /// As JSON has them.
    pub fn lines_by_address(&self) -> Vec<String> {
        self.lines_with(|host| host.as_str().to_owned())
    }
}

impl Serialize for Messages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.lines_by_address().serialize(serializer)
    }
}

/// A plan's warnings, and what stops all or part of it.
#[derive(Clone, Default)]
pub struct Notes {
    pub warnings: Messages,
    /// Work that is left out, as a fact that it needs is unknown. The rest runs, and the run then fails.
    pub blocked: Messages,
    /// Why the plan cannot be carried out at all.
    pub refusals: Messages,
    /// Whether a host that did not answer is among the refusals.
    pub unreached: bool,
}

impl Notes {
    pub(super) fn warn(&mut self, host: &Host, message: impl Into<String>) {
        self.warnings.add(Some(host), message);
    }

    pub fn warn_all(&mut self, message: impl Into<String>) {
        self.warnings.add(None, message);
    }

    pub(super) fn block(&mut self, host: &Host, message: impl Into<String>) {
        self.blocked.add(Some(host), message);
    }

    pub(super) fn block_all(&mut self, message: impl Into<String>) {
        self.blocked.add(None, message);
    }

    pub(super) fn refuse(&mut self, host: &Host, message: impl Into<String>) {
        self.refusals.add(Some(host), message);
    }

    pub(super) fn refuse_all(&mut self, message: impl Into<String>) {
        self.refusals.add(None, message);
    }

    pub(super) fn refuse_fixed(&mut self, FixedChange { path, from, to }: FixedChange) {
        self.refuse_all(format!(
            "{path} cannot change on a live cluster, from {from} to {to}. `muster rebuild` makes \
             a new cluster with the config's value, and keeps the objects that are annotated orphan"
        ));
    }

    pub(super) fn refuse_unreached(&mut self, host: &Host, cause: &Cause) {
        self.unreached = true;
        self.refuse(host, cause.to_string());
    }

    /// For a round after which the unknown facts are asked for again.
    pub(super) fn postpone_blocked(&mut self) {
        self.warnings.absorb(std::mem::take(&mut self.blocked));
    }

    /// For work that the rest cannot go without.
    pub(super) fn refuse_blocked(&mut self) {
        self.refusals.absorb(std::mem::take(&mut self.blocked));
    }

    /// Takes the refusals of `other` that these lack, each after `context`.
    pub(super) fn refuse_too(&mut self, other: Self, context: &str) {
        for (message, hosts) in other.refusals.0 {
            let is_known = self
                .refusals
                .0
                .keys()
                .any(|known| known.ends_with(&message));
            if !is_known {
                self.refusals
                    .0
                    .insert(format!("{context}: {message}"), hosts);
            }
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.warnings.absorb(other.warnings);
        self.blocked.absorb(other.blocked);
        self.refusals.absorb(other.refusals);
        self.unreached |= other.unreached;
    }
}
