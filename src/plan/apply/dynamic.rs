//! Gets the file's settings into the configuration in the API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Draft, HostDraft, Purpose, Target, charts};
use crate::config::HostId;
use crate::facts::Known;
use crate::facts::objects::ObjectId;
use crate::k0s::config as k0s_config;
use crate::k0s::effects;
use crate::k0s::requirements::FAIL_CGROUP_V1;
use crate::k0s::{Version, dynamic};
use crate::plan::reason::setting_changes;
use crate::plan::{
    ClusterStep, Code, Finding, Findings, Inputs, Intent, ObjectAction, ObjectPlan, Phase,
    PhaseName, Prunable, Reason, ReasonKind, Severity,
};
use crate::render::{DynamicEdit, Timing};
use crate::text::some_of;

pub(super) fn changes(edit: &DynamicEdit) -> Vec<Reason> {
    setting_changes(
        &dynamic::settings(&edit.before),
        &dynamic::settings(&edit.after),
    )
}

/// The configuration belongs to no host, so a run that is narrowed to some leaves it alone. So does a
/// hop, as the file is written for the last version.
pub(super) fn edit(
    inputs: Inputs,
    intent: Intent,
    purpose: Purpose,
    versions: &BTreeMap<HostId, Version>,
) -> Option<DynamicEdit> {
    let may_store = !inputs.observed.is_narrowed() && purpose.hop().is_none();
    let mut controllers = inputs.observed.joined_controllers();
    let upgrades = controllers.any(|(id, facts)| {
        versions
            .get(&id)
            .is_some_and(|new| Some(new) != facts.version().as_ref())
    });
    let timing = if upgrades {
        Timing::AfterControllers
    } else {
        Timing::BeforeControllers
    };
    DynamicEdit::new(
        inputs.cluster,
        inputs.observed,
        may_store.then_some(timing),
        intent.prunes(Prunable::Objects),
    )
}

/// A run that stops after its canaries stores the settings only if a canary needs them.
pub(super) fn hold(draft: &mut Draft) {
    let is_needed = draft
        .changed()
        .any(|one| one.plan.has_reason(ReasonKind::Profile));
    if let Some(edit) = &mut draft.dynamic
        && edit.is_stored
        && !edit.is_new
        && !is_needed
    {
        edit.is_stored = false;
        let why = "the dynamic configuration is left for the next apply, as this one stops after the canaries";
        draft.findings.add(Code::HeldForCanaries.about_cluster(why));
    }
}

fn starts_controller(one: &HostDraft) -> bool {
    one.host.role.is_controller() && one.plan.action.is_disruptive()
}

impl Draft<'_> {
    /// Whether the run is to leave the cluster-wide settings in effect. Work on some hosts, or on
    /// their systems, does not depend on them.
    pub(super) fn answers_for_settings(&self) -> bool {
        self.dynamic.as_ref().is_some_and(|edit| edit.is_followed)
            && !self.inputs.observed.is_narrowed()
            && !self.request.intent.restart
            && self.hosts.iter().all(|one| one.held.is_none())
    }

    pub(super) fn stored_edit(&self) -> Option<&DynamicEdit> {
        self.dynamic.as_ref().filter(|edit| edit.is_stored)
    }

    pub(super) fn config_plan(&self) -> Option<ObjectPlan> {
        let edit = self.stored_edit().filter(|edit| !edit.is_new)?;
        let metadata = json!({"namespace": "kube-system", "name": "k0s"});
        let object = json!({"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "metadata": metadata});
        Some(ObjectPlan {
            settings: changes(edit),
            ..ObjectPlan::new(ObjectId::of(&object), ObjectAction::Update, "")
        })
    }

    pub(super) fn store_settings(&self, timing: Timing) -> Option<Phase> {
        let edit = self.stored_edit().filter(|edit| edit.timing == timing)?;
        if edit.is_new && !self.hosts.iter().any(starts_controller) {
            return None;
        }
        let step = ClusterStep::StoreSettings {
            overlay: edit.overlay.clone(),
            lead: self.lead_under(edit).map(Box::new),
            patience: (!edit.is_new).then_some(self.inputs.cluster.options.health_timeout),
        };
        Phase::on_cluster(PhaseName::StoreConfig, vec![step])
    }
}

/// It counts as drift, but for a run that does not deal with the cluster's settings.
fn drift(draft: &Draft, finding: Finding) -> Finding {
    if draft.inputs.observed.is_narrowed() || draft.request.intent.restart {
        finding.with_severity(Severity::Note)
    } else {
        finding
    }
}

fn abandoned(draft: &Draft, edit: &DynamicEdit, findings: &mut Findings) {
    let overlay = &edit.overlay;
    if !overlay.abandoned.is_empty() && !overlay.prunes {
        let paths = some_of(overlay.abandoned.iter().map(|path| path.join(".")), 4);
        let problem = format!(
            "the dynamic configuration keeps settings that are no longer in the config: {paths}"
        );
        findings.add(drift(draft, Code::SettingsAbandoned.about_cluster(problem)));
    }
}

fn postponed(draft: &Draft, edit: &DynamicEdit, findings: &mut Findings) {
    let paths = some_of(changes(edit).into_iter().map(|change| change.subject), 4);
    let mut finding = Code::SettingsDiffer.about_cluster(format!(
        "the dynamic configuration differs from the file in {paths}"
    ));
    if !edit.is_followed {
        finding = finding.with_fix("Correct the file if the cluster is right. Its next edit of a cluster-wide setting stores them all, and so does `--prune=objects`");
    }
    findings.add(drift(draft, finding));
    for one in draft.changed().filter(|one| one.host.role.runs_pods()) {
        if one.plan.action.starts_k0s() && edit.is_followed && edit.concerns(&one.host.flags) {
            findings.add(
                Code::StaleProfile.about(one.host, "the API still serves its old worker profile"),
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

fn stored(draft: &Draft, edit: &DynamicEdit, findings: &mut Findings) {
    let mut controllers = draft
        .upgraded_controllers()
        .filter_map(|one| one.target.as_ref());
    if controllers.any(Target::changes_minor_version) && is_needed_by_new_version(edit) {
        findings.add(Code::EditBeforeUpgrade.about_cluster(format!(
            "the new version would start before the dynamic configuration has lost its old feature gates, \
             or has `{FAIL_CGROUP_V1}`"
        )));
    }
    for change in effects::fixed_changes(&edit.before, &edit.after) {
        findings.add(change.into());
    }
    for host in draft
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

pub(super) fn check(draft: &Draft, findings: &mut Findings) {
    let (Some(edit), observed) = (&draft.dynamic, draft.inputs.observed) else {
        return;
    };
    if let Known::Unknown(cause) = &observed.cluster_config
        && observed.control_plane.has_ready_api()
    {
        findings.add(Code::ObjectsUnknown.about_cluster(format!(
            "the dynamic configuration is not compared with the file: {cause}"
        )));
    }
    if observed.cluster_config.value().is_none() || draft.purpose.hop().is_some() {
        return;
    }
    if edit.is_stored {
        stored(draft, edit, findings);
    } else if edit.before != edit.after {
        postponed(draft, edit, findings);
    }
    for path in dynamic::left_out(&edit.before, &edit.overlay.settings) {
        findings.add(Code::EditWithoutEffect.about_cluster(format!(
            "{path} is not stored: the API takes an `image` only with its `version`"
        )));
    }
    if let Some(cause) = observed.charts.cause() {
        findings.add(Code::ChartsUnknown.about_cluster(format!(
            "whether the charts are installed is not known: {cause}"
        )));
    }
    if let Some(why) = &observed.config_failure {
        findings.add(
            Code::NotReconciled
                .about_cluster(format!(
                    "k0s does not follow the dynamic configuration as it is: {why}"
                ))
                .warning_unless(draft.answers_for_settings() && !edit.is_stored),
        );
    }
    abandoned(draft, edit, findings);
    charts::check(draft, edit, findings);
}
