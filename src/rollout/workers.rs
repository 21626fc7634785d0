//! Workers take their turns in a sliding window: the next starts when one finishes, within the
//! budget, in one zone, and never with a change that a canary is still proving.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered, StreamExt};
use tokio::time::Instant;

use super::turn::{self, Rollout};
use super::{Failure, Fault, Left};
use crate::kube::{ApiError, marks};
use crate::plan::{Action, HostPlan};
use crate::text::{count, some_of};

/// How long a list of the unavailable nodes is taken to be true.
const FRESH: Duration = Duration::from_secs(2);

struct Window<'a> {
    waiting: VecDeque<&'a HostPlan>,
    in_flight: Vec<&'a HostPlan>,
    proven: BTreeSet<&'a str>,
    /// Nodes of the file's workers that are not Ready.
    unavailable: BTreeSet<&'a str>,
    budget: usize,
}

impl<'a> Window<'a> {
    fn is_out(&self, host: &HostPlan) -> bool {
        host.down
            || host
                .node
                .as_deref()
                .is_some_and(|node| self.unavailable.contains(node))
    }

    fn others_out(&self) -> impl Iterator<Item = &'a str> {
        self.unavailable.iter().copied().filter(|node| {
            !self
                .in_flight
                .iter()
                .any(|host| host.node.as_deref() == Some(node))
        })
    }

    /// Takes the first host that may start now.
    fn admit(&mut self) -> Option<&'a HostPlan> {
        let lead = self.in_flight.first().or(self.waiting.front())?;
        let has_room = self.in_flight.len() + self.others_out().count() < self.budget;
        let on_trial: BTreeSet<&str> = self
            .in_flight
            .iter()
            .flat_map(|host| host.risks())
            .filter(|risk| !self.proven.contains(risk))
            .collect();
        let may_start = |host: &&HostPlan| {
            let in_step = host.down == lead.down && (host.down || host.zone == lead.zone);
            // Restarting a host that is out already takes nothing more away.
            let fits = has_room || (self.is_out(host) && self.in_flight.len() < self.budget);
            in_step && fits && !host.risks().any(|risk| on_trial.contains(risk))
        };
        let position = if self.in_flight.len() < self.budget {
            self.waiting.iter().position(may_start)
        } else {
            None
        };
        self.waiting
            .remove(position?)
            .inspect(|host| self.in_flight.push(host))
    }

    fn finish(&mut self, host: &'a HostPlan, succeeded: bool) {
        self.in_flight.retain(|other| other.index != host.index);
        if succeeded {
            self.proven.extend(host.risks());
            self.unavailable
                .remove(host.node.as_deref().unwrap_or_default());
        }
    }
}

async fn unavailable<'a>(rollout: Rollout<'a>) -> Result<BTreeSet<&'a str>, ApiError> {
    let nodes = rollout.fleet.api.nodes().await?;
    let workers = rollout
        .plan
        .hosts
        .iter()
        .filter(|host| !host.role.is_controller() && host.action != Action::Remove);
    // A stopped kubelet's Node reads Ready for most of a minute.
    let is_stopped = |host: &HostPlan| {
        !host.action.is_disruptive()
            && rollout
                .survey
                .facts(host.index)
                .is_some_and(|facts| facts.joined() && facts.process.is_none())
    };
    let out = workers.filter_map(|host| {
        host.node.as_deref().filter(|name| {
            is_stopped(host) || nodes.get(*name).is_some_and(|node| !node.is_ready())
        })
    });
    Ok(out.collect())
}

/// Keeps evicted pods off the nodes whose turn is still to come, so that few move twice.
pub async fn steer(rollout: Rollout<'_>) {
    let draining: Vec<&str> = rollout
        .plan
        .hosts
        .iter()
        .filter(|host| host.drain)
        .filter_map(|host| host.node.as_deref())
        .collect();
    let mark = |node: &&str| {
        let node = (*node).to_owned();
        async move {
            if let Err(error) = rollout.fleet.api.edit_node(&node, marks::steer).await {
                tracing::debug!("node {node} is not steered away from: {error}");
            }
        }
    };
    if draining.len() > 1 && rollout.plan.hosts.iter().any(|host| host.pods > 0) {
        stream::iter(&draining).for_each_concurrent(4, mark).await;
    }
}

pub async fn roll<'a>(rollout: Rollout<'a>, hosts: Vec<&'a HostPlan>) -> Result<(), Vec<Failure>> {
    let fleet = rollout.fleet;
    let budget = rollout.plan.worker_budget;
    let mut window = Window {
        waiting: hosts.into(),
        in_flight: Vec::new(),
        proven: BTreeSet::new(),
        unavailable: BTreeSet::new(),
        budget,
    };
    let (mut turns, mut failures) = (FuturesUnordered::new(), Vec::new());
    let (mut listed, mut progress): (Option<Instant>, Instant) = (None, Instant::now());
    while let Some(&next) = window.waiting.front().filter(|_| failures.is_empty()) {
        let give_up =
            |fault: Fault| *Failure::new(Some(&next.name), "gate", fault, Left::Unchanged);
        if fleet.stop.is_requested() {
            failures.push(give_up(Fault::Stopped));
            break;
        }
        // The list is read while turns go on: they share the API's connections with it.
        let is_stale =
            window.in_flight.len() < budget && listed.is_none_or(|at| at.elapsed() >= FRESH);
        if !is_stale {
            while let Some(host) = window.admit() {
                turns.push(async move { (host, turn::take(rollout, host, false).await) });
            }
        }
        if turns.is_empty() && !is_stale {
            let why = format!(
                "the budget of {} is used up by nodes that are not Ready: {}",
                count(budget, "worker"),
                some_of(window.others_out(), 4)
            );
            fleet.step(next.index, "gate", why.as_str());
            let limit = fleet.cluster.options.health_timeout;
            failures.extend((progress.elapsed() >= limit).then(|| {
                give_up(Fault::Deadline {
                    after: limit,
                    last: why,
                })
            }));
        }
        tokio::select! {
            biased;
            Some((host, result)) = turns.next() => {
                window.finish(host, result.is_ok());
                failures.extend(result.err().map(|failure| *failure));
                progress = Instant::now();
            }
            answer = unavailable(rollout), if is_stale => match answer {
                Ok(nodes) => (window.unavailable, listed) = (nodes, Some(Instant::now())),
                Err(error) => failures.push(give_up(error.into())),
            },
            () = tokio::time::sleep(FRESH), if !is_stale => {}
        }
    }
    while let Some((_, result)) = turns.next().await {
        failures.extend(result.err().map(|failure| *failure));
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures)
    }
}
