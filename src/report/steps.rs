//! Every step of a plan, for `--verbose`.

use std::collections::BTreeMap;

use crate::config::{HostId, HostName};
use crate::plan::{HostTask, Phase, Plan, Then, Work};
use crate::text::some_of;

const NAMES_SHOWN: usize = 12;

fn task_lines(task: &HostTask) -> Vec<String> {
    let mut lines: Vec<String> = task.all_steps().map(|step| format!("    {step}")).collect();
    if let Some(rollback) = task.rollback.description() {
        lines.push(format!(
            "    if a step fails before it is confirmed: {rollback}"
        ));
    }
    if task.fallback.is_some() {
        lines.push("    if it was only slow, or an earlier host has lost containers: restart it after a full drain".to_owned());
    }
    lines
}

fn phase_lines(phases: &[Phase], names: &BTreeMap<HostId, &HostName>) -> Vec<String> {
    let mut lines = Vec::new();
    for phase in phases {
        match &phase.work {
            Work::Cluster(steps) => {
                lines.push(phase.name.to_string());
                lines.extend(steps.iter().map(|step| format!("    {step}")));
            }
            Work::Hosts { schedule, tasks } => {
                let order = if tasks.len() > 1 {
                    format!(", {schedule}")
                } else {
                    String::new()
                };
                lines.push(format!("{}{order}", phase.name));
                for task in tasks {
                    lines.push(format!("  {}", names[&task.host]));
                    lines.extend(task_lines(task));
                }
            }
        }
    }
    lines
}

pub(super) fn lines(plan: &Plan) -> Vec<String> {
    let names = plan.names();
    let mut lines = phase_lines(&plan.on_connect, &names);
    if let Some(controllers) = &plan.lock
        && !plan.phases.is_empty()
    {
        let hosts = some_of(controllers.iter().map(|id| names[id]), NAMES_SHOWN);
        lines.push(format!("lock {hosts}"));
    }
    lines.extend(phase_lines(&plan.phases, &names));
    if let Then::Replan { after, expected } = &plan.then {
        lines.push(format!(
            "plan again once {after}; as far as is known now, that gives:"
        ));
        lines.extend(phase_lines(expected, &names));
    }
    if !plan.cleanup.release.is_empty() {
        let nodes = plan.cleanup.release.iter().map(|(_, node)| node);
        let nodes = some_of(nodes, NAMES_SHOWN);
        lines.push(format!(
            "after a failure, remove muster's cordon and taints from {nodes}"
        ));
    }
    if !plan.cleanup.tidy.is_empty() {
        let hosts = plan.cleanup.tidy.iter().map(|(host, _)| names[host]);
        let hosts = some_of(hosts, NAMES_SHOWN);
        lines.push(format!("remove staged files and join tokens from {hosts}"));
    }
    lines
}
