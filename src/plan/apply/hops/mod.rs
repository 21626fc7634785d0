//! An upgrade across several minor versions. Each version on the way is a *hop*, and a round of its own.
//!
//! `route` finds the hops from what the hosts run, so a run that was cut short resumes at its hop.
//! A hop is then an ordinary apply, of the file as `file` narrows it to that version. `round` plans
//! every hop, and has its k0s asked, before the first is taken.

mod daemon_sets;
mod file;
mod round;
mod route;

use std::collections::BTreeSet;

pub(super) use route::find;

use super::{Draft, Target};
use crate::config::{HostId, Via};
use crate::k0s::Version;
use crate::plan::Replan;

/// One version on the way, and the hosts that take it.
pub(super) struct Hop<'a> {
    pub version: Version,
    /// What the file says of it.
    pub via: Option<&'a Via>,
    pub hosts: BTreeSet<HostId>,
    /// Not so where only workers catch up with the controllers.
    pub moves_controllers: bool,
}

impl Target<'_> {
    fn crosses_several_minors(&self) -> bool {
        match (self.facts.version(), &self.desired.version) {
            (Some(from), Some(to)) => self.facts.joined() && to.minor > from.minor + 1,
            _ => false,
        }
    }
}

impl Draft<'_> {
    /// The version that a host has once the hops are done, if it takes one.
    pub(super) fn version_after_hops(&self, host: HostId) -> Option<&Version> {
        let last = self.hops.iter().rfind(|hop| hop.hosts.contains(&host))?;
        Some(&last.version)
    }

    /// Whether this round is part of an upgrade across several minor versions.
    pub(super) fn catches_up(&self) -> bool {
        let mut targets = self.changed().filter_map(|one| one.target.as_ref());
        targets.any(Target::crosses_several_minors)
            || !self.hops.is_empty()
            || self.purpose.hop().is_some()
            || self.inputs.history.has(Replan::Hopped)
    }
}
