//! Follows the Helm charts that an edit of the dynamic configuration changes.

use std::time::Duration;

use serde_json::Value;

use super::Draft;
use crate::facts::Chart;
use crate::k0s::config::{self as k0s_config, CHARTS};
use crate::plan::{ChartChange, ClusterStep, Code, Findings, Phase, PhaseName};
use crate::render::DynamicEdit;

/// k0s's own, for a chart that gives none.
const HELM_TIMEOUT: Duration = Duration::from_secs(600);
/// k0s tries a new chart again and again, as it may need the definitions of another.
const INSTALL_PATIENCE: Duration = Duration::from_secs(30);

fn text<'a>(chart: &'a Value, key: &str) -> &'a str {
    chart[key].as_str().unwrap_or_default().trim()
}

fn is_same_release(old: &Value, new: &Value) -> bool {
    let keys = ["name", "namespace", "values", "version"];
    keys.iter().all(|key| text(old, key) == text(new, key))
}

/// The charts that Helm gets to work on.
fn changed_charts(edit: &DynamicEdit) -> Vec<&Value> {
    if !edit.is_stored || edit.is_new {
        return Vec::new();
    }
    let old = k0s_config::items(&edit.before, CHARTS);
    let charts = k0s_config::items(&edit.after, CHARTS).iter();
    charts
        .filter(|chart| !old.iter().any(|old| is_same_release(old, chart)))
        .collect()
}

impl Draft<'_> {
    /// The charts to wait for: those of a new cluster, those that change, and those that Helm has
    /// yet to finish with.
    fn pending_charts<'e>(&self, edit: &'e DynamicEdit) -> Vec<&'e Value> {
        let mut charts = changed_charts(edit);
        // Helm waits for a chart's pods, and those need a node that is Ready.
        let has_nodes = self
            .hosts
            .iter()
            .any(|one| one.host.role.runs_pods() && !one.host.reset);
        if !self.answers_for_settings() || !self.inputs.cluster.options.wait || !has_nodes {
            return charts;
        }
        let is_known = self.inputs.observed.charts.value().is_some();
        for chart in k0s_config::items(&edit.overlay.settings, CHARTS) {
            let is_tried = self
                .known_chart(text(chart, "name"))
                .is_some_and(Chart::has_tried_its_values);
            let is_listed = charts.iter().any(|listed| listed["name"] == chart["name"]);
            if (edit.is_new || (is_known && !is_tried)) && !is_listed {
                charts.push(chart);
            }
        }
        charts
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
        let charts = self.pending_charts(self.dynamic.as_ref()?).into_iter();
        let steps = charts.map(|chart| ClusterStep::AwaitChart(self.chart_change(chart)));
        Phase::on_cluster(PhaseName::AwaitCharts, steps.collect())
    }
}

pub(super) fn check(draft: &Draft, edit: &DynamicEdit, findings: &mut Findings) {
    let changed = changed_charts(edit);
    for chart in k0s_config::items(&edit.overlay.settings, CHARTS) {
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
        if known.has_tried_its_values() && !error.is_empty() {
            let finding = Code::ChartFailed.about_cluster(failure);
            findings.add(finding.warning_unless(draft.answers_for_settings()));
        }
    }
}
