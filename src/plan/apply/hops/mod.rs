//! An upgrade across several minor versions. Each version on the way is a *hop*, and a round of its own.
//!
//! `route` finds the hops from what the hosts run, so a run that was cut short resumes at its hop.
//! A hop is then an ordinary apply, of the file as `file` narrows it to that version. `round` plans
//! every hop, and has its k0s asked, before the first is taken.

mod file;
mod round;
mod route;

use std::collections::BTreeSet;

pub(super) use route::find;

use super::Draft;
use crate::config::{HostId, Via};
use crate::facts::resources::Node;
use crate::k0s::Version;
use crate::plan::{Action, ClusterStep, Inputs, Phase, PhaseName, Replan, Wave};

/// One version on the way, and the hosts that take it.
pub(super) struct Hop<'a> {
    pub version: Version,
    /// What the file says of it.
    pub via: Option<&'a Via>,
    pub hosts: BTreeSet<HostId>,
    /// Not so where only workers catch up with the controllers.
    pub moves_controllers: bool,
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
        let has_laggard =
            targets.any(
                |target| match (target.facts.version(), &target.desired.version) {
                    (Some(from), Some(to)) => target.facts.joined() && to.minor > from.minor + 1,
                    _ => false,
                },
            );
        has_laggard || self.purpose.hop().is_some() || self.inputs.history.has(Replan::Hopped)
    }

    /// Once the controllers have a version, and before the workers do.
    pub(super) fn await_daemon_sets(&self) -> Option<Phase> {
        let upgrades = self.changed().any(|one| one.plan.action == Action::Upgrade);
        if !upgrades || !self.catches_up() {
            return None;
        }
        let step = ClusterStep::AwaitDaemonSets(self.inputs.cluster.options.health_timeout);
        Phase::on_cluster(PhaseName::AwaitDaemonSets, vec![step])
    }

    /// An earlier run may have stopped between a hop's last controller and its DaemonSets.
    pub(super) fn await_last_hop(&self) -> Option<Phase> {
        let Inputs {
            observed, history, ..
        } = self.inputs;
        let versions = observed
            .joined_controllers()
            .filter_map(|(_, facts)| facts.version());
        let minors: BTreeSet<u32> = versions.map(|version| version.minor).collect();
        let nodes = observed.nodes.value()?.values();
        let oldest_kubelet = nodes.filter_map(Node::kubelet_version).min()?;
        let is_between_hops = minors.len() == 1 && minors.first() > Some(&oldest_kubelet.minor);
        let rolls = self.in_wave(Wave::RollControllers).next().is_some();
        if is_between_hops && rolls && self.hops.is_empty() && !history.has(Replan::Hopped) {
            self.await_daemon_sets()
        } else {
            None
        }
    }
}
