//! What is wrong with a file that loads all the same. Only a plan can tell whether it matters.

use std::collections::BTreeSet;

use super::HostId;
use crate::config::{Diagnostic, HookPoint, Place};
use crate::k0s::refusals::Refusal;
use crate::k0s::schema::{Problem, ProblemKind, Range};

/// What a mistake is about, so that it can be looked for on the hosts.
#[derive(Clone, Debug)]
pub enum MistakeSubject {
    Setting(Problem),
    ChartValues(String),
    HostInRange(HostId, Range),
    Flag(Refusal),
    Profile(String),
    /// One `unicastSourceIP` for several controllers.
    UnicastSource,
    /// No cluster works with it, whatever its version.
    Layout,
}

/// One mistake, and where the file makes it.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub place: Place,
    pub message: String,
    pub subject: MistakeSubject,
}

impl Mistake {
    /// Whether a cluster starts with it, and so may be running with it.
    pub fn is_overlap(&self) -> bool {
        match &self.subject {
            MistakeSubject::Setting(problem) => problem.kind == ProblemKind::Overlap,
            subject => matches!(subject, MistakeSubject::HostInRange(..)),
        }
    }

    pub fn diagnostic(&self, fatal: bool) -> Diagnostic {
        Diagnostic {
            place: self.place.clone(),
            fatal,
            message: self.message.clone(),
        }
    }
}

/// What a value of the file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Connection(HostId),
    Hook(HostId, HookPoint),
    /// Hooks and commands get it, as well as k0s.
    Environment(HostId),
    /// Any other key of a host's entry.
    Host(HostId),
    Manifest,
    /// k0s.yaml, the options, or a place that cannot be told.
    Settings,
}

/// One `$NAME` without a value.
#[derive(Clone, Debug)]
pub struct Unset {
    pub place: Place,
    pub name: String,
    pub usages: BTreeSet<Usage>,
}

impl Unset {
    const FIX: &str = "Set it, write `${NAME-}` if empty is meant, or write `$$` for a dollar sign";

    /// What follows a stray dollar may be the rest of a password, so only a name in capitals is shown.
    pub fn problem(&self) -> String {
        if self.name.chars().any(char::is_lowercase) {
            "this variable is not set".to_owned()
        } else {
            format!("`${}` is not set", self.name)
        }
    }

    pub fn diagnostic(&self, fatal: bool) -> Diagnostic {
        Diagnostic {
            place: self.place.clone(),
            fatal,
            message: format!("{}. {}", self.problem(), Self::FIX),
        }
    }
}
