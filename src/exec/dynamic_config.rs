//! Stores the file's settings in the dynamic configuration, and follows what k0s makes of them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::context::Context;
use super::error::{StepError, patiently};
use crate::facts::Chart;
use crate::k0s::dynamic;
use crate::kube::{Api, ApiError, Reconciled};
use crate::plan::ChartChange;
use crate::retry::{self, Progress};

/// The configuration as it was and as it is; `None` if nothing had to change.
async fn lay_over(api: &Api, settings: &Value) -> Result<Option<(Value, Value)>, ApiError> {
    let Some(live) = api.cluster_config().await? else {
        return Ok(None);
    };
    let wanted = dynamic::overlaid(&live, settings);
    if wanted == live {
        return Ok(None);
    }
    Ok(Some((live, api.store_cluster_config(&wanted).await?)))
}

async fn verdict(api: &Api, stored: &Value) -> Result<Progress, StepError> {
    match api.reconciliation(stored).await? {
        Some(Reconciled::Well) => Ok(Progress::Done),
        Some(Reconciled::Badly(why)) => Err(StepError::NotReconciled(why)),
        None => Ok(Progress::waiting(
            "no controller has taken up the new configuration",
        )),
    }
}

/// With `patience`, settings that k0s refuses are taken back.
pub async fn store(
    context: &Context,
    settings: &Value,
    patience: Option<Duration>,
) -> Result<(), StepError> {
    let api = &context.api;
    let is_conflict =
        |error: &ApiError| matches!(error, ApiError::Refused { status: 409, .. }).into();
    let changed = retry::CONFLICT
        .run(async || lay_over(api, settings).await, is_conflict)
        .await?;
    let (Some((before, mut stored)), Some(patience)) = (changed, patience) else {
        return Ok(());
    };
    let outcome = retry::until(
        patience,
        async || patiently(verdict(api, &stored).await),
        |state| context.note(None, state),
    )
    .await;
    if let Err(StepError::NotReconciled(_)) = outcome {
        stored["spec"] = before["spec"].clone();
        api.store_cluster_config(&stored).await?;
    }
    outcome
}

fn has_spec(chart: &Chart, change: &ChartChange) -> bool {
    let lines = |text: &str| Vec::from_iter(text.trim().lines().map(|line| line.trim().to_owned()));
    chart.spec.version == change.version && lines(&chart.spec.values) == lines(&change.values)
}

/// Follows one chart from look to look.
struct Follower<'a> {
    api: &'a Api,
    change: &'a ChartChange,
    /// The last try at the time that the new spec was first seen.
    first_seen: Option<String>,
    failing_since: Option<Instant>,
}

impl Follower<'_> {
    async fn judge_failure(&mut self, chart: &Chart) -> Result<Option<Progress>, StepError> {
        let (change, status) = (self.change, &chart.status);
        // The version is back at the one that is installed. Up to v1.34 k0s then does nothing more.
        if change.keeps_values && !status.version.is_empty() && status.version == change.version {
            self.api.clear_chart_error(&change.name).await?;
            return Ok(Some(Progress::Done));
        }
        let first_seen = self
            .first_seen
            .get_or_insert_with(|| status.updated.clone());
        let may_be_old = change.keeps_values && *first_seen == status.updated;
        if may_be_old
            || self
                .failing_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                < change.patience
        {
            return Ok(None);
        }
        Err(StepError::Chart {
            name: change.name.clone(),
            message: status.error.clone(),
        })
    }

    async fn look(&mut self) -> Result<Progress, StepError> {
        let change = self.change;
        let waiting = Progress::waiting(format!(
            "waiting for Helm to roll out the chart {}",
            change.name
        ));
        let charts = self.api.charts().await?;
        match charts.get(&change.name) {
            Some(chart) if !has_spec(chart, change) || !chart.has_tried_its_values() => Ok(waiting),
            Some(chart) if !chart.status.error.is_empty() => {
                Ok(self.judge_failure(chart).await?.unwrap_or(waiting))
            }
            Some(chart)
                if chart.status.updated != change.last_try
                    || chart.status.version == change.version =>
            {
                Ok(Progress::Done)
            }
            _ => Ok(waiting),
        }
    }
}

pub async fn await_chart(context: &Context, change: &ChartChange) -> Result<(), StepError> {
    let mut follower = Follower {
        api: &context.api,
        change,
        first_seen: None,
        failing_since: None,
    };
    retry::until(
        change.timeout,
        async || patiently(follower.look().await),
        |state| context.note(None, state),
    )
    .await
}
