//! Which hooks run, and which a host still owes.
//!
//! `install.after`, `upgrade.after`, `restart.after` and `reset.after` follow work that the next run
//! will not find to do again. So the work leaves a record on the host, which only the hook's passing
//! removes.

use crate::config::{Cluster, HookPoint, Host};
use crate::facts::{HostFacts, STATE_DIR};
use crate::plan::{Command, Hook, HostTask, Phase, PhaseName, Reason, ReasonKind, Request, Step};
use crate::render::{File, FileKind};

fn hook(host: &Host, point: HookPoint, is_owed: bool) -> Step {
    let commands = host.hooks.get(&point).cloned().unwrap_or_default();
    Step::Hook(Hook {
        point,
        commands,
        environment: host.environment.clone(),
        is_owed,
    })
}

/// The hook's step, if the host has that hook.
pub fn step(host: &Host, point: HookPoint) -> Option<Step> {
    host.hooks
        .contains_key(&point)
        .then(|| hook(host, point, false))
}

/// The record that makes a hook or a proof owed. It holds its format version.
pub fn owed_record(name: &str) -> File {
    File::text(
        FileKind::Bookkeeping,
        &format!("{STATE_DIR}/owed.{name}"),
        0o600,
        "1\n",
    )
}

/// The hook's record, if the host has that hook.
pub fn record(host: &Host, point: HookPoint) -> Option<File> {
    host.hooks
        .contains_key(&point)
        .then(|| owed_record(point.name()))
}

/// The step for a hook that is owed, or will be by then. One that is no longer in the config only loses its record.
pub fn owed_step(host: &Host, point: HookPoint) -> Step {
    hook(host, point, true)
}

/// The hooks that the host owes already, and those of `now_due` that it has.
pub fn owed_steps(host: &Host, facts: &HostFacts, now_due: &[HookPoint]) -> Vec<Step> {
    let mut points = facts.owed_hooks.clone();
    points.extend(
        now_due
            .iter()
            .filter(|point| host.hooks.contains_key(point)),
    );
    points
        .into_iter()
        .map(|point| owed_step(host, point))
        .collect()
}

/// `restart.before`. `restart.after` undoes what that did, so it is owed from before that begins.
pub fn before_restart(host: &Host) -> Vec<Step> {
    let owes = host.hooks.contains_key(&HookPoint::AfterRestart);
    let record = owes.then_some(Step::OweHook(HookPoint::AfterRestart));
    record
        .into_iter()
        .chain(step(host, HookPoint::BeforeRestart))
        .collect()
}

/// Why a host with nothing else to do has a task.
pub fn owed_reasons(host: &Host, facts: &HostFacts) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for point in &facts.owed_hooks {
        let statement = if host.hooks.contains_key(point) {
            format!("the hook {point} has yet to pass, and runs")
        } else {
            format!(
                "the hook {point} never passed and is no longer in the file, so it is forgotten"
            )
        };
        reasons.push(Reason::new(ReasonKind::Leftover, statement));
    }
    reasons
}

/// One hook on many hosts at once.
pub fn phase<'a>(
    cluster: &Cluster,
    point: HookPoint,
    hosts: impl Iterator<Item = &'a Host>,
) -> Option<Phase> {
    let tasks = hosts.filter_map(|host| Some(HostTask::new(host.id, vec![step(host, point)?])));
    Phase::in_parallel(PhaseName::Hooks, cluster, tasks.collect())
}

/// The `connect.after` hooks, which may be what makes a host fit to observe.
pub fn connect(request: &Request, cluster: &Cluster) -> Vec<Phase> {
    let candidates = request.selector.candidates(&cluster.hosts);
    let hosts = cluster.hosts.iter().filter(|host| match request.command {
        _ if host.maintenance || host.is_lost => false,
        Command::Apply(_) | Command::Restore { .. } | Command::Recover { .. } => {
            candidates.contains(&host.id) && !host.reset
        }
        Command::Reset { .. } | Command::Rebuild(_) | Command::Backup { .. } => true,
        // The host that is drained may be dead.
        Command::Drain(_) | Command::Verify { .. } | Command::Defragment => {
            host.role.is_controller()
        }
        Command::Uncordon => host.role.is_controller() || candidates.contains(&host.id),
        Command::EditConfig(_) | Command::Rehearse(_) => false,
    });
    Vec::from_iter(phase(cluster, HookPoint::AfterConnect, hosts))
}
