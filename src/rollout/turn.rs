//! One host's turn: gate, cordon, evict, arm the undo timer, swap files, restart, prove health,
//! disarm, uncordon.

use std::time::Duration;

use super::gate::{self, Shape};
use super::health::{self, Expectation};
use super::{Failure, Fault, Fleet, Left, drain, undo};
use crate::digest;
use crate::host::{Change, Op, Purpose, Slot, Swap};
use crate::k0s::config as k0s_config;
use crate::kube::ApiError;
use crate::kube::marks::{self, Registration};
use crate::observe::{Facts, Survey};
use crate::plan::{Action, HostPlan, Plan, Work};
use crate::render::Kind;

/// The host's timer waits this much longer than muster does, so that the two do not race.
pub const UNDO_MARGIN: Duration = Duration::from_secs(20);

/// A plan being carried out, with what it was made from.
#[derive(Clone, Copy)]
pub struct Rollout<'a> {
    pub fleet: &'a Fleet,
    pub survey: &'a Survey,
    pub plan: &'a Plan,
    pub shape: Shape,
}

impl<'a> Rollout<'a> {
    pub fn subject(&self, host: &'a HostPlan) -> (&'a Work, &'a Facts) {
        host.work
            .as_deref()
            .zip(self.survey.facts(host.index))
            .expect("only a host that was observed is planned to change")
    }
}

pub fn swap(work: &Work, purpose: Purpose) -> Op {
    let put = work
        .files
        .put
        .iter()
        .map(|file| Change::Put(Slot::new(&file.path)));
    let fix = work
        .files
        .fix
        .iter()
        .map(|file| Change::Access(file.path.clone(), file.access.clone()));
    let prune = work
        .files
        .prune
        .iter()
        .map(|path| Change::Remove(Slot::new(path)));
    let users = work
        .wanted
        .k0s_yaml
        .as_ref()
        .map_or(&serde_json::Value::Null, |k0s_yaml| &k0s_yaml.value);
    let users = if work.wanted.role.is_controller() {
        Vec::from_iter(k0s_config::system_users(users))
    } else {
        Vec::new()
    };
    Op::Swap {
        site: work.wanted.site.clone(),
        swap: Swap {
            changes: put.chain(fix).chain(prune).collect(),
            memos: work.files.memos.clone(),
            users,
            purpose,
        },
    }
}

pub fn expectation(work: &Work, ready: bool) -> Expectation {
    let wanted = &work.wanted;
    Expectation {
        site: wanted.site.clone(),
        role: wanted.role,
        flags: wanted.flags.clone(),
        node: wanted.node.clone(),
        revision: Some(wanted.revision.to_string()),
        version: None,
        ready,
        joining: false,
        old_boot: None,
        old_instance: None,
    }
}

pub async fn hooks(fleet: &Fleet, host: usize, point: &str) -> Result<(), Fault> {
    let entry = &fleet.cluster.hosts[host];
    for (i, command) in entry.hooks.get(point).into_iter().flatten().enumerate() {
        fleet.step(host, "hook", format!("{point}, command {}", i + 1));
        let output = fleet
            .run(
                host,
                Op::Hook {
                    command: command.clone(),
                    environment: entry.environment.clone(),
                },
            )
            .await?;
        tracing::debug!(
            "{}: {point}: {}",
            entry.name,
            String::from_utf8_lossy(&output).trim_end()
        );
    }
    Ok(())
}

/// Whether `apply.before` waits for the host's turn. It may run a file that the turn puts in place.
pub fn defers_hook(host: &HostPlan) -> bool {
    host.action == Action::Install
        || (host.action.restarts()
            && host
                .work
                .iter()
                .flat_map(|work| &work.files.put)
                .any(|file| file.kind == Kind::Upload))
}

/// Lifts our marks from the host's Node, and gives it the labels and taints of its flags.
pub async fn restore_node(fleet: &Fleet, work: &Work) -> Result<(), ApiError> {
    let Some(name) = &work.wanted.node else {
        return Ok(());
    };
    let registration = Registration::of(&work.wanted.flags, work.wanted.role);
    let edit = |node: &mut _| {
        marks::release(node);
        registration.impose(node, &work.registered, work.wanted.version.as_ref());
    };
    fleet.api.edit_node(name, edit).await
}

/// Everything up to the first change. Nothing needs undoing if it fails.
async fn prepare(rollout: Rollout<'_>, host: &HostPlan, gated: bool) -> Result<(), Box<Failure>> {
    let (fleet, i) = (rollout.fleet, host.index);
    let pass = async || {
        if gated {
            gate::pass(fleet, i, rollout.shape, |standing| standing.restart(i)).await
        } else {
            fleet.may_proceed().await
        }
    };
    pass().await.map_err(fleet.at(i, "gate", Left::Unchanged))?;
    drain::empty(fleet, host)
        .await
        .map_err(fleet.at(i, "drain", Left::Unchanged))?;
    if host.action == Action::Upgrade {
        hooks(fleet, i, "upgrade.before")
            .await
            .map_err(fleet.at(i, "hook", Left::Unchanged))?;
    }
    // A drain or a hook can take minutes.
    if host.drain || host.action == Action::Upgrade {
        pass().await.map_err(fleet.at(i, "gate", Left::Unchanged))?;
    }
    Ok(())
}

async fn change(
    rollout: Rollout<'_>,
    host: &HostPlan,
    id: &str,
    undo_after: Option<Duration>,
) -> Result<(), (&'static str, Fault)> {
    let (fleet, i, reboot) = (rollout.fleet, host.index, rollout.plan.intent.reboot);
    let (work, facts) = rollout.subject(host);
    fleet.step(i, "swap", "");
    fleet
        .run(
            i,
            swap(
                work,
                Purpose::Turn {
                    id: id.to_owned(),
                    undo_after,
                },
            ),
        )
        .await
        .map_err(|error| ("swap", error.into()))?;
    if defers_hook(host) {
        // Asking for the swap again only restarts the timer, which a long hook would outlast.
        let keep_armed = async {
            loop {
                tokio::time::sleep(UNDO_MARGIN / 2).await;
                let _ = fleet
                    .run(
                        i,
                        swap(
                            work,
                            Purpose::Turn {
                                id: id.to_owned(),
                                undo_after,
                            },
                        ),
                    )
                    .await;
            }
        };
        tokio::select! {
            result = hooks(fleet, i, "apply.before") => result.map_err(|fault| ("hook", fault))?,
            () = keep_armed => {}
        }
    }
    fleet.step(i, if reboot { "reboot" } else { "restart" }, "");
    match fleet
        .run(
            i,
            Op::Restart {
                site: work.wanted.site.clone(),
                id: id.to_owned(),
                reboot,
            },
        )
        .await
    {
        // Whether it happened is for the health check to find out.
        Err(error) if !error.is_transient() => return Err(("restart", error.into())),
        _ => {}
    }
    let expected = Expectation {
        version: work
            .wanted
            .version
            .clone()
            .filter(|_| host.action == Action::Upgrade),
        old_boot: reboot.then(|| facts.boot.clone()),
        old_instance: facts
            .process
            .as_ref()
            .map(|process| process.instance.clone()),
        ..expectation(work, fleet.cluster.options.wait || host.drain)
    };
    health::prove(fleet, i, &expected)
        .await
        .map_err(|fault| ("health", fault))?;
    fleet.step(i, "confirm", "");
    undo::confirm(fleet, i, id)
        .await
        .map_err(|fault| ("confirm", fault))
}

async fn turn(rollout: Rollout<'_>, host: &HostPlan, gated: bool) -> Result<(), Box<Failure>> {
    let (fleet, i) = (rollout.fleet, host.index);
    let (work, facts) = rollout.subject(host);
    prepare(rollout, host, gated).await?;

    let lines =
        |version: &Option<crate::k0s::Version>| version.as_ref().map(crate::k0s::Version::line);
    let is_one_way = host.role.is_controller()
        && host.action == Action::Upgrade
        && lines(&facts.version()) != lines(&work.wanted.version);
    let boot = if rollout.plan.intent.reboot {
        health::BOOT_TIME
    } else {
        Duration::ZERO
    };
    let undo_after =
        (!is_one_way).then(|| fleet.cluster.options.health_timeout + boot + UNDO_MARGIN);
    let (id, armed) = (digest::nonce(), tokio::time::Instant::now());
    if let Err((step, fault)) = change(rollout, host, &id, undo_after).await {
        let journal = if matches!(step, "health" | "restart") {
            health::journal(fleet, i, &work.wanted.site).await
        } else {
            Vec::new()
        };
        let left = match undo_after {
            None if !matches!(step, "swap" | "hook") => undo::confirm(fleet, i, &id)
                .await
                .map_or(Left::NotUndone, |()| Left::NotUndone),
            _ => {
                undo::put_back(
                    fleet,
                    host,
                    facts,
                    &id,
                    armed + undo_after.unwrap_or_default(),
                )
                .await
            }
        };
        return Err(Box::new(Failure {
            host: Some(host.name.clone()),
            step,
            fault,
            journal,
            left,
        }));
    }
    if work.wanted.node.is_some() {
        fleet.step(i, "uncordon", "");
        restore_node(fleet, work)
            .await
            .map_err(fleet.at(i, "uncordon", Left::Partway))?;
    }
    if host.action == Action::Upgrade {
        hooks(fleet, i, "upgrade.after")
            .await
            .map_err(fleet.at(i, "hook", Left::Partway))?;
    }
    Ok(())
}

/// Takes a host through its turn. `gated` is false where there is no quorum to keep.
pub async fn take(rollout: Rollout<'_>, host: &HostPlan, gated: bool) -> Result<(), Box<Failure>> {
    let fleet = rollout.fleet;
    let result = fleet.account(host, turn(rollout, host, gated)).await;
    if let (Err(failure), Some(node)) = (&result, &host.node)
        && !failure.left.is_unfit()
        && !fleet.lock.is_lost()
    {
        drain::release(fleet, node).await;
    }
    result
}
