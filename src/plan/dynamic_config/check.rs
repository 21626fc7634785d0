//! What the operator has to know of an edit of the configuration in the API, stored or not.

use serde_json::Value;

use super::charts::{self, answers_for_settings};
use super::diff::changes;
use crate::facts::Known;
use crate::k0s::requirements::FAIL_CGROUP_V1;
use crate::k0s::{config as k0s_config, dynamic_config, effects};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Finding, Findings, Severity};
use crate::render::DynamicEdit;
use crate::text::some_of;

/// Makes a finding a note in a run that does not deal with the cluster's settings. In any other it
/// counts as drift.
fn drift(scope: &Scope, finding: Finding) -> Finding {
    if scope.inputs.is_narrowed() || scope.diff.request.intent.restart {
        finding.with_severity(Severity::Note)
    } else {
        finding
    }
}

fn abandoned(scope: &Scope, edit: &DynamicEdit, findings: &mut Findings) {
    let overlay = &edit.overlay;
    if !overlay.abandoned.is_empty() && !overlay.prunes {
        let paths = some_of(overlay.abandoned.iter().map(|path| path.join(".")), 4);
        let problem = format!(
            "the dynamic configuration keeps settings that are no longer in the config: {paths}"
        );
        findings.add(drift(scope, Code::SettingsAbandoned.about_cluster(problem)));
    }
}

fn postponed(scope: &Scope, edit: &DynamicEdit, findings: &mut Findings) {
    let paths = some_of(changes(edit).into_iter().map(|change| change.subject), 4);
    let mut finding = Code::SettingsDiffer.about_cluster(format!(
        "the dynamic configuration differs from the file in {paths}"
    ));
    if !edit.is_followed {
        finding = finding.with_fix("Correct the file if the cluster is right. Its next edit of a cluster-wide setting stores them all, and so does `--prune=objects`");
    }
    findings.add(drift(scope, finding));
    for work in scope.changed().filter(|work| work.host.role.runs_pods()) {
        if work.action.starts_k0s() && edit.is_followed && edit.concerns(&work.host.flags) {
            findings.add(
                Code::StaleProfile.about(work.host, "the API still serves its old worker profile"),
            );
        }
    }
}

fn gate_names(config: &Value) -> impl Iterator<Item = &Value> {
    let gates = k0s_config::items(config, "/spec/featureGates");
    gates.iter().map(|gate| &gate["name"])
}

/// Whether the edit has something without which a new minor version does not start.
fn is_needed_by_new_version(edit: &DynamicEdit) -> bool {
    !gate_names(&edit.before).all(|old| gate_names(&edit.after).any(|new| new == old))
        || changes(edit)
            .iter()
            .any(|change| change.subject.ends_with(FAIL_CGROUP_V1))
}

fn stored(scope: &Scope, edit: &DynamicEdit, findings: &mut Findings) {
    if scope
        .upgraded_controllers()
        .any(HostWork::changes_minor_version)
        && is_needed_by_new_version(edit)
    {
        findings.add(Code::EditBeforeUpgrade.about_cluster(format!(
            "the new version would start before the dynamic configuration has lost its old feature gates, \
             or has `{FAIL_CGROUP_V1}`"
        )));
    }
    for change in effects::fixed_changes(&edit.before, &edit.after) {
        findings.add(change.into());
    }
    for host in scope
        .inputs
        .cluster
        .hosts
        .iter()
        .filter(|host| host.maintenance)
    {
        if host.role.runs_pods() && edit.concerns(&host.flags) {
            findings.add(
                Code::WorkersNeedRestart
                    .about(host, "it gets its new worker profile only when it starts"),
            );
        }
    }
}

fn check_edit(scope: &Scope, edit: &DynamicEdit, findings: &mut Findings) {
    let observed = scope.inputs.observed;
    if let Known::Unknown(cause) = &observed.cluster_config
        && observed.control_plane.has_ready_api()
    {
        findings.add(Code::ObjectsUnknown.about_cluster(format!(
            "the dynamic configuration is not compared with the file: {cause}"
        )));
    }
    if observed.cluster_config.value().is_none() || scope.diff.purpose.hop().is_some() {
        return;
    }
    if scope.stores_settings {
        stored(scope, edit, findings);
    } else if edit.before != edit.after {
        postponed(scope, edit, findings);
    }
    for path in dynamic_config::left_out(&edit.before, &edit.overlay.settings) {
        findings.add(Code::EditWithoutEffect.about_cluster(format!(
            "{path} is not stored: the API takes an `image` only with its `version`"
        )));
    }
    if let Some(cause) = observed.charts.cause() {
        findings.add(Code::ChartsUnknown.about_cluster(format!(
            "whether the charts are installed is not known: {cause}"
        )));
    }
    if let Some(cause) = observed.config_failure.cause() {
        findings.add(Code::HealthUnknown.about_cluster(format!(
            "whether k0s follows the dynamic configuration is not known: {cause}"
        )));
    }
    if let Some(why) = observed.config_failure.value() {
        findings.add(
            Code::NotReconciled
                .about_cluster(format!(
                    "k0s does not follow the dynamic configuration as it is: {why}"
                ))
                .warning_unless(answers_for_settings(scope, edit) && !scope.stores_settings),
        );
    }
    abandoned(scope, edit, findings);
    charts::check(scope, edit, findings);
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    if scope.diff.dynamic_config && !scope.inputs.cluster.dynamic_config {
        findings.add(
            Code::StaysDynamic
                .about_cluster("the controllers use a dynamic configuration, which stays on"),
        );
    }
    if let Some(edit) = &scope.diff.dynamic {
        check_edit(scope, edit, &mut findings);
    }
    findings
}
