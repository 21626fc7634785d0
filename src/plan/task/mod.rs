//! The last stage: the steps that carry out one host's action, and those that roll it back.
//!
//! An install and a restart are the same kind of task. Both commit files in a transaction, start
//! k0s, and prove it healthy.

pub mod gate;
pub mod hooks;
pub mod images;
pub mod install;
pub mod leadership;
mod remove;
pub mod restamp;
mod restart;
pub mod safeguards;
pub mod stage;
mod sysinfo;
mod write;

use super::decisions::Decisions;
use super::scope::HostWork;
use super::{Action, HostTask, Wave};

fn of_host(decided: &Decisions, work: &HostWork) -> Option<HostTask> {
    match (work.action, work.target) {
        (Action::Write, Some(target)) => Some(write::task(decided, work, target)),
        (Action::Restart | Action::Upgrade, Some(target)) => {
            Some(restart::task(decided, work, target))
        }
        (Action::Install, Some(target)) => Some(install::task(decided, work, target)),
        (Action::Remove, _) => Some(remove::task(decided, work)),
        (Action::Drain | Action::Uncordon | Action::None, _) | (_, None) => None,
    }
}

pub fn of_wave(decided: &Decisions, wave: Wave) -> Vec<HostTask> {
    let hosts = decided.scope.in_wave(wave);
    hosts.filter_map(|work| of_host(decided, work)).collect()
}
