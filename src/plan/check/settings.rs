//! Edits of k0s.yaml that would break the cluster, or would not take effect.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::Host;
use crate::facts::HostFacts;
use crate::k0s::config::{self as k0s_config, API_ADDRESS};
use crate::k0s::dynamic_config;
use crate::k0s::effects;
use crate::plan::diff::Target;
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings};
use crate::render::stamp::{self, Stamp};
use crate::text::some_of;

/// Whether some controller started with the file's settings, whatever its disk holds now.
fn runs_already(scope: &Scope) -> bool {
    let mut targets = scope.hosts.iter().filter_map(|work| work.target);
    targets.any(|target| {
        let desired = target.desired.stamp.input(stamp::CONFIG);
        let running = Stamp::running(target.facts).unwrap_or_default();
        desired.is_some() && running.input(stamp::CONFIG) == desired
    })
}

/// A value that any controller has is no change, which leaves a way back from a half-done edit.
fn fixed_keys(scope: &Scope, new: &Value, findings: &mut Findings) {
    let mut targets = scope.changed().filter_map(|work| work.target);
    if !targets.any(|target| target.desired.k0s_yaml.is_some()) || runs_already(scope) {
        return;
    }
    let mut each = scope
        .diff
        .served
        .configs()
        .map(|old| effects::fixed_changes(old, new));
    let mut changes = each.next().unwrap_or_default();
    for others in each {
        changes.retain(|change| others.iter().any(|other| other.path == change.path));
    }
    for change in changes {
        if !scope.diff.dynamic_config
            || dynamic_config::stays_in_the_file(&change.path)
            || scope.diff.dynamic.as_ref().is_some_and(|edit| edit.is_new)
        {
            findings.add(change.into());
        }
    }
}

fn unknown_keys(scope: &Scope, new: &Value, findings: &mut Findings) {
    let Some(old) = scope.diff.served.configs().next().map(k0s_config::settings) else {
        return;
    };
    let mut edited = k0s_config::settings(new);
    edited.retain(|path, value| effects::of(path).is_none() && old.get(path) != Some(value));
    if !edited.is_empty() && !scope.diff.dynamic_config {
        findings.add(Code::UnknownSetting.about_cluster(format!(
            "muster does not know what {} affects, so the workers restart too",
            some_of(edited.into_keys(), 4)
        )));
    }
}

/// Without `api.address`, the controllers' certificates lose an address that is not their own.
fn dropped_address(scope: &Scope, new: &Value, findings: &mut Findings) {
    if k0s_config::text(new, API_ADDRESS).is_some() || k0s_config::external_url(new).is_some() {
        return;
    }
    let observed = scope.inputs.observed;
    let old = scope
        .diff
        .served
        .configs()
        .filter_map(|old| k0s_config::text(old, API_ADDRESS));
    for address in old.collect::<BTreeSet<&str>>() {
        let is_served = k0s_config::strings(new, k0s_config::SANS).contains(&address)
            || observed
                .joined_controllers()
                .any(|(_, facts)| facts.has_address(address))
            || scope
                .inputs
                .cluster
                .controllers()
                .flat_map(Host::addresses)
                .any(|own| own == address);
        let has_workers = scope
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
    let stamp = Stamp::current(target.facts).unwrap_or_default();
    stamp.input(stamp::CONFIG) == target.desired.stamp.input(stamp::CONFIG)
}

/// A k0s.yaml that cannot be read is replaced only by settings that are known to fit the cluster.
fn unreadable_files(scope: &Scope, findings: &mut Findings) {
    let model = scope
        .inputs
        .observed
        .model_controller()
        .map(HostFacts::settings);
    let none_is_known = model.as_ref().and_then(|settings| settings.cause());
    let is_given = scope.inputs.cluster.k0s_config.is_some();
    // `fixed_keys` then holds the file's settings to that controller's.
    if is_given && none_is_known.is_none() {
        return;
    }
    for work in &scope.hosts {
        let Some(target) = work.target else { continue };
        if target.desired.k0s_yaml.is_none() {
            continue;
        }
        if target.facts.joined() {
            if let Some(cause) = target.facts.settings().cause()
                && !is_vouched_for(target)
            {
                let path = &target.desired.paths.config;
                findings.add(Code::SettingsUnknown.about(work.host, format!(
                    "its settings are not known, as {cause}"
                )).with_fix(format!(
                    "Put the k0s.yaml that it started with at {path} (an empty file for k0s's defaults), or leave the host out with --hosts"
                )));
            }
        } else if !is_given && let Some(cause) = none_is_known {
            findings.add(Code::SettingsUnknown.about(
                work.host,
                format!("it has no settings to copy, as on the other controllers {cause}"),
            ));
        }
    }
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    unreadable_files(scope, &mut findings);
    if let Some(new) = &scope.inputs.cluster.k0s_config {
        fixed_keys(scope, new, &mut findings);
        dropped_address(scope, new, &mut findings);
        unknown_keys(scope, new, &mut findings);
    }
    findings
}
