//! What the file asks of the configuration in the API.

use serde_json::Value;

use super::k0s_yaml::HEADER;
use super::profile::Served;
use crate::config::Cluster;
use crate::facts::{HostFacts, Known, Observed};
use crate::k0s::{Flags, dynamic};

/// The first release left the API to `config edit`, so a file of that time may be out of date. It
/// is followed from its next edit on, and each controller's k0s.yaml then says so.
pub(super) const FOLLOWED: &str = "# The dynamic configuration follows these settings.\n";

/// The dynamic configuration, before and after a run.
#[derive(Clone, Default)]
pub struct DynamicEdit {
    /// The file's settings that live in the API.
    pub settings: Value,
    pub before: Value,
    pub after: Value,
    /// Whether the API is to have the file's settings.
    pub is_followed: bool,
    /// Whether this run gives them to it.
    pub is_stored: bool,
    /// Whether k0s has yet to make the configuration, from a controller's k0s.yaml.
    pub is_new: bool,
    /// Whether the controllers come first, as the API needs their new version or flag.
    pub is_late: bool,
}

fn is_unedited_since_first_release(facts: &HostFacts, settings: &Value, cluster: &Cluster) -> bool {
    let text = facts.text(&facts.paths.config).unwrap_or_default();
    let on_disk = facts.k0s_config().unwrap_or_default();
    text.starts_with(HEADER)
        && !text.contains(FOLLOWED)
        && dynamic::settings(&dynamic::cluster_wide(&on_disk, cluster.version.as_ref()))
            == dynamic::settings(settings)
}

impl DynamicEdit {
    /// `None` unless the file asks for a dynamic configuration, and gives settings. The run may
    /// store them only if `may_store`.
    pub fn new(
        cluster: &Cluster,
        observed: &Observed,
        may_store: bool,
        upgrades: bool,
    ) -> Option<Self> {
        let config = cluster
            .k0s_config
            .as_ref()
            .filter(|_| cluster.dynamic_config)?;
        let settings = dynamic::cluster_wide(config, cluster.version.as_ref());
        let controllers: Vec<&HostFacts> = observed
            .joined_controllers()
            .map(|(_, facts)| facts)
            .collect();
        let is_unedited =
            |facts: &&HostFacts| is_unedited_since_first_release(facts, &settings, cluster);
        let is_new = observed.cluster_config.is_absent();
        let is_followed = is_new || controllers.is_empty() || !controllers.iter().all(is_unedited);
        let (before, after) = match &observed.cluster_config {
            Known::Is(live) => (live.clone(), dynamic::overlaid(live, &settings)),
            Known::Absent => {
                let on_disk = controllers.iter().find_map(|facts| facts.k0s_config());
                (on_disk.unwrap_or_else(|| config.clone()), config.clone())
            }
            Known::Unknown(_) => Default::default(),
        };
        Some(Self {
            is_stored: may_store && is_followed && (is_new || before != after),
            is_late: is_new || upgrades,
            settings,
            before,
            after,
            is_followed,
            is_new,
        })
    }

    /// Whether a worker with these flags would be served something else.
    pub fn concerns(&self, flags: &Flags) -> bool {
        let exists = |config| {
            crate::k0s::config::profile_names(config).contains(&super::profile::name(flags))
        };
        Served::by(&self.before, flags, false) != Served::by(&self.after, flags, false)
            || exists(&self.before) != exists(&self.after)
    }

    pub fn reaches(&self, flags: &Flags) -> bool {
        self.is_stored && self.concerns(flags)
    }

    /// Whether it changes a setting that the controllers also read from their files.
    pub fn changes_settings_in_both(&self) -> bool {
        let [before, after] = [&self.before, &self.after].map(|config| {
            let mut settings = dynamic::settings(config);
            settings.retain(|path, _| dynamic::is_in_both(path));
            settings
        });
        self.is_stored && before != after
    }
}
