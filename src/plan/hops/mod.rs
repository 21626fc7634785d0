//! An upgrade across several minor versions. Each version on the way is a *hop*, and a round of its own.
//!
//! `route` finds the hops from what the hosts run, so a run that was cut short resumes at its hop.
//! A hop is then an ordinary apply, of the file as `file` narrows it to that version. `round` plans
//! every hop, and has its k0s asked, before the first is taken.

pub mod check;
pub mod daemon_sets;
mod file;
mod images;
pub mod round;
pub mod route;

use std::collections::BTreeSet;

use super::HopPlan;
use super::diff::Target;
use crate::config::{Binary, Cluster, Content, Host, HostId, Via};
use crate::facts::HostFacts;
use crate::k0s::Version;

/// One version on the way, and the hosts that take it.
#[derive(Clone)]
pub struct Hop<'a> {
    pub version: Version,
    /// What the file says of it.
    pub via: Option<&'a Via>,
    pub hosts: BTreeSet<HostId>,
    /// Not so where only workers catch up with the controllers.
    pub moves_controllers: bool,
}

impl Hop<'_> {
    /// Where a host gets this version; `None` if the file gives it no way. The binary on its disk
    /// does not outlast any of the `earlier` hops that it takes.
    fn binary_for(&self, host: &Host, facts: &HostFacts, earlier: &[Hop]) -> Option<Binary> {
        let keeps_binary = !earlier.iter().any(|hop| hop.hosts.contains(&host.id));
        match (&host.binary, self.via.and_then(|via| via.binary.as_ref())) {
            _ if keeps_binary && facts.disk_version().as_ref() == Some(&self.version) => {
                Some(Binary::Existing)
            }
            (Binary::Existing, _) => None,
            (_, Some(path)) => Some(Binary::Local(path.clone())),
            (own, None) => own.names_the_version().then(|| own.clone()),
        }
    }

    /// A host's image bundles for this version: those that `via` lists, or else its own that have
    /// the version in their URL.
    fn bundles_for(&self, host: &Host, target: &Target) -> Vec<Content> {
        if let Some(via) = self.via.filter(|via| !via.images.is_empty()) {
            return via.images.clone();
        }
        let bundles = host
            .files
            .iter()
            .filter(|file| target.is_bundle(&file.path));
        let contents = bundles.map(|file| file.content.clone());
        contents.filter(Content::names_the_version).collect()
    }

    pub fn describe(&self, cluster: &Cluster) -> HopPlan {
        let hosts = self.hosts.iter().map(|id| &cluster[*id]);
        let (controllers, workers): (Vec<&Host>, Vec<&Host>) =
            hosts.partition(|host| host.role.is_controller());
        let [controllers, workers] = [controllers, workers]
            .map(|hosts| hosts.iter().map(|host| host.name.clone()).collect());
        HopPlan {
            version: self.version.clone(),
            controllers,
            workers,
        }
    }
}
