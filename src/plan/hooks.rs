//! Which hooks run, and which a host still owes.
//!
//! `install.after`, `upgrade.after`, `restart.after` and `reset.after` follow work that the next run
//! will not find to do again. So the work leaves a record on the host, which only the hook's passing
//! removes.

use super::{
    Command, Hook, HostTask, Phase, PhaseName, Reason, ReasonKind, Request, Schedule, Step,
};
use crate::config::{Cluster, HookPoint, Host};
use crate::facts::{HostFacts, STATE_DIR};
use crate::render::{File, Kind};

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
pub(super) fn step(host: &Host, point: HookPoint) -> Option<Step> {
    host.hooks
        .contains_key(&point)
        .then(|| hook(host, point, false))
}

/// The record that makes a hook or a proof owed. It holds its format version.
pub(super) fn owed_record(name: &str) -> File {
    File::text(
        Kind::Upkeep,
        &format!("{STATE_DIR}/owed.{name}"),
        0o600,
        "1\n",
    )
}

/// The hook's record, if the host has that hook.
pub(super) fn record(host: &Host, point: HookPoint) -> Option<File> {
    host.hooks
        .contains_key(&point)
        .then(|| owed_record(point.name()))
}

/// The step for a hook that is owed, or will be by then. One that is no longer in the config only loses its record.
pub(super) fn owed_step(host: &Host, point: HookPoint) -> Step {
    hook(host, point, true)
}

/// Why a host with nothing else to do has a task.
pub(super) fn owed_reasons(host: &Host, facts: &HostFacts) -> Vec<Reason> {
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
pub(super) fn phase<'a>(
    cluster: &Cluster,
    point: HookPoint,
    hosts: impl Iterator<Item = &'a Host>,
) -> Option<Phase> {
    let tasks = hosts.filter_map(|host| Some(HostTask::new(host.id, vec![step(host, point)?])));
    Phase::on_hosts(
        PhaseName::Hooks,
        Schedule::Parallel {
            limit: cluster.options.limit,
        },
        tasks.collect(),
    )
}

/// The `connect.after` hooks, which may be what makes a host fit to observe.
pub fn connect(request: &Request, cluster: &Cluster) -> Vec<Phase> {
    let candidates = request.selector.candidates(&cluster.hosts);
    let hosts = cluster.hosts.iter().filter(|host| match request.command {
        _ if host.maintenance => false,
        Command::Apply(_) => candidates.contains(&host.id) && !host.reset,
        Command::Reset { .. } | Command::Rebuild(_) | Command::Backup { .. } => true,
        Command::EditConfig(_) => false,
    });
    Vec::from_iter(phase(cluster, HookPoint::AfterConnect, hosts))
}
