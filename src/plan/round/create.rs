//! The order in which a new cluster's hosts start. It has nothing to protect yet, so each phase
//! begins while the one before is still being watched for a crash loop.
//!
//! While etcd grows from one member to two it has no quorum for about nine seconds. A controller
//! manager that is starting its controllers then exits, and until its lease has run out no kubelet
//! gets a certificate. So the second controller joins as early as it can, before there is a lease.

use crate::plan::decisions::Decisions;
use crate::plan::task;
use crate::plan::{HostTask, Milestone, Phase, PhaseName, Schedule, Start, Step, Wave};

/// A hook may use the API, which the next host's start may take away, so a host that has one after
/// its start hands over nothing.
fn add_hand_over(task: &mut HostTask, milestone: Milestone) {
    for (at, step) in task.steps.iter().enumerate().rev() {
        match step {
            Step::Hook(_) => return,
            Step::AwaitHealth(health) => {
                let step = Step::HandOver(health.up_to(milestone));
                return task.steps.insert(at, step);
            }
            _ => {}
        }
    }
}

/// Starts the controllers, and then runs the tasks of `workers`.
pub fn phases(decided: &Decisions, workers: Vec<HostTask>) -> Vec<Phase> {
    let cluster = decided.inputs.cluster;
    let controllers = task::of_wave(decided, Wave::JoinControllers);
    let count = controllers.len();
    let mut phases = Vec::new();
    for (number, mut task) in (1..).zip(controllers) {
        // A kubelet that asks for its certificate without a quorum backs off for long.
        let runs_pods = cluster[task.host].role.runs_pods();
        let (name, start, milestone) = match number {
            1 if count == 1 || runs_pods => {
                (PhaseName::Bootstrap, Start::AfterAll, Milestone::Started)
            }
            1 => (PhaseName::Bootstrap, Start::AfterAll, Milestone::Serving),
            _ => (PhaseName::Join, Start::OnHandOver, Milestone::Voting),
        };
        if number < count || !workers.is_empty() {
            add_hand_over(&mut task, milestone);
        }
        let phase = Phase::on_hosts(name, Schedule::OneAtATime, vec![task]);
        phases.extend(phase.map(|phase| Phase { start, ..phase }));
    }
    let start = Start::OnHandOver;
    let phase = Phase::in_parallel(PhaseName::Join, cluster, workers);
    phases.extend(phase.map(|phase| Phase { start, ..phase }));
    phases
}
