//! Refuses a command that would write or run the empty text in place of a variable that is not set.

use crate::config::Usage;
use crate::config::{Cluster, HookPoint};
use crate::plan::{Code, Command, Findings, Request};

fn runs_hook(command: &Command, point: HookPoint, is_removed: bool) -> bool {
    let is_of_backup = matches!(point, HookPoint::BeforeBackup | HookPoint::AfterBackup);
    let is_of_reset = matches!(point, HookPoint::BeforeReset | HookPoint::AfterReset);
    match command {
        Command::EditConfig(_) | Command::Rehearse(_) => false,
        _ if point == HookPoint::AfterConnect => true,
        Command::Drain(_) | Command::Uncordon | Command::Verify { .. } | Command::Defragment => {
            false
        }
        Command::Backup { .. } => is_of_backup,
        Command::Reset { .. } => is_of_reset,
        Command::Rebuild(_) => !is_of_backup,
        // A host that is installed again may still owe `reset.after`.
        Command::Apply(_) | Command::Restore { .. } | Command::Recover { .. } => {
            !is_of_backup && (is_removed || point != HookPoint::BeforeReset)
        }
    }
}

/// It takes no fact, as the `connect.after` hooks run before any is observed.
pub fn check(request: &Request, cluster: &Cluster) -> Findings {
    let command = &request.command;
    let candidates = request.selector.candidates(&cluster.hosts);
    let converges = matches!(
        command,
        Command::Apply(_)
            | Command::Rehearse(_)
            | Command::Rebuild(_)
            | Command::Restore { .. }
            | Command::Recover { .. }
    );
    let is_used = |usage: Usage| match usage {
        Usage::Connection(_) => false,
        Usage::Hook(id, _) | Usage::Environment(id) | Usage::Host(id)
            if !candidates.contains(&id) || cluster[id].maintenance =>
        {
            false
        }
        Usage::Hook(id, point) => runs_hook(command, point, cluster[id].reset),
        Usage::Environment(id) => {
            let mut points = cluster[id].hooks.keys();
            converges || points.any(|point| runs_hook(command, *point, false))
        }
        // A reset goes by the entry's paths.
        Usage::Host(_) => command.takes_lock(),
        // A run on some hosts leaves the objects alone.
        Usage::Manifest => converges && candidates.len() == cluster.hosts.len(),
        Usage::Settings => converges,
    };
    let mut findings = Findings::default();
    for variable in cluster.unset_in(is_used) {
        findings.add(Code::UnsetVariable.about_cluster(format!(
            "{}: {}",
            variable.place,
            variable.problem()
        )));
    }
    findings
}
