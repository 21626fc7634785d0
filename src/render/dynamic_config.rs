//! What the file asks of the configuration in the API.

use std::collections::BTreeSet;

use serde_json::Value;

use super::notes::Notes;
use super::stamp;
use super::worker_profiles::{self, Served};
use crate::config::Cluster;
use crate::facts::{HostFacts, Known, Observed};
use crate::k0s::dynamic_config::overlay::{self, Overlay, Path};
use crate::k0s::{Flags, config as k0s_config, dynamic_config};

/// When a run stores the settings.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    BeforeControllers,
    /// The API needs their new version or flag.
    AfterControllers,
}

/// The hashes of what a worker is served.
pub struct ServedHashes {
    pub now: String,
    /// After this run.
    pub desired: String,
}

/// The dynamic configuration, before and after a run.
#[derive(Clone, Default)]
pub struct DynamicEdit {
    pub overlay: Overlay,
    pub before: Value,
    pub after: Value,
    /// Whether the API is to have the file's settings.
    pub is_followed: bool,
    /// Whether this run gives them to it.
    pub is_stored: bool,
    /// Whether k0s has yet to make the configuration, from a controller's k0s.yaml.
    pub is_new: bool,
    pub timing: Timing,
}

/// Whether the file is still as it was when it created the cluster, and nothing has held the API to
/// it since. k0sctl leaves the API to `config edit`, so such a file may be out of date. It is
/// followed from its next edit on.
fn has_never_been_followed(facts: &HostFacts, settings: &Value, cluster: &Cluster) -> bool {
    let notes = Notes::of(facts);
    let on_disk = facts.k0s_config().unwrap_or_default();
    let on_disk = dynamic_config::settings(&dynamic_config::cluster_wide(
        on_disk,
        cluster.version.as_ref(),
    ));
    let mut in_file = dynamic_config::settings(settings);
    // Of the cluster-wide settings, k0sctl gives most controllers these alone.
    let is_of_network = |path: &String| path.starts_with("spec.network.");
    if notes.is_none() && on_disk.keys().all(is_of_network) {
        in_file.retain(|path, _| is_of_network(path));
    }
    !notes.is_some_and(|notes| notes.is_followed) && on_disk == in_file
}

fn served(config: &Value, flags: &Flags) -> String {
    let Served { values, settings } = Served::in_full(config, flags);
    let exists = k0s_config::profile_names(config).contains(&worker_profiles::name(flags));
    stamp::hash((values, settings, exists))
}

/// The settings in the API that the file gave, and no longer gives. Until they are on record there,
/// the controllers' k0s.yaml tells what the file gave.
fn abandoned(
    live: &Value,
    settings: &Value,
    controllers: &[&HostFacts],
    cluster: &Cluster,
) -> BTreeSet<Path> {
    let mut given = overlay::recorded(live);
    for facts in controllers {
        let is_followed = Notes::of(facts).is_some_and(|notes| notes.is_followed);
        if is_followed && overlay::recorded(live).is_empty() {
            let on_disk = facts.k0s_config().unwrap_or_default();
            given.extend(overlay::paths(&dynamic_config::cluster_wide(
                on_disk,
                cluster.version.as_ref(),
            )));
        }
    }
    &(&given & &overlay::paths(live)) - &overlay::paths(settings)
}

impl DynamicEdit {
    /// `None` unless the file asks for a dynamic configuration, and gives settings. `store` is
    /// absent for a run that may not store them. One that `prunes` makes the API follow the file.
    pub fn new(
        cluster: &Cluster,
        observed: &Observed,
        store: Option<Timing>,
        prunes: bool,
    ) -> Option<Self> {
        if !cluster.dynamic_config {
            return None;
        }
        let config = cluster.k0s_config.as_ref()?;
        let settings = dynamic_config::cluster_wide(config, cluster.version.as_ref());
        let controllers: Vec<&HostFacts> = observed
            .joined_controllers()
            .map(|(_, facts)| facts)
            .collect();
        let is_unedited = |facts: &&HostFacts| has_never_been_followed(facts, &settings, cluster);
        let is_new = observed.cluster_config.is_absent();
        let prunes = prunes && store.is_some();
        let mut overlay = Overlay {
            settings: settings.clone(),
            prunes,
            ..Overlay::default()
        };
        let is_followed =
            is_new || prunes || controllers.is_empty() || !controllers.iter().all(is_unedited);
        let (before, after) = match &observed.cluster_config {
            Known::Is(live) => {
                let version = controllers.iter().find_map(|facts| facts.version());
                let live = dynamic_config::with_telemetry_spelt_out(live, version.as_ref());
                overlay.abandoned = abandoned(&live, &settings, &controllers, cluster);
                (live.clone(), overlay.applied_to(&live))
            }
            Known::Absent => {
                let on_disk = controllers.iter().find_map(|facts| facts.k0s_config());
                (on_disk.unwrap_or(config).clone(), config.clone())
            }
            Known::Unknown(_) => Default::default(),
        };
        // A setting that the API has already still has to go on record, if there is a record.
        let recorded = overlay::recorded(&before);
        let is_unrecorded = !overlay.abandoned.is_subset(&recorded)
            || (!recorded.is_empty() && !overlay::paths(&settings).is_subset(&recorded));
        Some(Self {
            is_stored: store.is_some()
                && is_followed
                && (is_new || before != after || is_unrecorded),
            timing: if is_new {
                Timing::AfterControllers
            } else {
                store.unwrap_or_default()
            },
            overlay,
            before,
            after,
            is_followed,
            is_new,
        })
    }

    /// Whether a worker with these flags would be served something else.
    pub fn concerns(&self, flags: &Flags) -> bool {
        served(&self.before, flags) != served(&self.after, flags)
    }

    pub fn hashes(&self, flags: &Flags) -> ServedHashes {
        let last = if self.is_stored {
            &self.after
        } else {
            &self.before
        };
        ServedHashes {
            now: served(&self.before, flags),
            desired: served(last, flags),
        }
    }

    pub fn reaches(&self, flags: &Flags) -> bool {
        self.is_stored && self.concerns(flags)
    }

    /// Whether it changes a setting that the controllers also read from their files.
    pub fn changes_settings_in_both(&self) -> bool {
        let [before, after] = [&self.before, &self.after].map(|config| {
            let mut settings = dynamic_config::settings(config);
            settings.retain(|path, _| dynamic_config::is_in_both(path));
            settings
        });
        self.is_stored && before != after
    }
}
