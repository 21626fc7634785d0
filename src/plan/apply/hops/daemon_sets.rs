//! When an upgrade across several minor versions waits for k0s's DaemonSets.

use std::collections::BTreeSet;

use super::Hop;
use crate::config::PreflightCheck;
use crate::facts::resources::Node;
use crate::k0s::Version;
use crate::plan::apply::{Draft, Purpose};
use crate::plan::{Action, ClusterStep, Inputs, Phase, PhaseName, Replan, Wave};

impl<'a> Draft<'a> {
    /// A DaemonSet updates one node at a time, and gets no further than one of these.
    pub(in crate::plan::apply) fn nodes_that_are_down(&self) -> BTreeSet<&str> {
        let observed = self.inputs.observed;
        let nodes = observed.nodes.value().into_iter().flatten();
        let unready = nodes
            .filter(|(_, node)| !node.is_ready())
            .map(|(name, _)| name);
        // A controller that is down is brought back first.
        let stopped = self
            .hosts
            .iter()
            .filter(|one| one.plan.down && !one.host.role.is_controller());
        let stopped = stopped.filter_map(|one| one.plan.node.as_ref());
        let mut down: BTreeSet<&str> = unready.chain(stopped).map(String::as_str).collect();
        for one in self.in_wave(Wave::RecoverControllers) {
            down.retain(|name| one.plan.node.as_deref() != Some(name));
        }
        down.retain(|name| observed.node(name).value().is_some());
        down
    }

    /// Once the controllers have a version, and before the workers do.
    pub(in crate::plan::apply) fn await_daemon_sets(&self) -> Option<Phase> {
        let upgrades = self.changed().any(|one| one.plan.action == Action::Upgrade);
        if !upgrades
            || !self.catches_up()
            || self.skips(PreflightCheck::Daemonsets)
            || !self.nodes_that_are_down().is_empty()
        {
            return None;
        }
        let step = ClusterStep::AwaitDaemonSets(self.inputs.cluster.options.health_timeout);
        Phase::on_cluster(PhaseName::AwaitDaemonSets, vec![step])
    }

    /// The hop that an earlier run took the controllers through, as they are ahead of a kubelet.
    fn last_hop(&self) -> Option<Hop<'a>> {
        let Inputs {
            cluster, observed, ..
        } = self.inputs;
        let versions = observed
            .joined_controllers()
            .filter_map(|(_, facts)| facts.version());
        let versions: BTreeSet<Version> = versions.collect();
        let [version] = <[Version; 1]>::try_from(Vec::from_iter(versions)).ok()?;
        let oldest_kubelet = observed
            .nodes
            .value()?
            .values()
            .filter_map(Node::kubelet_version)
            .min()?;
        (oldest_kubelet.minor < version.minor).then(|| Hop {
            via: cluster
                .options
                .via
                .iter()
                .find(|via| via.version == version),
            version,
            hosts: BTreeSet::new(),
            moves_controllers: true,
        })
    }

    /// That run may have stopped before the DaemonSets were done, as for want of an image that the
    /// file now names.
    pub(in crate::plan::apply) fn finish_last_hop(&self) -> Vec<Phase> {
        let rolls = self.in_wave(Wave::RollControllers).next().is_some();
        let is_resumed = self.purpose == Purpose::Apply && !self.inputs.history.has(Replan::Hopped);
        if rolls
            && is_resumed
            && let Some(wait) = self.await_daemon_sets()
            && let Some(hop) = self.last_hop()
        {
            return self
                .import_images_of(&hop)
                .into_iter()
                .chain([wait])
                .collect();
        }
        Vec::new()
    }
}
