//! Stores the file's settings in the dynamic configuration, and follows what k0s makes of them.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::leadership;
use crate::api::{Api, ApiError, Reconciled};
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::facts::Chart;
use crate::k0s::dynamic_config::overlay::Overlay;
use crate::plan::{ChartChange, Lead};
use crate::retry::{self, Progress};

/// The configuration before and after a write.
struct StoredChange {
    before: Value,
    after: Value,
}

/// `before` outlives an attempt: a write whose answer was lost is repeated, and conflicts with itself.
async fn try_edit(
    api: &Api,
    change: impl Fn(&Value) -> Value,
    before: &mut Option<Value>,
) -> Result<Option<Value>, ApiError> {
    let Some(live) = api.cluster_config().await? else {
        return Ok(None);
    };
    let desired = change(&live);
    if desired == live {
        return Ok(Some(live));
    }
    *before = Some(live);
    api.store_cluster_config(&desired).await.map(Some)
}

/// `None` if nothing had to change.
async fn edit(
    api: &Api,
    change: impl Fn(&Value) -> Value,
) -> Result<Option<StoredChange>, ApiError> {
    let mut before = None;
    let attempts = retry::CONFLICT.run(
        async || try_edit(api, &change, &mut before).await,
        |error| error.is(409).into(),
    );
    let after = attempts.await?;
    Ok(before
        .zip(after)
        .map(|(before, after)| StoredChange { before, after }))
}

/// `live` without the change from `before` to `after`. What someone has edited since then stays.
fn reverted(live: &Value, before: &Value, after: &Value) -> Value {
    if live == after {
        return before.clone();
    }
    let (Value::Object(fields), Value::Object(_)) = (live, after) else {
        return live.clone();
    };
    let mut fields = fields.clone();
    let keys = [before, after]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys);
    for key in keys {
        match reverted(&live[key], &before[key], &after[key]) {
            Value::Null => fields.remove(key),
            value => fields.insert(key.clone(), value),
        };
    }
    fields.into()
}

impl StoredChange {
    fn taken_back_from(&self, live: &Value) -> Value {
        let mut config = live.clone();
        config["spec"] = reverted(&live["spec"], &self.before["spec"], &self.after["spec"]);
        let [before, after] =
            [&self.before, &self.after].map(|config| &config["metadata"]["annotations"]);
        config["metadata"]["annotations"] =
            reverted(&live["metadata"]["annotations"], before, after);
        config
    }
}

/// Stores the operator's own edit, unless someone else's has got in ahead of it.
pub async fn replace(api: &Api, config: &Value) -> Result<(), ApiError> {
    match api.store_cluster_config(config).await {
        Err(conflict) if conflict.is(409) => match api.cluster_config().await? {
            // The write was repeated, as its answer was lost.
            Some(live) if live["spec"] == config["spec"] => Ok(()),
            _ => Err(conflict),
        },
        stored => stored.map(drop),
    }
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

/// With `patience`, settings are taken back if k0s refuses them, or if nothing can lead with them.
pub async fn store(
    context: &Context,
    overlay: &Overlay,
    lead: Option<&Lead>,
    patience: Option<Duration>,
) -> Result<(), StepError> {
    let api = &context.api;
    let changed = edit(api, |live| overlay.recorded_in(live)).await?;
    let (Some(changed), Some(patience)) = (changed, patience) else {
        return Ok(());
    };
    if changed.before["spec"] == changed.after["spec"] {
        return Ok(());
    }
    let mut outcome = retry::until(
        patience,
        async || wait_out_server_errors(verdict(api, &changed.after).await),
        |state| context.note(None, state),
    )
    .await;
    if let (Ok(()), Some(lead)) = (&outcome, lead) {
        outcome = leadership::prove(context, lead)
            .await
            .map_err(|error| StepError::NotReconciled(error.to_string()));
    }
    if let Err(StepError::NotReconciled(why)) = &outcome
        && let Err(source) = edit(api, |live| changed.taken_back_from(live)).await
    {
        return Err(StepError::NotTakenBack {
            why: why.clone(),
            source,
        });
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
        async || wait_out_server_errors(follower.look().await),
        |state| context.note(None, state),
    )
    .await
}
