//! What comes before any change: looking, planning, locking, and ending an earlier run's turns.

use super::RunError;
use crate::config::select::Selector;
use crate::host::Holder;
use crate::observe::{self, Observed, Survey};
use crate::plan::{self, Intent, Plan, workloads};
use crate::report::Event;
use crate::rollout::lock::LockError;
use crate::rollout::{Failure, Fleet, Left, undo};

pub async fn take(fleet: &Fleet, selector: &Selector) -> Result<Survey, RunError> {
    fleet.phase("observe", fleet.cluster.hosts.len());
    let answered = || (fleet.events)(Event::Observed);
    let survey = async {
        Ok(observe::survey(
            &fleet.cluster,
            &fleet.machines,
            &fleet.api,
            selector,
            &answered,
        )
        .await)
    };
    Ok(fleet
        .stop
        .abandons(survey)
        .await
        .map_err(|_| RunError::Stopped)??)
}

/// A survey with all that a plan needs.
pub async fn take_for_plan(
    fleet: &Fleet,
    selector: &Selector,
    rebuilding: bool,
) -> Result<Survey, RunError> {
    let mut survey = take(fleet, selector).await?;
    observe::find_latest(&fleet.cluster, &mut survey, rebuilding)
        .await
        .map_err(observe::SurveyError::from)?;
    Ok(survey)
}

/// A survey in which every selected host has answered.
pub async fn take_all(fleet: &Fleet, selector: &Selector) -> Result<Survey, RunError> {
    let survey = take(fleet, selector).await?;
    let failed = |(i, host): (usize, &Observed)| match host {
        Observed::Failed(error) if survey.selected[i] => {
            Some(format!("{}: {error}", fleet.cluster.hosts[i].name))
        }
        _ => None,
    };
    let reasons: Vec<String> = survey.hosts.iter().enumerate().filter_map(failed).collect();
    if reasons.is_empty() {
        Ok(survey)
    } else {
        Err(RunError::Refused {
            reasons,
            unreached: true,
        })
    }
}

/// The plan with what its drains will do, whether or not it can be carried out.
pub async fn draft(fleet: &Fleet, survey: &Survey, intent: Intent) -> Result<Plan, RunError> {
    let mut plan = plan::make(&fleet.cluster, survey, intent);
    let (nodes, drain) = (
        workloads::drained_nodes(&plan),
        &fleet.cluster.options.drain,
    );
    if let Some(api) = survey
        .api
        .as_ref()
        .ok()
        .filter(|_| !nodes.is_empty() && plan.notes.refusals.is_empty())
    {
        let running = observe::workloads(&fleet.api, nodes, drain.pod_selector.as_deref()).await;
        workloads::annotate(
            &mut plan,
            &api.nodes,
            &running.map_err(|error| Failure::new(None, "listing pods", error, Left::Unchanged))?,
            drain,
        );
    }
    Ok(plan)
}

pub fn accept(plan: Plan) -> Result<Plan, RunError> {
    if plan.notes.refusals.is_empty() {
        Ok(plan)
    } else {
        Err(RunError::from_notes(&plan.notes))
    }
}

pub async fn plan(fleet: &Fleet, survey: &Survey, intent: Intent) -> Result<Plan, RunError> {
    accept(draft(fleet, survey, intent).await?)
}

pub fn refuse_if_locked(fleet: &Fleet, survey: &Survey) -> Result<(), LockError> {
    match survey
        .seen()
        .find_map(|(i, facts)| Some((i, facts.lock_holder.clone()?)))
    {
        Some((i, holder)) => Err(LockError::Held {
            host: fleet.cluster.hosts[i].name.clone(),
            holder,
        }),
        None => Ok(()),
    }
}

/// Does `work` while holding the cluster's lock.
pub async fn locked<T>(
    fleet: &Fleet,
    survey: &Survey,
    holder: Holder,
    work: impl Future<Output = Result<T, RunError>>,
) -> Result<T, RunError> {
    let mut controllers: Vec<_> = survey
        .seen()
        .filter(|(i, _)| fleet.cluster.hosts[*i].role.is_controller())
        .collect();
    if controllers.is_empty() {
        return Err(RunError::Refused {
            reasons: vec![
                "no controller can be reached, so the cluster cannot be locked".to_owned(),
            ],
            unreached: false,
        });
    }
    // Two operators may list the hosts differently, and reach them by other addresses.
    controllers.sort_by_key(|(_, facts)| (&facts.machine_id, &facts.hostname));
    let hosts = controllers.into_iter().map(|(i, _)| {
        (
            fleet.cluster.hosts[i].name.clone(),
            fleet.machines[i].clone(),
        )
    });
    let result = match fleet.lock.acquire(hosts.collect(), holder).await {
        Ok(()) => work.await,
        Err(error) => Err(error.into()),
    };
    fleet.lock.release().await;
    result
}

/// Ends the turns that are open, on every host, as a timer could restart one at any moment.
/// Returns whether there were any.
pub async fn resume(fleet: &Fleet, survey: &Survey) -> Result<bool, RunError> {
    let open: Vec<_> = survey
        .seen()
        .filter(|(_, facts)| facts.open_turn.is_some())
        .collect();
    if open.is_empty() {
        return Ok(false);
    }
    fleet.phase("resume", open.len());
    fleet
        .each(
            open.into_iter()
                .map(|(i, facts)| (i, undo::resume(fleet, i, facts))),
        )
        .await?;
    Ok(true)
}
