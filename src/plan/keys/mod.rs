//! Changes of keys: the encryption of Secrets, and the rotation of its key or of the CAs.
//!
//! Each is a series of ordinary rounds. What the controllers have on their disks tells which comes
//! next, so a run that is killed goes on where it was. Two rounds in a row work together, so a host
//! may be in either, and be rolled back from one to the other.

mod authority;
mod ca_obstacles;
pub mod check;
pub mod diff;
pub mod round;
mod secrets;
pub mod task;

use super::{Findings, KeyRound, Need};
use crate::render::keys::Keys;

/// A round, and the keys that the hosts have after it.
#[derive(Clone)]
pub struct KeyStep {
    pub round: KeyRound,
    pub keys: Keys,
}

/// What becomes of the keys in a run.
#[derive(Default)]
pub struct KeyChange {
    /// Those of this round.
    pub keys: Keys,
    /// This round, if it is a step of the change.
    pub now: Option<KeyRound>,
    pub later: Vec<KeyStep>,
    pub findings: Findings,
    pub needs: Vec<Need>,
}

impl KeyChange {
    pub fn only(step: &KeyStep) -> Self {
        Self {
            keys: step.keys.clone(),
            now: Some(step.round),
            ..Self::default()
        }
    }

    pub fn rounds(&self) -> impl Iterator<Item = KeyRound> {
        let later = self.later.iter().map(|step| step.round);
        self.now.into_iter().chain(later)
    }
}
