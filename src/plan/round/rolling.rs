//! The phase that restarts the workers, and the window that it goes by.

use std::collections::BTreeSet;

use crate::k8s::resources::NodeName;
use crate::plan::decisions::Decisions;
use crate::plan::policy::window::{Rolling, RollingHost};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::{self, safeguards};
use crate::plan::{Action, Phase, PhaseName, Schedule, Wave};
use crate::render::stamp::Stamp;

fn is_unrecognised(work: &HostWork) -> bool {
    work.host.maintenance && work.host.role.runs_pods() && work.node.is_none()
}

/// The Nodes that are no known host's.
fn unclaimed_nodes(scope: &Scope) -> BTreeSet<NodeName> {
    let nodes = scope.inputs.observed.nodes.value().into_iter().flatten();
    let mut names: BTreeSet<NodeName> = nodes.map(|(name, _)| name.clone()).collect();
    for node in scope.hosts.iter().filter_map(|work| work.node) {
        names.remove(node);
    }
    names
}

fn window(decided: &Decisions) -> Rolling {
    let (scope, options) = (&decided.scope, decided.inputs.options());
    // After a restore no worker that is cut off has to wait, or its Node would turn NotReady.
    let all_reconnect = scope
        .in_wave(Wave::RollWorkers)
        .all(|work| work.facts.is_some_and(Stamp::predates_restore));
    let mut rolling = Rolling {
        budget: if all_reconnect {
            options.limit
        } else {
            decided.drains.worker_budget
        },
        hosts: Default::default(),
        counted: Default::default(),
        stopped: Default::default(),
        patience: options.health_timeout,
    };
    for work in scope.in_wave(Wave::RollWorkers) {
        let host = RollingHost {
            node: work.node.cloned(),
            zone: work.zone.cloned(),
            down: work.down,
            risks: work.risks().collect(),
            alone: safeguards::soak_time(options, work).is_some(),
        };
        rolling.hosts.insert(work.host.id, host);
    }
    for work in &scope.hosts {
        if work.host.role.is_controller() || work.action == Action::Remove {
            continue;
        }
        let is_stopped = work
            .facts
            .is_some_and(|facts| facts.joined() && facts.process.is_none());
        if is_stopped && !work.action.is_disruptive() {
            rolling.stopped.extend(work.node.cloned());
        } else {
            rolling.counted.extend(work.node.cloned());
        }
    }
    // The Node of a host that was not asked may not be recognised, and has to count all the same.
    if scope.hosts.iter().any(is_unrecognised) {
        rolling.counted.extend(unclaimed_nodes(scope));
    }
    rolling
}

pub fn workers(decided: &Decisions) -> Option<Phase> {
    let tasks = task::of_wave(decided, Wave::RollWorkers);
    Phase::on_hosts(
        PhaseName::RollWorkers,
        Schedule::Rolling(window(decided)),
        tasks,
    )
}
