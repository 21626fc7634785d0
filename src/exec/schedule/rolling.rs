//! Runs the workers' tasks as `plan::policy::window` admits them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

use crate::config::HostId;
use crate::event::Failure;
use crate::exec::context::{Context, StepError};
use crate::exec::task::Turn;
use crate::plan::policy::window::{Rolling, Window};
use crate::plan::{HostTask, StepName};
use crate::text::{count, some_of};

/// How long a list of the Nodes is taken to be true.
const FRESH: Duration = Duration::from_secs(2);

/// Reports why nothing can start, and gives up once that has lasted too long.
fn report_stall(
    context: &Context,
    rules: &Rolling,
    window: &Window,
    next: HostId,
    since: Instant,
) -> Result<(), StepError> {
    let budget = count(rules.budget, "worker");
    let why = format!(
        "the budget of {budget} is used up by nodes that are not Ready: {}",
        some_of(window.others_out(), 4)
    );
    context.step(next, StepName::Gate, why.as_str());
    if since.elapsed() >= rules.patience {
        return Err(StepError::gave_up(rules.patience, why));
    }
    Ok(())
}

async fn run_turn(
    host: HostId,
    turn: &Turn<'_>,
    has_failed: &Cell<bool>,
) -> Result<HostId, Failure> {
    turn.run(|| has_failed.set(true)).await?;
    Ok(host)
}

/// Starts no task once a step has failed, and waits for those that are under way. The next hosts
/// are prepared meanwhile.
pub async fn run(context: &Context, rules: &Rolling, tasks: &[HostTask]) -> Vec<Failure> {
    let turns = BTreeMap::from_iter(
        tasks
            .iter()
            .map(|task| (task.host, Turn::new(context, task))),
    );
    let mut window = Window::new(rules, tasks.iter().map(|task| task.host));
    let (mut listed_at, mut progress_at): (Option<Instant>, Instant) = (None, Instant::now());
    let has_failed = Cell::new(false);
    let mut running = FuturesUnordered::new();
    let (mut preparing, mut prepared) = (FuturesUnordered::new(), BTreeSet::new());
    let mut failures = Vec::new();
    let mut held_up: Option<(HostId, StepError)> = None;
    while !has_failed.get() && held_up.is_none() {
        let is_fresh = listed_at.is_some_and(|at| at.elapsed() < FRESH);
        while is_fresh
            && !context.stop.is_requested()
            && let Some(next) = window.admit()
        {
            running.push(run_turn(next, &turns[&next], &has_failed));
        }
        for next in window.next_up().filter(|next| prepared.insert(*next)) {
            preparing.push(turns[&next].prepare_early());
        }
        let Some(next) = window.first_waiting() else {
            break;
        };
        let may_go_on = if context.stop.is_requested() {
            Err(StepError::Stopped)
        } else if is_fresh && window.is_idle() {
            report_stall(context, rules, &window, next, progress_at)
        } else {
            Ok(())
        };
        if let Err(error) = may_go_on {
            held_up = Some((next, error));
            break;
        }
        // The list is read while tasks go on: they share the API's connections with it.
        let needs_listing = !is_fresh && !window.is_full();
        tokio::select! {
            biased;
            Some(result) = running.next() => match result {
                Ok(host) => {
                    window.succeed(host);
                    progress_at = Instant::now();
                }
                Err(failure) => failures.push(failure),
            },
            Some(()) = preparing.next() => {}
            listed = context.api.nodes(), if needs_listing => match listed {
                Ok(nodes) => {
                    window.see(&nodes);
                    listed_at = Some(Instant::now());
                }
                Err(error) => held_up = Some((next, error.into())),
            },
            () = sleep(FRESH), if !needs_listing => {}
        }
    }
    // A task may be waiting for its preparation. The clean-up takes away what the others have left.
    while !running.is_empty() {
        tokio::select! {
            biased;
            Some(result) = running.next() => failures.extend(result.err()),
            Some(()) = preparing.next() => {}
        }
    }
    if let Some((host, error)) = held_up {
        let error = context.lock.explain(error).await;
        let (name, state) = (context.name(host), context.state(Some(host)));
        failures.push(error.into_failure(Some(&name), StepName::Gate, state));
    }
    failures
}
