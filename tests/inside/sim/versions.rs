//! Kubernetes' rules for versions, and the DaemonSet that k0s updates with its controllers.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::index;
use super::host::{BINARY, version_in};
use super::network::Network;
use super::world::World;

/// k0s takes this long to update its DaemonSet, and each node as long again.
const DAEMON_SET_STEP: Duration = Duration::from_secs(4);

pub struct DaemonSet {
    pub version: String,
    /// Absent for the version that the cluster was created with.
    pub updated_at: Option<Instant>,
    /// Whether a node needs the bundle `images <version>`.
    pub needs_bundles: bool,
}

pub fn minor(version: &str) -> u32 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

impl World {
    /// Of the process, or else of the disk.
    fn version_of(&self, i: usize) -> Option<&str> {
        let host = &self.hosts[i];
        match &host.process {
            Some(process) => Some(process.version()),
            None => version_in(&host.files.get(BINARY)?.text),
        }
    }

    pub fn controller_versions(&self) -> impl Iterator<Item = &str> {
        self.members
            .iter()
            .filter_map(|member| self.version_of(*member))
    }

    /// Call before k0s starts on a host, with the binary that is on its disk.
    pub fn judge_versions(&mut self, i: usize) {
        let new = version_in(&self.hosts[i].files[BINARY].text)
            .unwrap()
            .to_owned();
        let old = self.hosts[i].last_version.replace(new.clone());
        let (Some(lowest), true) = (
            self.controller_versions().map(minor).min(),
            old.as_ref() != Some(&new),
        ) else {
            return;
        };
        if !self.members.contains(&i) && self.hosts[i].service() == Some("k0sworker") {
            let staying = self.members.iter().filter(|member| self.keeps(**member));
            let lowest = staying
                .filter_map(|member| self.version_of(*member))
                .map(minor)
                .min();
            return self.require(
                lowest.is_none_or(|lowest| minor(&new) <= lowest),
                "a kubelet was newer than a controller that stays",
            );
        }
        let from = old.as_deref().map_or(minor(&new), minor);
        self.require(
            minor(&new) >= from,
            "a controller went back a minor version",
        );
        self.require(
            minor(&new) <= from.min(lowest) + 1,
            "the controllers skipped a minor version",
        );
        let workers = (0..self.hosts.len())
            .filter(|other| self.hosts[*other].joined && !self.members.contains(other));
        let oldest = workers
            .filter_map(|worker| self.version_of(worker))
            .map(minor)
            .min();
        self.require(
            oldest.is_none_or(|oldest| oldest + 3 >= minor(&new)),
            "a kubelet fell too far behind",
        );

        let Some(daemon_set) = &self.daemon_set else {
            return;
        };
        let is_first = self
            .controller_versions()
            .all(|version| minor(version) < minor(&new));
        let has_images = !daemon_set.needs_bundles
            || self.nodes.keys().all(|node| {
                self.hosts[index(node)]
                    .images
                    .contains(&format!("images {new}"))
            });
        self.require(
            has_images,
            "the controllers got a version before the nodes had its images",
        );
        self.require(
            !is_first || self.updated_pods() == self.nodes.len(),
            "the controllers left a version before its DaemonSet was rolled out",
        );
    }

    /// The leader may be the last controller to get a version.
    pub fn update_daemon_set(&mut self) {
        if self.daemon_set.is_none() {
            return;
        }
        let version = self.controller_versions().min().map(str::to_owned);
        if let (Some(daemon_set), Some(version)) = (&mut self.daemon_set, version)
            && daemon_set.version != version
        {
            (daemon_set.version, daemon_set.updated_at) =
                (version, Some(Instant::now() + DAEMON_SET_STEP));
        }
    }

    fn updated_pods(&self) -> usize {
        let Some(at) = self
            .daemon_set
            .as_ref()
            .and_then(|daemon_set| daemon_set.updated_at)
        else {
            return self.nodes.len();
        };
        let steps = (at.elapsed().as_secs() / DAEMON_SET_STEP.as_secs()) as usize;
        steps.min(self.nodes.len() - usize::from(self.has_stuck_daemon_set))
    }

    pub fn list_daemon_sets(&self) -> Value {
        let items = self.daemon_set.iter().map(|daemon_set| {
            let size = self.nodes.len();
            let is_applied = daemon_set.updated_at.is_none_or(|at| at <= Instant::now());
            let updated = if is_applied { self.updated_pods() } else { size };
            json!({"metadata": {"name": "konnectivity-agent"}, "status": {"desiredNumberScheduled": size, "updatedNumberScheduled": updated, "numberAvailable": size}})
        });
        let network = self.network.iter().map(Network::daemon_set);
        json!({"items": items.chain(network).collect::<Value>()})
    }
}
