//! Whether a running worker has the profile that it is to be served.

use crate::config::Host;
use crate::plan::diff::RunningK0s;
use crate::plan::{Reason, ReasonKind};
use crate::render::worker_profiles::{self, Served};
use crate::render::{ClusterInputs, ServedHashes, stamp};

/// The profile's own values. A process without a stamp is taken to have those that are served.
fn values(running: &RunningK0s, shared: &ClusterInputs) -> Option<Reason> {
    let desired = &running.target.desired;
    let name = worker_profiles::name(&desired.flags);
    let hash = desired.stamp.input(stamp::PROFILE)?;
    let had = match running.stamped(stamp::PROFILE) {
        Some(stamped) => stamped.to_owned(),
        None => {
            let config = shared.joined_controller?.k0s_config()?;
            Served::in_full(config, &desired.flags).values?
        }
    };
    let statement = format!("the worker profile `{name}` changed");
    (had != hash).then(|| Reason::new(ReasonKind::Profile, statement).toward(hash))
}

/// The profile as a dynamic configuration gives it.
fn in_the_api(running: &RunningK0s, shared: &ClusterInputs) -> Option<Reason> {
    let (edit, flags) = (shared.dynamic.as_ref()?, &running.target.desired.flags);
    let ServedHashes { now, desired } = edit.hashes(flags);
    let had = running.stamped(stamp::SERVED).unwrap_or(&now);
    if had == desired || edit.before.is_null() {
        return None;
    }
    let name = worker_profiles::name(flags);
    let statement = format!("the worker profile `{name}` changes in the dynamic configuration");
    Some(Reason::new(ReasonKind::Profile, statement).toward(desired))
}

/// The settings of k0s.yaml that go into every profile.
fn common_settings(running: &RunningK0s, shared: &ClusterInputs) -> Option<Reason> {
    let desired = &running.target.desired;
    let assumed = shared.profiles.assumed.as_deref();
    let had = running.stamped(stamp::SETTINGS).or(assumed)?;
    let hash = Served::by(
        shared.cluster.config(),
        &desired.flags,
        shared.dynamic_config,
    )
    .settings;
    let statement = match had {
        stamp::NONE if desired.starts_early => return None,
        stamp::NONE => "it may have started with another worker profile",
        _ if had == hash => return None,
        _ => "settings of k0s.yaml that workers read have changed",
    };
    Some(Reason::new(ReasonKind::Profile, statement).toward(hash))
}

/// Why a host has to restart for its worker profile.
pub fn reasons(running: &RunningK0s, host: &Host, shared: &ClusterInputs) -> Vec<Reason> {
    if !host.role.runs_pods() || shared.cluster.k0s_config.is_none() {
        return Vec::new();
    }
    let rest = in_the_api(running, shared).or_else(|| common_settings(running, shared));
    values(running, shared).into_iter().chain(rest).collect()
}
