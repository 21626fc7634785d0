//! The end of a run: waiting for new nodes, and leaving nothing behind, whether or not it succeeded.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::Outcome;
use crate::host::{Op, Site};
use crate::kube::marks;
use crate::observe::{self, Pulse, Survey};
use crate::plan::Action;
use crate::rollout::turn::Rollout;
use crate::rollout::{Failure, Fleet, Left, POLL, drain};
use crate::text::some_of;

const STATUS_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

pub async fn await_ready(rollout: Rollout<'_>) -> Outcome {
    let fleet = rollout.fleet;
    let new: Vec<(usize, &String)> = rollout
        .plan
        .changed()
        .filter(|host| host.action == Action::Install)
        .filter_map(|host| Some((host.index, host.node.as_ref()?)))
        .collect();
    let Some(&(first, _)) = new.first().filter(|_| fleet.cluster.options.wait) else {
        return Ok(());
    };
    fleet.phase("wait for Ready", new.len());
    let check = async || {
        let nodes = fleet.api.nodes().await?;
        let waiting: Vec<&String> = new
            .iter()
            .map(|(_, name)| *name)
            .filter(|name| !nodes.get(*name).is_some_and(|node| node.is_ready()))
            .collect();
        let why = waiting
            .first()
            .and_then(|name| nodes.get(*name)?.ready_condition())
            .map_or("", |condition| &condition.message);
        Ok(if waiting.is_empty() {
            Ok(())
        } else {
            Err(format!(
                "waiting for {} to be Ready: {why}",
                some_of(&waiting, 3)
            ))
        })
    };
    let waited = fleet
        .stop
        .abandons(fleet.wait(first, "ready", fleet.cluster.options.health_timeout, check))
        .await;
    waited.map_err(|fault| {
        vec![*Failure::new(
            None,
            "waiting for new nodes",
            fault,
            Left::Partway,
        )]
    })
}

/// A worker opens its status socket five seconds after it starts the kubelet. No turn waits for
/// that, but hooks and k0sctl take a host without it for stopped, so the run does.
pub async fn await_status(rollout: Rollout<'_>) {
    let fleet = rollout.fleet;
    let started = rollout
        .plan
        .changed()
        .filter(|host| host.action.is_disruptive() && !host.role.is_controller());
    let workers = started
        .filter_map(|host| Some((host.index, &host.work.as_ref()?.wanted)))
        .filter(|(_, wanted)| wanted.flags.text("status-socket").is_none());
    let wait = async |i: usize, site: &Site| {
        let pulse = Op::Pulse {
            site: site.clone(),
            exits: false,
        };
        while fleet.machines[i]
            .run(&pulse)
            .await
            .is_ok_and(|output| !Pulse::parse(&output).has_status)
        {
            tokio::time::sleep(POLL).await;
        }
    };
    let all = stream::iter(workers)
        .for_each_concurrent(fleet.cluster.options.limit, |(i, wanted)| {
            wait(i, &wanted.site)
        });
    // The hosts are healthy either way.
    let _ = tokio::time::timeout(STATUS_PATIENCE, all).await;
}

/// Removes staged files from the hosts, and invalidates the join tokens that they made.
pub async fn tidy(fleet: &Fleet, survey: &Survey, hosts: impl Iterator<Item = usize>) {
    let tidy = |i: usize| async move {
        let op = Op::Tidy {
            site: observe::site(&fleet.cluster.hosts[i]),
            tokens: fleet.api.controllers().contains_key(&i),
        };
        // One retry covers a dropped link, without waiting long for a host that is gone.
        let result = match fleet.machines[i].run(&op).await {
            Err(crate::host::HostError::Dropped(_)) => fleet.machines[i].run(&op).await,
            first => first,
        };
        result.err().into_iter().for_each(|error| {
            fleet.warn(
                Some(i),
                format!("the next apply has to tidy up here: {error}"),
            )
        });
    };
    stream::iter(hosts.filter(|&i| survey.facts(i).is_some()))
        .for_each_concurrent(fleet.cluster.options.limit, tidy)
        .await;
}

pub async fn clean_up(rollout: Rollout<'_>, failures: &[Failure]) {
    let (fleet, plan) = (rollout.fleet, rollout.plan);
    // What is on the hosts now may be another run's.
    if fleet.lock.is_lost() || !plan.has_changes() {
        return;
    }
    let joined = plan.changed().any(|host| host.action == Action::Install);
    let touched = plan.hosts.iter().filter(|host| {
        host.action != Action::Remove
            && (host.action != Action::None || (joined && host.role.is_controller()))
    });
    tidy(fleet, rollout.survey, touched.map(|host| host.index)).await;

    let is_unfit = |name| {
        failures
            .iter()
            .any(|failure| failure.host.as_ref() == Some(name) && failure.left.is_unfit())
    };
    let ours: BTreeSet<&str> = plan
        .changed()
        .filter(|host| !is_unfit(&host.name))
        .filter_map(|host| host.node.as_deref())
        .collect();
    if failures.is_empty() || !plan.hosts.iter().any(|host| host.drain) {
        return;
    }
    match fleet.api.nodes().await {
        Ok(nodes) => {
            let marked = nodes
                .iter()
                .filter(|(name, node)| ours.contains(name.as_str()) && marks::is_marked(node));
            stream::iter(marked)
                .for_each_concurrent(4, |(name, _)| drain::release(fleet, name))
                .await;
        }
        Err(error) => fleet.warn(
            None,
            format!(
                "nodes may still have muster's cordon or taint, which the next apply lifts: {error}"
            ),
        ),
    }
}
