//! The order in which a new cluster's hosts start. It has nothing to protect yet, so each phase
//! begins while the one before is still being watched for a crash loop.
//!
//! While etcd grows from one member to two it has no quorum for about nine seconds. That can cost
//! the controller manager its lease, and then no kubelet gets a certificate for another twenty. So
//! the workers join the first controller, before the second does.

use super::Draft;
use crate::plan::{HealthCheck, HostTask, Phase, PhaseName, Schedule, Start, Step, Wave, Work};

/// What the next hosts need of one.
#[derive(Clone, Copy)]
enum Milestone {
    /// All of k0s's components run. A kubelet is started once it has its certificate.
    Started,
    /// Its etcd member is ready, which k0s waits for before it starts the API server. Until then
    /// the member counts towards a quorum that it cannot be part of.
    Voting,
}

fn hand_over(health: &HealthCheck, milestone: Milestone) -> Step {
    let mut check = Box::new(health.clone());
    check.node = None;
    if let Milestone::Voting = milestone {
        check.components = vec!["kube-apiserver"];
        check.serves_api = false;
    }
    Step::HandOver(check)
}

/// A hook may use the API, which the next host's start may take away, so a host that has one after
/// its start hands over nothing.
fn add_hand_over(task: &mut HostTask, milestone: Milestone) {
    for (at, step) in task.steps.iter().enumerate().rev() {
        match step {
            Step::Hook(_) => return,
            Step::AwaitHealth(health) => {
                let step = hand_over(health, milestone);
                return task.steps.insert(at, step);
            }
            _ => {}
        }
    }
}

impl Draft<'_> {
    pub(super) fn create(&self, workers: Vec<HostTask>) -> Vec<Phase> {
        let mut controllers = self.tasks(Wave::JoinControllers).into_iter();
        let bootstrap = Vec::from_iter(controllers.next());
        let mut groups = vec![
            (PhaseName::Bootstrap, Milestone::Started, bootstrap),
            (PhaseName::Join, Milestone::Started, workers),
        ];
        groups.extend(controllers.map(|task| (PhaseName::Join, Milestone::Voting, vec![task])));
        groups.retain(|(_, _, tasks)| !tasks.is_empty());

        let count = groups.len();
        let mut phases = Vec::new();
        for (number, (name, milestone, mut tasks)) in (1..).zip(groups) {
            if number < count {
                for task in &mut tasks {
                    add_hand_over(task, milestone);
                }
            }
            let schedule = match tasks.len() {
                1 => Schedule::OneAtATime,
                _ => self.parallel(),
            };
            phases.push(Phase {
                name,
                start: match name {
                    PhaseName::Bootstrap => Start::AfterAll,
                    _ => Start::OnHandOver,
                },
                work: Work::Hosts { schedule, tasks },
            });
        }
        phases
    }
}
