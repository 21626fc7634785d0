//! Edits of k0s.yaml that would break the cluster, or would not take effect.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::Host;
use crate::facts::HostFacts;
use crate::k0s::config::{self as k0s_config, API_ADDRESS};
use crate::k0s::dynamic;
use crate::k0s::effects;
use crate::plan::apply::{Draft, Target, model_controller};
use crate::plan::{Code, Findings};
use crate::render::profile::Served;
use crate::render::revision::{self, Revision};
use crate::text::some_of;

/// Whether some controller started with the file's settings, whatever its disk holds now.
fn runs_already(draft: &Draft) -> bool {
    let mut targets = draft.hosts.iter().filter_map(|one| one.target.as_ref());
    targets.any(|target| {
        let desired = target.desired.revision.input(revision::CONFIG);
        let running = Revision::running(target.facts).unwrap_or_default();
        desired.is_some() && running.input(revision::CONFIG) == desired
    })
}

/// A value that any controller has is no change, which leaves a way back from a half-done edit.
fn fixed_keys(draft: &Draft, new: &Value, findings: &mut Findings) {
    let mut targets = draft.changed().filter_map(|one| one.target.as_ref());
    if !targets.any(|target| target.desired.k0s_yaml.is_some()) || runs_already(draft) {
        return;
    }
    let mut each = draft
        .served
        .configs()
        .map(|old| effects::fixed_changes(old, new));
    let mut changes = each.next().unwrap_or_default();
    for others in each {
        changes.retain(|change| others.iter().any(|other| other.path == change.path));
    }
    for change in changes {
        if !draft.dynamic_config
            || dynamic::stays_in_the_file(&change.path)
            || draft.dynamic.as_ref().is_some_and(|edit| edit.is_new)
        {
            findings.add(change.into());
        }
    }
}

fn unknown_keys(draft: &Draft, new: &Value, findings: &mut Findings) {
    let Some(old) = draft.served.configs().next().map(k0s_config::settings) else {
        return;
    };
    let mut edited = k0s_config::settings(new);
    edited.retain(|path, value| effects::of(path).is_none() && old.get(path) != Some(value));
    if !edited.is_empty() && !draft.dynamic_config {
        findings.add(Code::UnknownSetting.about_cluster(format!(
            "muster does not know what {} affects, so the workers restart too",
            some_of(edited.into_keys(), 4)
        )));
    }
}

/// A worker reads its profile from whichever controller leads, so all of them need the new one first.
fn controllers_left_out(draft: &Draft, new: &Value, findings: &mut Findings) {
    let left_out = draft.hosts.iter().filter(|one| {
        one.plan.skipped && !one.host.reset && !one.host.uploads(one.host.flags.config_path())
    });
    let served: Vec<Value> = left_out
        .filter_map(|one| draft.inputs.observed.facts(one.host.id)?.k0s_config())
        .collect();
    for one in draft.changed() {
        let profile = |config| Served::by(config, &one.host.flags, draft.dynamic_config);
        if one.plan.action.starts_k0s()
            && !one.host.role.is_controller()
            && served.iter().any(|old| profile(old) != profile(new))
        {
            findings.add(Code::StaleProfile.about(
                one.host,
                "the controllers still serve its old worker profile",
            ));
        }
    }
}

/// Without `api.address`, the controllers' certificates lose an address that is not their own.
fn dropped_address(draft: &Draft, new: &Value, findings: &mut Findings) {
    if k0s_config::text(new, API_ADDRESS).is_some() || k0s_config::external_url(new).is_some() {
        return;
    }
    let observed = draft.inputs.observed;
    let old = draft
        .served
        .configs()
        .filter_map(|old| k0s_config::text(old, API_ADDRESS));
    for address in old.collect::<BTreeSet<&str>>() {
        let is_served = k0s_config::strings(new, k0s_config::SANS).contains(&address)
            || observed
                .joined_controllers()
                .any(|(_, facts)| facts.has_address(address))
            || draft
                .inputs
                .cluster
                .controllers()
                .flat_map(Host::addresses)
                .any(|own| own == address);
        let has_workers = draft
            .inputs
            .cluster
            .hosts
            .iter()
            .any(|host| !host.role.is_controller());
        if !is_served && has_workers {
            findings.add(Code::ApiAddressDropped.about_cluster(format!(
                "workers reach the API at {address}, which spec.api.address no longer names"
            )));
        }
    }
}

/// Whether the host's stamp shows that it started with the settings that it is to have.
fn is_vouched_for(target: &Target) -> bool {
    let stamp = Revision::current(target.facts).unwrap_or_default();
    stamp.input(revision::CONFIG) == target.desired.revision.input(revision::CONFIG)
}

/// A k0s.yaml that cannot be read is replaced only by settings that are known to fit the cluster.
fn unreadable_files(draft: &Draft, findings: &mut Findings) {
    let model = model_controller(draft.inputs.observed).map(HostFacts::settings);
    let none_is_known = model.as_ref().and_then(|settings| settings.cause());
    let is_given = draft.inputs.cluster.k0s_config.is_some();
    // `fixed_keys` then holds the file's settings to that controller's.
    if is_given && none_is_known.is_none() {
        return;
    }
    for one in &draft.hosts {
        let Some(target) = &one.target else { continue };
        if target.desired.k0s_yaml.is_none() {
            continue;
        }
        if target.facts.joined() {
            if let Some(cause) = target.facts.settings().cause()
                && !is_vouched_for(target)
            {
                let path = &target.desired.paths.config;
                findings.add(Code::SettingsUnknown.about(one.host, format!(
                    "its settings are not known, as {cause}"
                )).with_fix(format!(
                    "Put the k0s.yaml that it started with at {path} (an empty file for k0s's defaults), or leave the host out with --hosts"
                )));
            }
        } else if !is_given && let Some(cause) = none_is_known {
            findings.add(Code::SettingsUnknown.about(
                one.host,
                format!("it has no settings to copy, as on the other controllers {cause}"),
            ));
        }
    }
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) {
    unreadable_files(draft, findings);
    if let Some(new) = &draft.inputs.cluster.k0s_config {
        fixed_keys(draft, new, findings);
        dropped_address(draft, new, findings);
        unknown_keys(draft, new, findings);
        controllers_left_out(draft, new, findings);
    }
}
