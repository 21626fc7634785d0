//! Follows the Helm charts that an edit of the dynamic configuration changes.

use std::time::Duration;

use serde_json::Value;

use crate::facts::Chart;
use crate::k0s::config::{self as k0s_config, CHARTS};
use crate::plan::scope::{Scope, Turn};
use crate::plan::{ChartChange, ClusterStep, Code, Findings, Inputs, Phase, PhaseName};
use crate::render::DynamicEdit;

/// k0s's own, for a chart that gives none.
const HELM_TIMEOUT: Duration = Duration::from_secs(600);
/// k0s tries a new chart again and again, as it may need the definitions of another.
const INSTALL_PATIENCE: Duration = Duration::from_secs(30);

/// Whether the run is to leave the cluster-wide settings in effect. Work on some hosts, or on their
/// systems, does not depend on them.
pub fn answers_for_settings(scope: &Scope, edit: &DynamicEdit) -> bool {
    edit.is_followed && !scope.inputs.is_narrowed() && !scope.diff.request.intent.restart
}

fn text<'a>(chart: &'a Value, key: &str) -> &'a str {
    chart[key].as_str().unwrap_or_default().trim()
}

fn is_same_release(old: &Value, new: &Value) -> bool {
    let keys = ["name", "namespace", "values", "version"];
    keys.iter().all(|key| text(old, key) == text(new, key))
}

/// The charts that Helm gets to work on.
fn changed_charts<'s>(scope: &'s Scope) -> Vec<&'s Value> {
    let Some(edit) = scope.stored_edit().filter(|edit| !edit.is_new) else {
        return Vec::new();
    };
    let old = k0s_config::items(&edit.before, CHARTS);
    let charts = k0s_config::items(&edit.after, CHARTS).iter();
    charts
        .filter(|chart| !old.iter().any(|old| is_same_release(old, chart)))
        .collect()
}

fn known_chart<'a>(inputs: Inputs<'a>, name: &str) -> Option<&'a Chart> {
    inputs.observed.charts.value()?.get(name)
}

/// The charts to wait for: those of a new cluster, those that change, and those that Helm has yet
/// to finish with.
fn pending_charts<'s>(scope: &'s Scope, edit: &'s DynamicEdit) -> Vec<&'s Value> {
    let inputs = scope.inputs;
    let mut charts = changed_charts(scope);
    // Helm waits for a chart's pods, and those need a node that is Ready.
    let has_nodes = inputs
        .cluster
        .hosts
        .iter()
        .any(|host| host.role.runs_pods() && !host.reset);
    let holds_hosts = scope.hosts.iter().any(|work| work.turn == Turn::Held);
    let answers = answers_for_settings(scope, edit) && !holds_hosts;
    if !answers || !inputs.options().wait || !has_nodes {
        return charts;
    }
    let is_known = inputs.observed.charts.value().is_some();
    for chart in k0s_config::items(&edit.overlay.settings, CHARTS) {
        let is_tried =
            known_chart(inputs, text(chart, "name")).is_some_and(Chart::has_tried_its_values);
        let is_listed = charts.iter().any(|listed| listed["name"] == chart["name"]);
        if (edit.is_new || (is_known && !is_tried)) && !is_listed {
            charts.push(chart);
        }
    }
    charts
}

fn chart_change(inputs: Inputs, chart: &Value) -> ChartChange {
    let name = text(chart, "name");
    let known = known_chart(inputs, name);
    let timeout = humantime::parse_duration(text(chart, "timeout")).ok();
    let timeout = timeout
        .filter(|timeout| !timeout.is_zero())
        .unwrap_or(HELM_TIMEOUT);
    ChartChange {
        name: name.to_owned(),
        version: text(chart, "version").to_owned(),
        values: text(chart, "values").to_owned(),
        keeps_values: known.is_some_and(|known| known.spec.values.trim() == text(chart, "values")),
        last_try: known
            .map(|chart| chart.status.updated.clone())
            .unwrap_or_default(),
        // Helm may take as long to roll a release back as it waited for it.
        timeout: 2 * timeout + inputs.options().health_timeout,
        patience: if known.is_some() {
            Duration::ZERO
        } else {
            INSTALL_PATIENCE
        },
    }
}

/// Waits for the charts. It comes last, as Helm waits for a chart's pods, and those need their nodes.
pub fn await_helm(scope: &Scope) -> Option<Phase> {
    if scope
        .inputs
        .cluster
        .controllers()
        .any(|host| host.flags.disables("helm"))
    {
        return None;
    }
    let charts = pending_charts(scope, scope.diff.dynamic.as_ref()?).into_iter();
    let steps = charts.map(|chart| ClusterStep::AwaitChart(chart_change(scope.inputs, chart)));
    Phase::on_cluster(PhaseName::AwaitCharts, steps.collect())
}

pub fn check(scope: &Scope, edit: &DynamicEdit, findings: &mut Findings) {
    let changed = changed_charts(scope);
    for chart in k0s_config::items(&edit.overlay.settings, CHARTS) {
        let name = text(chart, "name");
        if changed.iter().any(|chart| text(chart, "name") == name) {
            continue;
        }
        let Some(known) = known_chart(scope.inputs, name) else {
            continue;
        };
        let error = &known.status.error;
        let failure = format!(
            "the chart {name} differs from the config until a change to it succeeds. Helm: {error}"
        );
        if known.has_tried_its_values() && !error.is_empty() {
            let finding = Code::ChartFailed.about_cluster(failure);
            findings.add(finding.warning_unless(answers_for_settings(scope, edit)));
        }
    }
}
