//! Carrying a plan out. Phases decide nothing, except to check again that a step is still safe.

pub mod backup;
mod error;
mod finish;
mod join;
pub mod keepsakes;
mod manifests;
mod remove;
pub mod reset;
mod stage;
pub mod survey;
mod write;

use std::path::Path;
use std::sync::Arc;

pub use error::RunError;

use crate::config::select::Selector;
use crate::host::Holder;
use crate::observe::Survey;
use crate::plan::saved::Saved;
use crate::plan::{self, Action, HostPlan, Intent, Plan, Stage};
use crate::report::Event;
use crate::rollout::gate::Shape;
use crate::rollout::turn::{self, Rollout};
use crate::rollout::{Failure, Fleet, Left, controllers, workers};

type Outcome = Result<(), Vec<Failure>>;

/// What an apply is asked to do, beyond the file.
pub struct Request<'a> {
    pub selector: &'a Selector,
    pub intent: Intent,
    pub holder: Holder,
    pub saved: Option<&'a Saved>,
    /// A backup for the founder to start from.
    pub restore: Option<&'a Path>,
    /// What a rebuild saved from the cluster before.
    pub keepsakes: Option<&'a keepsakes::Keepsakes>,
}

/// The phases, in order.
async fn phases(rollout: Rollout<'_>, request: &Request<'_>, staged: stage::Staged) -> Outcome {
    stage::run(rollout, staged).await?;
    hooks(rollout, "apply.before", |host| !turn::defers_hook(host)).await?;
    backup::before_upgrade(rollout).await?;
    in_stage(rollout, Stage::Write, "write", write::run).await?;
    in_stage(
        rollout,
        Stage::Revive,
        "revive controllers",
        controllers::revive,
    )
    .await?;
    in_stage(rollout, Stage::RemoveDead, "remove dead hosts", remove::run).await?;
    if rollout.plan.founder.is_some() {
        join::create(rollout, request).await?;
    } else {
        in_stage(
            rollout,
            Stage::JoinControllers,
            "join controllers",
            join::controllers,
        )
        .await?;
        workers::steer(rollout).await;
        in_stage(
            rollout,
            Stage::RollControllers,
            "roll controllers",
            controllers::roll,
        )
        .await?;
        in_stage(rollout, Stage::JoinWorkers, "join workers", join::workers).await?;
    }
    in_stage(rollout, Stage::RollWorkers, "roll workers", workers::roll).await?;
    in_stage(rollout, Stage::Remove, "remove hosts", remove::run).await?;
    manifests::run(rollout, request.keepsakes).await?;
    finish::await_ready(rollout).await?;
    finish::await_status(rollout).await;
    hooks(rollout, "apply.after", |host| host.action != Action::Remove).await
}

async fn in_stage<'a>(
    rollout: Rollout<'a>,
    stage: Stage,
    name: &'static str,
    run: impl AsyncFnOnce(Rollout<'a>, Vec<&'a HostPlan>) -> Outcome,
) -> Outcome {
    let hosts = rollout.plan.in_stage(stage);
    if hosts.is_empty() {
        return Ok(());
    }
    rollout.fleet.phase(name, hosts.len());
    run(rollout, hosts).await
}

async fn hooks(
    rollout: Rollout<'_>,
    point: &'static str,
    applies: impl Fn(&HostPlan) -> bool,
) -> Outcome {
    let hosts = rollout
        .plan
        .hosts
        .iter()
        .filter(|host| host.work.is_some() && applies(host));
    run_hooks(rollout.fleet, point, hosts.map(|host| host.index)).await
}

pub async fn run_hooks(
    fleet: &Fleet,
    point: &'static str,
    hosts: impl Iterator<Item = usize>,
) -> Outcome {
    let hosts: Vec<usize> = hosts
        .filter(|&i| fleet.cluster.hosts[i].hooks.contains_key(point))
        .collect();
    if !hosts.is_empty() {
        fleet.phase("run hooks", hosts.len());
    }
    let left = || {
        if point.ends_with(".before") || point.starts_with("connect") {
            Left::Unchanged
        } else {
            Left::Partway
        }
    };
    let run = |i: usize| async move {
        fleet
            .stop
            .abandons(turn::hooks(fleet, i, point))
            .await
            .map_err(fleet.at(i, "hook", left()))
    };
    fleet.each(hosts.into_iter().map(|i| (i, run(i)))).await
}

fn has_work(fleet: &Fleet, request: &Request, plan: &Plan) -> bool {
    let has_hooks = |host: &HostPlan| {
        !host.skipped
            && fleet.cluster.hosts[host.index]
                .hooks
                .keys()
                .any(|point| point.starts_with("apply."))
    };
    plan.has_changes() || plan.hosts.iter().any(has_hooks) || request.keepsakes.is_some()
}

/// Everything that happens under the lock.
pub async fn converge(fleet: &Fleet, request: &Request<'_>) -> Result<Arc<Plan>, RunError> {
    let mut survey =
        survey::take_for_plan(fleet, request.selector, request.keepsakes.is_some()).await?;
    let check_saved = async |survey: &Survey| {
        let Some(saved) = request.saved else {
            return Ok(());
        };
        let moved = saved.moved(
            &fleet.cluster,
            survey,
            &survey::draft(fleet, survey, request.intent).await?,
        );
        if moved.is_empty() {
            Ok(())
        } else {
            Err(RunError::Moved(moved))
        }
    };
    check_saved(&survey).await?;
    if survey::resume(fleet, &survey).await? {
        survey =
            survey::take_for_plan(fleet, request.selector, request.keepsakes.is_some()).await?;
        check_saved(&survey).await?;
    }
    let mut revived = false;
    let mut staged = stage::learn_versions(fleet, &mut survey, request.intent).await?;
    loop {
        let planned = survey::plan(fleet, &survey, request.intent).await;
        let mut plan = match planned.and_then(|plan| join::check_restore(request, plan)) {
            Ok(plan) => plan,
            Err(error) => {
                finish::tidy(fleet, &survey, staged.hosts()).await;
                return Err(error);
            }
        };
        // Without the API, a plan knows no Node, pod or zone. So it only brings the controllers
        // back, and the rest is planned once they answer.
        let is_blind = survey.api.is_err() && !revived && !plan.in_stage(Stage::Revive).is_empty();
        if is_blind {
            plan.keep_only(Stage::Revive);
        }
        let plan = Arc::new(plan);
        (fleet.events)(Event::Plan { plan: plan.clone() });
        let (has_etcd, controllers) = plan::quorum::shape(&fleet.cluster, &survey);
        let rollout = Rollout {
            fleet,
            survey: &survey,
            plan: &plan,
            shape: Shape {
                has_etcd,
                controllers,
            },
        };
        let outcome = if is_blind {
            revival(rollout, staged).await
        } else {
            phases(rollout, request, staged).await
        };
        finish::clean_up(rollout, outcome.as_ref().err().map_or(&[], Vec::as_slice)).await;
        outcome?;
        if !is_blind {
            return Ok(plan);
        }
        (revived, survey) = (
            true,
            survey::take_for_plan(fleet, request.selector, false).await?,
        );
        plan.changed()
            .filter(|_| request.intent.restart)
            .for_each(|host| survey.selected[host.index] = false);
        staged = stage::learn_versions(fleet, &mut survey, request.intent).await?;
    }
}

async fn revival(rollout: Rollout<'_>, staged: stage::Staged) -> Outcome {
    stage::run(rollout, staged).await?;
    backup::before_upgrade(rollout).await?;
    in_stage(
        rollout,
        Stage::Revive,
        "revive controllers",
        controllers::revive,
    )
    .await
}

/// Creates or converges the cluster. With nothing to do it takes no lock, and so writes nothing.
pub async fn apply(fleet: &Fleet, request: &Request<'_>) -> Result<Arc<Plan>, RunError> {
    let asked = request.selector.worth_asking(&fleet.cluster.hosts);
    run_hooks(
        fleet,
        "connect.after",
        (0..asked.len()).filter(|&i| asked[i] && !fleet.cluster.hosts[i].reset),
    )
    .await?;
    let survey =
        survey::take_for_plan(fleet, request.selector, request.keepsakes.is_some()).await?;
    survey::refuse_if_locked(fleet, &survey)?;
    let plan = plan::make(&fleet.cluster, &survey, request.intent);
    // A host in the middle of a turn may look as it will not once that turn has ended.
    let is_settled = survey.seen().all(|(_, facts)| facts.open_turn.is_none());
    if plan.notes.unreached || (is_settled && request.saved.is_none()) {
        let plan = join::check_restore(request, survey::accept(plan)?)?;
        if !has_work(fleet, request, &plan) {
            let plan = Arc::new(plan);
            (fleet.events)(Event::Plan { plan: plan.clone() });
            return Ok(plan);
        }
    }
    survey::locked(
        fleet,
        &survey,
        request.holder.clone(),
        converge(fleet, request),
    )
    .await
}
