//! Every step of a plan, for `--verbose`.

use std::collections::BTreeMap;

use crate::config::{HostId, HostName};
use crate::plan::{HostTask, Phase, Plan, Then, Work};
use crate::text::some_of;

const NAMES_SHOWN: usize = 12;

struct Listing<'a> {
    names: BTreeMap<HostId, &'a HostName>,
    lines: Vec<String>,
}

fn task_lines(task: &HostTask) -> Vec<String> {
    let mut lines: Vec<String> = task
        .steps
        .iter()
        .map(|step| format!("    {step}"))
        .collect();
    if let Some(rollback) = task.rollback.description() {
        lines.push(format!(
            "    if a step fails before it is confirmed: {rollback}"
        ));
    }
    lines
}

impl Listing<'_> {
    fn hosts(&self, hosts: impl Iterator<Item = HostId>) -> String {
        some_of(hosts.map(|id| self.names[&id]), NAMES_SHOWN)
    }

    fn add_phases(&mut self, phases: &[Phase]) {
        for phase in phases {
            match &phase.work {
                Work::Cluster(steps) => {
                    self.lines.push(phase.name.to_string());
                    self.lines
                        .extend(steps.iter().map(|step| format!("    {step}")));
                }
                Work::Hosts { schedule, tasks } => {
                    let order = if tasks.len() > 1 {
                        format!(", {schedule}")
                    } else {
                        String::new()
                    };
                    self.lines.push(format!("{}{order}", phase.name));
                    for task in tasks {
                        self.lines.push(format!("  {}", self.names[&task.host]));
                        self.lines.extend(task_lines(task));
                    }
                }
            }
        }
    }
}

pub(super) fn lines(plan: &Plan) -> Vec<String> {
    let mut listing = Listing {
        names: plan.names(),
        lines: Vec::new(),
    };
    listing.add_phases(&plan.on_connect);
    if let Some(controllers) = &plan.lock
        && !plan.phases.is_empty()
    {
        listing.lines.push(format!(
            "lock {}",
            listing.hosts(controllers.iter().copied())
        ));
    }
    listing.add_phases(&plan.phases);
    if let Then::Replan { after, expected } = &plan.then {
        listing.lines.push(format!(
            "plan again once {after}; as far as is known now, that gives:"
        ));
        listing.add_phases(expected);
    }
    if !plan.cleanup.release.is_empty() {
        let nodes = some_of(
            plan.cleanup.release.iter().map(|(_, node)| node),
            NAMES_SHOWN,
        );
        listing.lines.push(format!(
            "after a failure, remove muster's cordon and taints from {nodes}"
        ));
    }
    if !plan.cleanup.tidy.is_empty() {
        let hosts = listing.hosts(plan.cleanup.tidy.iter().map(|(host, _)| *host));
        listing
            .lines
            .push(format!("remove staged files and join tokens from {hosts}"));
    }
    listing.lines
}
