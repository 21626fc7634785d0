//! The worker profile: what a worker reads from the API, once, when it starts.
//!
//! Its stamp has a hash of the profile's own values. It has one of the settings that go into every
//! profile only once those differ from the *assumed* settings, which the controllers had before the
//! first such edit and have in their notes. A hash in every stamp would rewrite the hosts that lack it.

use serde_json::Value;

use super::notes::Notes;
use super::stamp;
use crate::config::Cluster;
use crate::facts::{HostFacts, Observed};
use crate::k0s::{Flags, Version, config as k0s_config, effects};

fn settings_hash(config: &Value, dynamic: bool) -> String {
    stamp::hash(effects::worker_settings(config, dynamic))
}

pub fn name(flags: &Flags) -> &str {
    flags.text("profile").unwrap_or("default")
}

/// The hashes of what one k0s.yaml gives one worker.
#[derive(PartialEq, Eq)]
pub struct Served {
    /// Absent where the profiles are in the dynamic configuration.
    pub values: Option<String>,
    pub settings: String,
}

impl Served {
    /// With all of `config` counted, wherever it is stored.
    pub fn in_full(config: &Value, flags: &Flags) -> Self {
        Self::by(config, flags, false)
    }

    pub fn by(config: &Value, flags: &Flags, dynamic: bool) -> Self {
        let values = k0s_config::worker_profile(config, name(flags));
        Self {
            values: (!dynamic).then(|| stamp::hash(values)),
            settings: settings_hash(config, dynamic),
        }
    }
}

/// What the joined controllers serve now.
#[derive(Default)]
pub struct WorkerProfiles {
    /// The hash of the assumed settings, if they are not the file's.
    pub assumed: Option<String>,
    /// Whether there is just one, and its API answers.
    pub has_one_live_server: bool,
    /// The k0s.yaml of each, and its version.
    controllers: Vec<(Value, Option<Version>)>,
}

impl WorkerProfiles {
    pub fn new(cluster: &Cluster, observed: &Observed, dynamic: bool) -> Self {
        let controllers: Vec<&HostFacts> = observed
            .joined_controllers()
            .filter(|(id, facts)| !cluster[*id].uploads(&facts.paths.config))
            .map(|(_, facts)| facts)
            .collect();
        let mut all = Self {
            has_one_live_server: controllers.len() == 1 && observed.control_plane.has_ready_api(),
            ..Self::default()
        };
        for facts in &controllers {
            let config = facts.settings_in_use();
            all.controllers
                .extend(config.map(|config| (config, facts.version())));
        }
        let noted = controllers
            .iter()
            .find_map(|facts| Notes::of(facts)?.assumed_settings);
        all.assumed = match &cluster.k0s_config {
            Some(config) => {
                let desired = settings_hash(config, dynamic);
                let on_disk = all
                    .controllers
                    .iter()
                    .map(|(old, _)| settings_hash(old, dynamic));
                let mut on_disk: Vec<String> = on_disk.collect();
                // One controller that has the file's settings, and no note, had them all along.
                if on_disk.contains(&desired) {
                    on_disk.clear();
                }
                noted
                    .or(on_disk.pop())
                    .filter(|assumed| *assumed != desired)
            }
            None => noted,
        };
        all
    }

    /// The k0s.yaml of each, but for those that the user uploads.
    pub fn configs(&self) -> impl Iterator<Item = &Value> {
        self.controllers.iter().map(|(config, _)| config)
    }

    /// Whether a controller's own worker might still be served an older profile than `config` gives
    /// it. Each minor version has profiles of its own.
    pub(super) fn may_lag(
        &self,
        config: &Value,
        flags: &Flags,
        version: Option<&Version>,
        dynamic: bool,
    ) -> bool {
        let desired = Served::by(config, flags, dynamic);
        self.controllers.iter().any(|(old, running)| {
            let is_same_minor =
                version.is_none_or(|new| Some(new.line()) == running.as_ref().map(Version::line));
            is_same_minor && Served::by(old, flags, dynamic) != desired
        })
    }
}
