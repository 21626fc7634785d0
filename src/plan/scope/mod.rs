//! The second stage: which hosts go, in what order, and why the others wait.

pub mod canary;
mod unknowns;
pub mod whole;
mod work;

use serde_json::Value;
pub use work::{HostWork, Turn};

use super::diff::{Diff, ObjectWork};
use super::hops::Hop;
use super::policy::quorum::Quorum;
use super::{Action, Findings, Inputs, Need, Replan, Wave};
use crate::config::HostId;
use crate::k0s::Version;
use crate::render::{DynamicEdit, Timing};

/// The part of a diff that a run takes on.
#[derive(Clone)]
pub struct Scope<'a> {
    pub inputs: Inputs<'a>,
    pub diff: &'a Diff<'a>,
    /// Every host, in rollout order.
    pub hosts: Vec<HostWork<'a>>,
    /// What has to come first, where an upgrade crosses several minor versions.
    pub hops: Vec<Hop<'a>>,
    /// Whether the dynamic configuration gets the file's settings.
    pub stores_settings: bool,
    pub applies_manifests: bool,
    /// Why work is left out.
    pub findings: Findings,
    pub needs: Vec<Need>,
}

impl<'a> Scope<'a> {
    pub fn host(&self, id: HostId) -> Option<&HostWork<'a>> {
        self.hosts.iter().find(|work| work.host.id == id)
    }

    pub fn hosts_where(
        &self,
        picks: impl Fn(&HostWork) -> bool,
    ) -> impl Iterator<Item = &HostWork<'a>> {
        self.hosts.iter().filter(move |work| picks(work))
    }

    pub fn changed(&self) -> impl Iterator<Item = &HostWork<'a>> {
        self.hosts.iter().filter(|work| work.action != Action::None)
    }

    pub fn with_action(&self, action: Action) -> impl Iterator<Item = &HostWork<'a>> {
        self.hosts.iter().filter(move |work| work.action == action)
    }

    pub fn in_wave(&self, wave: Wave) -> impl Iterator<Item = &HostWork<'a>> {
        self.hosts.iter().filter(move |work| work.wave() == wave)
    }

    pub fn in_waves<'s>(&'s self, waves: &'s [Wave]) -> impl Iterator<Item = &'s HostWork<'a>> {
        waves.iter().flat_map(|wave| self.in_wave(*wave))
    }

    pub fn quorum(&self) -> Quorum {
        Quorum::new(&self.inputs.observed.control_plane, self.diff.topology)
    }

    pub fn has_wave(&self, wave: Wave) -> bool {
        self.in_wave(wave).next().is_some()
    }

    pub fn upgraded_controllers(&self) -> impl Iterator<Item = &HostWork<'a>> {
        self.with_action(Action::Upgrade)
            .filter(|work| work.host.role.is_controller())
    }

    /// The newest k0s that a controller of the cluster has.
    pub fn newest_installed(&self) -> Option<Version> {
        let controllers = self.inputs.observed.joined_controllers();
        controllers.filter_map(|(_, facts)| facts.version()).max()
    }

    /// The controllers that join with a newer k0s than the cluster has. They begin an upgrade too.
    pub fn joining_ahead(&self) -> impl Iterator<Item = &HostWork<'a>> {
        let newest = self.newest_installed();
        self.with_action(Action::Install).filter(move |work| {
            work.host.role.is_controller() && newest.is_some() && work.version() > newest.as_ref()
        })
    }

    /// The k0s that the controllers are going to run, if that is known.
    pub fn version(&self) -> Option<&Version> {
        let controllers = self.hosts_where(|work| work.host.role.is_controller());
        controllers
            .min_by_key(|work| (work.version().is_none(), work.host.id))?
            .version()
    }

    /// How many workers the file lets be unavailable at once.
    pub fn worker_budget(&self) -> usize {
        let hosts = self.inputs.cluster.hosts.iter();
        let workers = hosts.filter(|host| !host.role.is_controller() && !host.reset);
        let options = self.inputs.options();
        options.budget.of(workers.count()).min(options.limit)
    }

    pub fn objects(&self) -> Option<&ObjectWork<'a>> {
        self.applies_manifests.then_some(&self.diff.objects)
    }

    /// The edit of the dynamic configuration, if this run stores it.
    pub fn stored_edit(&self) -> Option<&DynamicEdit> {
        if self.stores_settings {
            self.diff.dynamic.as_ref()
        } else {
            None
        }
    }

    /// The dynamic configuration that the controllers have when they restart, if they have one.
    pub fn dynamic_settings(&self) -> Option<&Value> {
        match self.stored_edit() {
            Some(edit) if edit.timing == Timing::BeforeControllers => Some(&edit.after),
            _ => self.inputs.observed.cluster_config.value(),
        }
    }

    /// Whether the controllers are only brought back, and the rest is planned once they answer.
    /// Without the API, a plan knows no Node, pod or zone.
    pub fn recovers_quorum_first(&self) -> bool {
        !self.inputs.observed.control_plane.has_ready_api()
            && !self.inputs.done.has(Replan::QuorumRecovered)
            && self.has_wave(Wave::RecoverControllers)
    }

    /// Whether the controllers are restored from a backup before the rest is planned.
    pub fn restores(&self) -> bool {
        self.diff.request.restore.is_some() && self.diff.bootstrap.is_some()
    }
}
