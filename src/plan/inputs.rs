//! All that a plan is made from.

use std::collections::BTreeSet;

use super::{Consents, RoundsDone};
use crate::config::{Cluster, HostId, Options, PreflightCheck};
use crate::facts::Observed;

/// The file, the facts, and what the operator and the run have added to them.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observed,
    pub done: &'a RoundsDone,
    pub consents: &'a Consents,
    /// The hosts that `--hosts` picks, or those that take a hop.
    pub selected: &'a BTreeSet<HostId>,
}

impl<'a> Inputs<'a> {
    pub fn new(
        cluster: &'a Cluster,
        observed: &'a Observed,
        done: &'a RoundsDone,
        consents: &'a Consents,
    ) -> Self {
        Self {
            cluster,
            observed,
            done,
            consents,
            selected: &observed.selected,
        }
    }

    pub fn options(&self) -> &'a Options {
        &self.cluster.options
    }

    /// Whether the host is selected, and the file does not put it aside.
    pub fn works_on(&self, host: HostId) -> bool {
        self.selected.contains(&host) && !self.cluster[host].maintenance
    }

    /// Whether any host is not selected.
    pub fn is_narrowed(&self) -> bool {
        self.selected.len() < self.cluster.hosts.len()
    }

    pub fn skips(&self, check: PreflightCheck) -> bool {
        self.options().skipped_preflight.contains(&check)
    }
}
