//! Why a run ended early.

use crate::observe::SurveyError;
use crate::plan::Notes;
use crate::rollout::lock::LockError;
use crate::rollout::{Failure, Fault, Left};
use crate::text::lines;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Survey(#[from] SurveyError),
    #[error(transparent)]
    Lock(#[from] LockError),
    /// Nothing was changed.
    #[error("{}", lines(reasons))]
    Refused {
        reasons: Vec<String>,
        unreached: bool,
    },
    /// What is no longer as a saved plan found it.
    #[error("{}", lines(.0))]
    Moved(Vec<String>),
    #[error("{} failed", crate::text::count(.0.len(), "step"))]
    Failed(Vec<Failure>),
    #[error("the run was stopped before it changed anything")]
    Stopped,
}

impl RunError {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused {
            reasons: vec![reason.into()],
            unreached: false,
        }
    }

    /// The same error, where it is no longer true that nothing was changed.
    pub fn after_reset(self) -> Self {
        match self {
            Self::Failed(_) => self,
            other => Failure::new(
                None,
                "applying after the reset",
                Fault::Rejected(other.to_string()),
                Left::Partway,
            )
            .into(),
        }
    }

    pub(super) fn from_notes(notes: &Notes) -> Self {
        Self::Refused {
            reasons: notes.refusals.lines(),
            unreached: notes.unreached,
        }
    }
}

impl From<Vec<Failure>> for RunError {
    fn from(failures: Vec<Failure>) -> Self {
        Self::Failed(failures)
    }
}

impl From<Box<Failure>> for RunError {
    fn from(failure: Box<Failure>) -> Self {
        Self::Failed(vec![*failure])
    }
}
