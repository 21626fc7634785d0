//! Takes hosts with `reset: true` out of the cluster. Each step can be repeated, and what is left
//! to do shows in the next survey.

use std::time::Duration;

use super::{Outcome, reset};
use crate::kube::{encode, node_path};
use crate::plan::HostPlan;
use crate::rollout::turn::{self, Rollout};
use crate::rollout::{Failure, Fault, Left, drain, gate};

/// etcd refuses to change its members until all have been connected for five seconds.
const MEMBER_PATIENCE: Duration = Duration::from_secs(60);

/// Removes a member through another controller, if the others keep a quorum without it.
pub async fn leave_etcd(rollout: Rollout<'_>, host: usize, member: &str) -> Result<(), Fault> {
    let fleet = rollout.fleet;
    gate::pass(fleet, host, rollout.shape, |standing| {
        standing.removal(host, true)
    })
    .await?;
    fleet.api.set(host, None);
    let remove = async || {
        let plane = fleet.api.control_plane().await;
        let is_gone = plane
            .members
            .as_ref()
            .is_some_and(|members| members.iter().all(|listed| listed.id != member));
        let through = plane
            .health
            .iter()
            .find(|(_, health)| health.in_quorum)
            .and_then(|(other, _)| fleet.api.controllers().remove(other));
        Ok(match through {
            Some(_) if is_gone => Ok(()),
            Some(controller) => controller
                .remove_member(member)
                .await
                .map_err(|error| error.to_string())
                .and(Err("etcd to drop the member".to_owned())),
            None => Err("another member with a quorum".to_owned()),
        })
    };
    fleet
        .wait(host, "leave etcd", MEMBER_PATIENCE, remove)
        .await
}

async fn remove(rollout: Rollout<'_>, host: &HostPlan) -> Result<(), Box<Failure>> {
    let (fleet, i) = (rollout.fleet, host.index);
    let facts = rollout
        .survey
        .facts(i)
        .filter(|facts| crate::plan::removal::is_installed(facts));
    let is_member = host.old_member.is_some() || !rollout.shape.has_etcd;
    let pass = async {
        if host.role.is_controller() {
            gate::pass(fleet, i, rollout.shape, |standing| {
                standing.removal(i, is_member)
            })
            .await
        } else {
            fleet.may_proceed().await
        }
    };
    pass.await.map_err(fleet.at(i, "gate", Left::Unchanged))?;
    drain::empty(fleet, host)
        .await
        .map_err(fleet.at(i, "drain", Left::Unchanged))?;
    if facts.is_some() {
        turn::hooks(fleet, i, "reset.before")
            .await
            .map_err(fleet.at(i, "hook", Left::Unchanged))?;
    }
    if let Some(member) = &host.old_member {
        leave_etcd(rollout, i, member)
            .await
            .map_err(fleet.at(i, "leave etcd", Left::Partway))?;
    }
    fleet.api.set(i, None);
    if let Some(facts) = facts {
        reset::host(fleet, i, facts, &[])
            .await
            .map_err(fleet.at(i, "reset", Left::Partway))?;
    }
    // After the kubelet has stopped, or it would register again.
    let autopilot = rollout
        .survey
        .facts(i)
        .filter(|_| host.role.is_controller())
        .map(|facts| {
            format!(
                "/apis/autopilot.k0sproject.io/v1beta2/controlnodes/{}",
                encode(&facts.hostname)
            )
        });
    for path in host
        .node
        .as_deref()
        .map(node_path)
        .into_iter()
        .chain(autopilot)
    {
        fleet
            .api
            .delete(&path, None)
            .await
            .map_err(fleet.at(i, "delete node", Left::Partway))?;
    }
    if facts.is_some() {
        turn::hooks(fleet, i, "reset.after")
            .await
            .map_err(fleet.at(i, "hook", Left::Partway))?;
    }
    Ok(())
}

pub async fn run<'a>(rollout: Rollout<'a>, hosts: Vec<&'a HostPlan>) -> Outcome {
    for host in hosts {
        rollout
            .fleet
            .account(host, remove(rollout, host))
            .await
            .map_err(|failure| vec![*failure])?;
    }
    Ok(())
}
