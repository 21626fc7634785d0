//! The sliding window over the workers: the next starts when one finishes, within the budget, in
//! one zone, and never with a change that a canary is still proving.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

use super::context::Context;
use super::error::StepError;
use super::task;
use crate::config::HostId;
use crate::event::Failure;
use crate::kube::ApiError;
use crate::plan::{HostTask, Rolling, RollingHost, StepName};
use crate::retry::GaveUp;
use crate::text::{count, some_of};

/// How long a list of the unavailable nodes is taken to be true.
const FRESH: Duration = Duration::from_secs(2);

struct Window<'a> {
    rules: &'a Rolling,
    waiting: VecDeque<&'a HostTask>,
    in_flight: Vec<HostId>,
    /// The changes that some host has come back from.
    proven: BTreeSet<&'a String>,
    unavailable: BTreeSet<&'a String>,
    listed_at: Option<Instant>,
    last_progress: Instant,
}

impl<'a> Window<'a> {
    fn host(&self, id: HostId) -> &'a RollingHost {
        &self.rules.hosts[&id]
    }

    fn is_full(&self) -> bool {
        self.in_flight.len() >= self.rules.budget
    }

    /// Whether the unavailable nodes have to be listed before another task may start.
    fn needs_listing(&self) -> bool {
        !self.is_full() && self.listed_at.is_none_or(|at| at.elapsed() >= FRESH)
    }

    /// The unavailable nodes whose tasks are not under way.
    fn others_out(&self) -> Vec<&'a String> {
        let ours: Vec<&String> = self
            .in_flight
            .iter()
            .filter_map(|id| self.host(*id).node.as_ref())
            .collect();
        self.unavailable
            .iter()
            .copied()
            .filter(|node| !ours.contains(node))
            .collect()
    }

    fn awaits_canary(&self, risk: &String) -> bool {
        !self.proven.contains(risk)
            && self
                .in_flight
                .iter()
                .any(|id| self.host(*id).risks.contains(risk))
    }

    fn may_start(&self, host: &RollingHost, lead: &RollingHost, room: usize) -> bool {
        let in_step = host.down == lead.down && (host.down || host.zone == lead.zone);
        // Restarting a host that is out already takes nothing more away.
        let is_out = host.down
            || host
                .node
                .as_ref()
                .is_some_and(|node| self.unavailable.contains(node));
        in_step && (room > 0 || is_out) && !host.risks.iter().any(|risk| self.awaits_canary(risk))
    }

    /// The waiting hosts in order. None overtakes or joins one that goes alone.
    fn candidates(&self) -> impl Iterator<Item = &'a RollingHost> {
        let first_alone = self
            .waiting
            .iter()
            .position(|task| self.host(task.host).alone);
        let number = match first_alone {
            _ if self.in_flight.iter().any(|id| self.host(*id).alone) => 0,
            Some(0) => usize::from(self.in_flight.is_empty()),
            Some(position) => position,
            None => self.waiting.len(),
        };
        self.waiting
            .iter()
            .take(number)
            .map(|task| self.host(task.host))
    }

    /// Takes the first task that may start now.
    fn admit(&mut self) -> Option<&'a HostTask> {
        if self.is_full() || self.needs_listing() {
            return None;
        }
        let first_waiting = self.waiting.front()?.host;
        let lead = self.host(self.in_flight.first().copied().unwrap_or(first_waiting));
        let room = self
            .rules
            .budget
            .saturating_sub(self.in_flight.len() + self.others_out().len());
        let position = self
            .candidates()
            .position(|host| self.may_start(host, lead, room))?;
        let task = self.waiting.remove(position)?;
        self.in_flight.push(task.host);
        Some(task)
    }

    fn succeed(&mut self, id: HostId) {
        let host = self.host(id);
        self.in_flight.retain(|other| *other != id);
        self.proven.extend(&host.risks);
        if let Some(node) = &host.node {
            self.unavailable.remove(node);
        }
        self.last_progress = Instant::now();
    }

    /// Reports why nothing can start, and gives up once that has lasted too long.
    fn check_stall(&self, context: &Context, next: HostId) -> Result<(), StepError> {
        if !self.in_flight.is_empty() || self.needs_listing() {
            return Ok(());
        }
        let budget = count(self.rules.budget, "worker");
        let why = format!(
            "the budget of {budget} is used up by nodes that are not Ready: {}",
            some_of(self.others_out(), 4)
        );
        context.step(next, StepName::Gate, why.as_str());
        if self.last_progress.elapsed() >= self.rules.patience {
            return Err(GaveUp {
                after: self.rules.patience,
                last: Some(why),
            }
            .into());
        }
        Ok(())
    }
}

async fn unavailable<'a>(
    context: &Context,
    rules: &'a Rolling,
) -> Result<BTreeSet<&'a String>, ApiError> {
    let nodes = context.api.nodes().await?;
    let not_ready = rules
        .counted
        .iter()
        .filter(|name| nodes.get(*name).is_some_and(|node| !node.is_ready()));
    Ok(not_ready.chain(&rules.stopped).collect())
}

async fn run_task(
    context: &Context,
    one: &HostTask,
    has_failed: &Cell<bool>,
) -> Result<HostId, Failure> {
    task::run_and_tell(context, one, || has_failed.set(true)).await?;
    Ok(one.host)
}

/// Starts no task once a step has failed, and waits for those that are under way.
pub async fn run(context: &Context, rules: &Rolling, tasks: &[HostTask]) -> Vec<Failure> {
    let mut window = Window {
        rules,
        waiting: tasks.iter().collect(),
        in_flight: Vec::new(),
        proven: BTreeSet::new(),
        unavailable: BTreeSet::new(),
        listed_at: None,
        last_progress: Instant::now(),
    };
    let has_failed = Cell::new(false);
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    let mut held_up: Option<(HostId, StepError)> = None;
    while !has_failed.get() && held_up.is_none() {
        while !context.stop.is_requested()
            && let Some(next) = window.admit()
        {
            running.push(run_task(context, next, &has_failed));
        }
        let Some(next) = window.waiting.front().map(|task| task.host) else {
            break;
        };
        let may_go_on = if context.stop.is_requested() {
            Err(StepError::Stopped)
        } else {
            window.check_stall(context, next)
        };
        if let Err(error) = may_go_on {
            held_up = Some((next, error));
            break;
        }
        // The list is read while tasks go on: they share the API's connections with it.
        let needs_listing = window.needs_listing();
        tokio::select! {
            biased;
            Some(result) = running.next() => match result {
                Ok(host) => window.succeed(host),
                Err(failure) => failures.push(failure),
            },
            listed = unavailable(context, rules), if needs_listing => match listed {
                Ok(nodes) => {
                    window.unavailable = nodes;
                    window.listed_at = Some(Instant::now());
                }
                Err(error) => held_up = Some((next, error.into())),
            },
            () = sleep(FRESH), if !needs_listing => {}
        }
    }
    while let Some(result) = running.next().await {
        failures.extend(result.err());
    }
    if let Some((host, error)) = held_up {
        let error = context.lock.recheck().await.err().unwrap_or(error);
        failures.push(error.into_failure(
            Some(&context.name(host)),
            StepName::Gate,
            context.state(Some(host)),
        ));
    }
    failures
}
