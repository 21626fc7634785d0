//! Stores the file's settings in the dynamic configuration, and follows what k0s makes of them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::context::Context;
use super::error::StepError;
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
    match api.reconciliation(stored).await {
        Ok(Some(Reconciled::Well)) => Ok(Progress::Done),
        Ok(Some(Reconciled::Badly(why))) => Err(StepError::NotReconciled(why)),
        Ok(None) => Ok(Progress::waiting(
            "no controller has taken up the new configuration",
        )),
        Err(error) if error.is_transient() => Ok(Progress::waiting(error)),
        Err(error) => Err(error.into()),
    }
}

/// With `patience`, settings that k0s refuses are taken back: no controller would start with them.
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
    let look = async || verdict(api, &stored).await;
    let outcome = retry::until(patience, look, |state| context.note(None, state)).await;
    if let Err(StepError::NotReconciled(_)) = outcome {
        stored["spec"] = before["spec"].clone();
        api.store_cluster_config(&stored).await?;
    }
    outcome
}

fn has_tried(chart: &Chart, change: &ChartChange) -> bool {
    let lines = |text: &str| Vec::from_iter(text.trim().lines().map(|line| line.trim().to_owned()));
    chart.spec.version == change.version
        && lines(&chart.spec.values) == lines(&change.values)
        && chart.has_tried_its_values()
        && chart.status.updated != change.last_try
}

pub async fn await_chart(context: &Context, change: &ChartChange) -> Result<(), StepError> {
    let mut failing_since: Option<Instant> = None;
    let waiting = format!("waiting for Helm to roll out the chart {}", change.name);
    let look = async || {
        let charts = match context.api.charts().await {
            Err(error) if error.is_transient() => return Ok(Progress::waiting(error)),
            charts => charts?,
        };
        let Some(chart) = charts
            .get(&change.name)
            .filter(|chart| has_tried(chart, change))
        else {
            return Ok(Progress::waiting(&waiting));
        };
        if chart.status.error.is_empty() {
            return Ok(Progress::Done);
        }
        if failing_since.get_or_insert_with(Instant::now).elapsed() < change.patience {
            return Ok(Progress::waiting(format!(
                "{waiting}: {}",
                chart.status.error
            )));
        }
        Err(StepError::Chart {
            name: change.name.clone(),
            message: chart.status.error.clone(),
        })
    };
    retry::until(change.timeout, look, |state| context.note(None, state)).await
}
