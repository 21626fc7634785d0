//! Runs phases in order, and each one's tasks by its schedule.

use futures::{StreamExt, stream};

use super::context::Context;
use super::{cluster, rolling, task};
use crate::event::{Event, Failure, Heading};
use crate::plan::{HostTask, Phase, Schedule, Work};

async fn in_parallel(context: &Context, tasks: &[HostTask], limit: usize) -> Vec<Failure> {
    let results: Vec<Result<(), Failure>> = stream::iter(tasks)
        .map(|one| task::run(context, one))
        .buffer_unordered(limit)
        .collect()
        .await;
    results.into_iter().filter_map(Result::err).collect()
}

async fn in_order(context: &Context, tasks: &[HostTask]) -> Vec<Failure> {
    for one in tasks {
        if let Err(failure) = task::run(context, one).await {
            return vec![failure];
        }
    }
    Vec::new()
}

/// etcd's leader may be another than when the plan was made.
async fn leader_last(context: &Context, tasks: &[HostTask]) -> Vec<Failure> {
    let mut waiting: Vec<&HostTask> = tasks.iter().collect();
    while !waiting.is_empty() {
        let leader_is_next =
            waiting.len() > 1 && context.api.control_plane().await.is_leader(waiting[0].host);
        let next = waiting.remove(usize::from(leader_is_next));
        if let Err(failure) = task::run(context, next).await {
            return vec![failure];
        }
    }
    Vec::new()
}

async fn run_tasks(context: &Context, schedule: &Schedule, tasks: &[HostTask]) -> Vec<Failure> {
    match schedule {
        Schedule::Parallel { limit } => in_parallel(context, tasks, *limit).await,
        Schedule::OneAtATime => in_order(context, tasks).await,
        Schedule::LeaderLast => leader_last(context, tasks).await,
        Schedule::Recovery(topology) => {
            if topology.has_quorum(&context.api.control_plane().await) {
                leader_last(context, tasks).await
            } else {
                in_parallel(context, tasks, tasks.len()).await
            }
        }
        Schedule::SideBySide {
            in_order: number,
            limit,
        } => {
            let (ordered, others) = tasks.split_at(*number);
            let (first, second) = tokio::join!(
                in_order(context, ordered),
                in_parallel(context, others, *limit)
            );
            [first, second].concat()
        }
        Schedule::Rolling(window) => rolling::run(context, window, tasks).await,
    }
}

async fn run(context: &Context, phase: &Phase) -> Result<(), Vec<Failure>> {
    let failures = match &phase.work {
        Work::Hosts { schedule, tasks } => run_tasks(context, schedule, tasks).await,
        Work::Cluster(steps) => Vec::from_iter(cluster::run(context, steps).await.err()),
    };
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures)
    }
}

/// Stops at the first phase that fails, once the tasks that are under way have ended.
pub async fn run_all(context: &Context, phases: &[Phase]) -> Result<(), Vec<Failure>> {
    for alike in phases.chunk_by(|one, next| one.title() == next.title()) {
        let mut heading = Some(Heading {
            title: alike[0].title(),
            hosts: alike.iter().map(Phase::size).sum(),
        });
        for phase in alike {
            context.emit(Event::Phase {
                name: phase.name,
                hosts: phase.size(),
                heading: heading.take(),
            });
            run(context, phase).await?;
        }
    }
    Ok(())
}
