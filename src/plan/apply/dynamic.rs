//! Gets the file's settings into the configuration in the API, and follows the charts that they change.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Draft, HostDraft, Purpose, Target};
use crate::config::HostId;
use crate::facts::objects::ObjectId;
use crate::facts::{Chart, Known};
use crate::k0s::config::{self as k0s_config, CHARTS};
use crate::k0s::effects;
use crate::k0s::requirements::FAIL_CGROUP_V1;
use crate::k0s::{Version, dynamic};
use crate::plan::reason::setting_changes;
use crate::plan::{
    ChartChange, ClusterStep, Inputs, Notes, ObjectAction, ObjectPlan, Phase, PhaseName, Reason,
    ReasonKind,
};
use crate::render::DynamicEdit;
use crate::text::some_of;

/// k0s's own, for a chart that gives none.
const HELM_TIMEOUT: Duration = Duration::from_secs(600);
/// k0s tries a new chart again and again, as it may need the definitions of another.
const INSTALL_PATIENCE: Duration = Duration::from_secs(30);

fn changes(edit: &DynamicEdit) -> Vec<Reason> {
    setting_changes(
        &dynamic::settings(&edit.before),
        &dynamic::settings(&edit.after),
    )
}

fn text<'a>(chart: &'a Value, key: &str) -> &'a str {
    chart[key].as_str().unwrap_or_default().trim()
}

/// The charts that Helm gets to work on.
fn changed_charts(edit: &DynamicEdit) -> Vec<&Value> {
    if !edit.is_stored || edit.is_new {
        return Vec::new();
    }
    let old = k0s_config::items(&edit.before, CHARTS);
    let is_as_it_was = |chart: &Value| {
        let keys = ["name", "namespace", "values", "version"];
        old.iter()
            .any(|old| keys.iter().all(|key| text(old, key) == text(chart, key)))
    };
    let charts = k0s_config::items(&edit.after, CHARTS).iter();
    charts.filter(|chart| !is_as_it_was(chart)).collect()
}

/// The configuration belongs to no host, so a run that is narrowed to some leaves it alone. So does a
/// hop, as the file is written for the last version.
pub(super) fn edit(
    inputs: Inputs,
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
    DynamicEdit::new(inputs.cluster, inputs.observed, may_store, upgrades)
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
        draft.notes.warn_all(why);
    }
}

impl Draft<'_> {
    fn stored_edit(&self) -> Option<&DynamicEdit> {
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

    /// Before the controllers restart; or after, if `is_late`.
    pub(super) fn store_settings(&self, is_late: bool) -> Option<Phase> {
        let edit = self.stored_edit().filter(|edit| edit.is_late == is_late)?;
        let starts_controller =
            |one: &HostDraft| one.host.role.is_controller() && one.plan.action.is_disruptive();
        if edit.is_new && !self.hosts.iter().any(starts_controller) {
            return None;
        }
        let step = ClusterStep::StoreSettings {
            settings: edit.settings.clone(),
            patience: (!edit.is_new).then_some(self.inputs.cluster.options.health_timeout),
        };
        Phase::on_cluster(PhaseName::StoreConfig, vec![step])
    }

    fn runs_helm(&self) -> bool {
        !self
            .inputs
            .cluster
            .controllers()
            .any(|host| host.flags.disables("helm"))
    }

    fn known_chart(&self, name: &str) -> Option<&Chart> {
        self.inputs.observed.charts.value()?.get(name)
    }

    fn chart_change(&self, chart: &Value) -> ChartChange {
        let name = text(chart, "name");
        let known = self.known_chart(name);
        let timeout = humantime::parse_duration(text(chart, "timeout")).ok();
        let timeout = timeout
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(HELM_TIMEOUT);
        ChartChange {
            name: name.to_owned(),
            version: text(chart, "version").to_owned(),
            values: text(chart, "values").to_owned(),
            keeps_values: known
                .is_some_and(|known| known.spec.values.trim() == text(chart, "values")),
            last_try: known
                .map(|chart| chart.status.updated.clone())
                .unwrap_or_default(),
            // Helm may take as long to roll a release back as it waited for it.
            timeout: 2 * timeout + self.inputs.cluster.options.health_timeout,
            patience: if known.is_some() {
                Duration::ZERO
            } else {
                INSTALL_PATIENCE
            },
        }
    }

    /// Last, as Helm waits for a chart's pods, and those need their nodes.
    pub(super) fn await_charts(&self) -> Option<Phase> {
        if !self.runs_helm() {
            return None;
        }
        let charts = changed_charts(self.stored_edit()?).into_iter();
        let steps = charts.map(|chart| ClusterStep::AwaitChart(self.chart_change(chart)));
        Phase::on_cluster(PhaseName::AwaitCharts, steps.collect())
    }
}

fn failed_charts(draft: &Draft, edit: &DynamicEdit, notes: &mut Notes) {
    let changed = changed_charts(edit);
    for chart in k0s_config::items(&edit.settings, CHARTS) {
        let name = text(chart, "name");
        if changed.iter().any(|chart| text(chart, "name") == name) {
            continue;
        }
        let Some(known) = draft.known_chart(name) else {
            continue;
        };
        let error = &known.status.error;
        let failure = format!(
            "the chart {name} differs from the config until a change to it succeeds. Helm: {error}"
        );
        // Work on some hosts, or on their systems, does not depend on it.
        let is_this_runs = edit.is_followed
            && !draft.inputs.observed.is_narrowed()
            && !draft.request.intent.restart;
        if !known.has_tried_its_values() {
            notes.warn_all(format!("Helm has yet to finish with the chart {name}"));
        } else if !error.is_empty() && is_this_runs {
            notes.block_all(failure);
        } else if !error.is_empty() {
            notes.warn_all(failure);
        }
    }
}

/// Said once: the controllers' k0s.yaml is all that knows what the file used to set.
fn dropped_settings(draft: &Draft, edit: &DynamicEdit, notes: &mut Notes) {
    let (file, stored) = (
        dynamic::settings(&edit.settings),
        dynamic::settings(&edit.after),
    );
    let on_disk = draft.served.configs().next().map(dynamic::settings);
    let mut dropped: Vec<String> = on_disk.unwrap_or_default().into_keys().collect();
    dropped.retain(|path| {
        !dynamic::stays_in_the_file(path) && !file.contains_key(path) && stored.contains_key(path)
    });
    if !dropped.is_empty() {
        notes.warn_all(format!(
            "the dynamic configuration keeps settings that are no longer in the config: {}; `muster config edit` removes them",
            some_of(dropped, 4)
        ));
    }
}

fn postponed(draft: &Draft, edit: &DynamicEdit, notes: &mut Notes) {
    let paths = some_of(changes(edit).into_iter().map(|change| change.subject), 4);
    let until = if edit.is_followed {
        "an apply of every host"
    } else {
        "the next edit of the file's cluster-wide settings, which stores them all"
    };
    notes.warn_all(format!(
        "the dynamic configuration differs from the file in {paths}, and stays so until {until}"
    ));
    for one in draft.changed().filter(|one| one.host.role.runs_pods()) {
        if one.plan.action.starts_k0s() && edit.is_followed && edit.concerns(&one.host.flags) {
            notes.refuse(
                one.host,
                "the API still serves its old worker profile; leave out --hosts",
            );
        }
    }
}

/// Whether the edit has something without which a new minor version does not start.
fn is_needed_by_new_version(edit: &DynamicEdit) -> bool {
    let gates = |config| k0s_config::items(config, "/spec/featureGates");
    let is_kept = |old: &Value| {
        gates(&edit.after)
            .iter()
            .any(|gate| gate["name"] == old["name"])
    };
    !gates(&edit.before).iter().all(is_kept)
        || changes(edit)
            .iter()
            .any(|change| change.subject.ends_with(FAIL_CGROUP_V1))
}

fn stored(draft: &Draft, edit: &DynamicEdit, notes: &mut Notes) {
    let mut controllers = draft
        .upgraded_controllers()
        .filter_map(|one| one.target.as_ref());
    if controllers.any(Target::changes_minor_version) && is_needed_by_new_version(edit) {
        notes.refuse_all(format!(
            "the new version would start before the dynamic configuration has lost its old feature gates, \
             or has `{FAIL_CGROUP_V1}`. Apply that edit first, with --k0s-version at the present version"
        ));
    }
    for change in effects::fixed_changes(&edit.before, &edit.after) {
        notes.refuse_fixed(change);
    }
    for host in draft
        .inputs
        .cluster
        .hosts
        .iter()
        .filter(|host| host.maintenance)
    {
        if host.role.runs_pods() && edit.concerns(&host.flags) {
            notes.warn(host, "it gets its new worker profile only when it starts; once it is back, `muster restart` it");
        }
    }
}

pub(super) fn check(draft: &Draft, notes: &mut Notes) {
    let (Some(edit), observed) = (&draft.dynamic, draft.inputs.observed) else {
        return;
    };
    if let Known::Unknown(cause) = &observed.cluster_config
        && observed.control_plane.has_ready_api()
    {
        notes.block_all(format!(
            "the dynamic configuration is not compared with the file: {cause}"
        ));
    }
    if observed.cluster_config.value().is_none() || draft.purpose.hop().is_some() {
        return;
    }
    if edit.is_stored {
        stored(draft, edit, notes);
    } else if edit.before != edit.after {
        postponed(draft, edit, notes);
    }
    for path in dynamic::left_out(&edit.before, &edit.settings) {
        notes.warn_all(format!(
            "{path} is not stored: the API takes an `image` only with its `version`"
        ));
    }
    if let Some(cause) = observed.charts.cause() {
        notes.warn_all(format!(
            "whether the charts are installed is not known: {cause}"
        ));
    }
    if let Some(why) = &observed.config_failure {
        notes.warn_all(format!(
            "k0s does not follow the dynamic configuration as it is: {why}"
        ));
    }
    dropped_settings(draft, edit, notes);
    failed_charts(draft, edit, notes);
}
