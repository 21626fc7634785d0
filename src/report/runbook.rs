//! Which section of the runbook an error is explained in.

use crate::event::{Failure, FailureKind, HostState, RunError};
use crate::plan::{Code, Findings, StepName};

fn of_failure(failure: &Failure) -> &'static str {
    match (&failure.state, failure.kind, failure.step) {
        (HostState::RollbackFailed(_), ..) => "a-failed-rollback",
        (HostState::NotRolledBack, ..) => "a-failed-upgrade-of-a-controller",
        (HostState::LeftDrained(_), ..) | (_, FailureKind::Step, StepName::Run) => {
            "a-failed-maintenance-command"
        }
        (_, FailureKind::Stopped | FailureKind::OutOfTime, _) => "a-run-was-interrupted",
        (_, FailureKind::LockLost, _) => "finish-the-work-of-a-run-that-lost-its-lock",
        _ => "a-run-failed",
    }
}

fn of_code(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::QuorumLost | Code::ApiDown => "lost-quorum",
        Code::QuorumAtRisk => "one-controller-is-down",
        Code::SplitBrain => "a-split-brain",
        Code::EtcdFull => "etcd-is-full",
        Code::Locked => "a-stuck-lock",
        Code::DamagedState => "damaged-state",
        Code::HalfReset | Code::HalfRestored => "an-interrupted-reset-or-restore",
        _ => return None,
    })
}

fn of_findings(findings: &Findings) -> Option<&'static str> {
    findings.iter().find_map(|finding| of_code(finding.code))
}

/// The anchor of the section. Errors that say all there is to say have none.
fn section(error: &RunError) -> Option<&'static str> {
    match error {
        RunError::Failed(failures) => {
            let worst = failures
                .iter()
                .find(|failure| matches!(failure.state, HostState::RollbackFailed(_)));
            worst.or(failures.first()).map(of_failure)
        }
        RunError::Refused(findings) => of_findings(findings).or(Some("a-run-was-refused")),
        RunError::Blocked(findings) => of_findings(findings).or(Some("some-work-was-blocked")),
        RunError::Locked { .. } => Some("a-stuck-lock"),
        RunError::Interrupted(_) => Some("a-run-was-interrupted"),
        RunError::Stopped
        | RunError::Incomplete(_)
        | RunError::NotBegun(_)
        | RunError::Moved(_) => None,
    }
}

/// The section's URL for this version, or its path in the source if the build names no repository.
pub fn link(error: &RunError) -> Option<String> {
    let page = format!("docs/runbook.md#{}", section(error)?);
    Some(match option_env!("MUSTER_REPOSITORY") {
        None | Some("") => page,
        Some(url) => format!("{url}/blob/v{}/{page}", env!("CARGO_PKG_VERSION")),
    })
}
