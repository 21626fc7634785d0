//! Runs phases in order, and each one's tasks by its schedule.

mod rolling;

use std::cell::Cell;
use std::future::ready;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, stream};

use super::task::{self, cluster};
use crate::event::{Event, Failure, FailureKind, Heading};
use crate::exec::context::Context;
use crate::plan::{HostTask, Phase, Schedule, Start, Step, Work};

async fn in_parallel(context: &Context, tasks: &[HostTask], limit: usize) -> Vec<Failure> {
    // After a stop or a lost lock no further host begins, as each would only report the same.
    let is_over = Cell::new(false);
    let results: Vec<Result<(), Failure>> = stream::iter(tasks)
        .take_while(|_| ready(context.hand_overs.none_has_failed() && !is_over.get()))
        .map(|host_task| task::run(context, host_task))
        .buffer_unordered(limit)
        .inspect(|result| {
            if let Err(failure) = result
                && matches!(failure.kind, FailureKind::Stopped | FailureKind::LockLost)
            {
                is_over.set(true);
            }
        })
        .collect()
        .await;
    results.into_iter().filter_map(Result::err).collect()
}

async fn in_order(context: &Context, tasks: &[HostTask]) -> Vec<Failure> {
    for next in tasks {
        if let Err(failure) = task::run(context, next).await {
            return vec![failure];
        }
    }
    Vec::new()
}

/// etcd's leader may be another than when the plan was made. One that proves a change keeps its place.
async fn leader_last(context: &Context, tasks: &[HostTask]) -> Vec<Failure> {
    let mut waiting: Vec<&HostTask> = tasks.iter().collect();
    while !waiting.is_empty() {
        let proves = waiting[0]
            .steps
            .iter()
            .any(|step| matches!(step, Step::Lead(_)));
        let leader_is_next = waiting.len() > 1
            && !proves
            && context.api.control_plane().await.is_leader(waiting[0].host);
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
        Schedule::Rolling(window) => rolling::run(context, window, tasks).await,
    }
}

async fn run(context: &Context, phase: &Phase) -> Vec<Failure> {
    let failures = match &phase.work {
        Work::Hosts { schedule, tasks } => run_tasks(context, schedule, tasks).await,
        Work::Cluster(steps) => Vec::from_iter(cluster::run(context, steps).await.err()),
    };
    if !failures.is_empty() {
        context.hand_overs.withdraw();
    }
    failures
}

/// Waits for the phases that are under way: until all have ended, or until `overlapped` has handed
/// over and none has failed.
async fn await_start(
    context: &Context,
    running: &mut FuturesUnordered<impl Future<Output = Vec<Failure>>>,
    overlapped: Option<&Phase>,
) -> Result<(), Vec<Failure>> {
    let mut failures = Vec::new();
    loop {
        tokio::select! {
            biased;
            ended = running.next() => match ended {
                Some(more) => failures.extend(more),
                None if failures.is_empty() => return Ok(()),
                None => return Err(failures),
            },
            () = context.hand_overs.await_all(overlapped), if failures.is_empty() => return Ok(()),
        }
    }
}

/// Starts no phase after one has failed, and returns once the tasks that are under way have ended.
pub async fn run_all(context: &Context, phases: &[Phase]) -> Result<(), Vec<Failure>> {
    let mut running = FuturesUnordered::new();
    let mut previous = None;
    for alike in phases.chunk_by(|phase, next| phase.title() == next.title()) {
        let mut heading = Some(Heading {
            title: alike[0].title(),
            hosts: alike.iter().map(Phase::size).sum(),
        });
        for phase in alike {
            let overlapped = match phase.start {
                Start::AfterAll => None,
                Start::OnHandOver => previous,
            };
            await_start(context, &mut running, overlapped).await?;
            context.emit(Event::Phase {
                name: phase.name,
                hosts: phase.size(),
                heading: heading.take(),
            });
            running.push(run(context, phase));
            previous = Some(phase);
        }
    }
    await_start(context, &mut running, None).await
}
