//! Errors for people and for pipelines: which host, which step, what was seen, the state that
//! things were left in, and what to do next.

use console::style;
use serde_json::{Value, json};

use crate::event::{Failure, FailureKind, HostState, RunError};
use crate::plan::StepName;
use crate::secret;
use crate::text::indent;

/// The state for pipelines. The words are in the manual, and stay.
fn state_word(state: &HostState) -> &'static str {
    match state {
        HostState::Unchanged => "unchanged",
        HostState::RolledBack | HostState::StillDown => "undone",
        HostState::RollbackFailed(_) => "undo-failed",
        HostState::LeftToTimer => "timer",
        HostState::NotRolledBack => "not-undone",
        HostState::NotJoined => "not-joined",
        HostState::Unconfirmed { .. }
        | HostState::Confirmed
        | HostState::NotRestarted
        | HostState::LeftDrained(_)
        | HostState::LostNetwork
        | HostState::Partway => "partway",
    }
}

fn state_sentence(failure: &Failure) -> String {
    let sentence = match &failure.state {
        HostState::Unchanged if failure.host.is_none() => "nothing was changed",
        HostState::Unchanged => "nothing was changed there",
        HostState::RolledBack => "it was rolled back to its previous files, and is healthy",
        HostState::StillDown => {
            "it was rolled back to its previous files, and it is down, as it was before"
        }
        HostState::RollbackFailed(why) => {
            return format!("THE ROLLBACK FAILED TOO, and the host is out of service: {why}");
        }
        HostState::LeftToTimer => "it is unreachable; its rollback timer will roll the change back",
        HostState::NotRolledBack => {
            "it stays on the new version, which may already have migrated the cluster's data"
        }
        HostState::NotJoined => "k0s is installed there, and may not have joined",
        HostState::Unconfirmed { restarted: true } => {
            "this run restarted it with the new files; the next run to hold the lock confirms the change or rolls it back"
        }
        HostState::Unconfirmed { restarted: false } => {
            "this run gave it the new files, and did not restart it; the next run to hold the lock rolls the change back"
        }
        HostState::NotRestarted => {
            "the command may have changed it; k0s was not restarted, and it is back in service"
        }
        HostState::LeftDrained(why) => return format!("it stays drained, because {why}"),
        HostState::LostNetwork => {
            "it is cordoned, and the remaining nodes keep their old network pods"
        }
        HostState::Confirmed => {
            "its change is confirmed; the next run finishes the hooks and waits that follow it"
        }
        HostState::Partway => "the work is partly done",
    };
    sentence.to_owned()
}

fn advice(failure: &Failure) -> &'static str {
    match (&failure.state, failure.kind, failure.step) {
        (HostState::RollbackFailed(_), ..) => {
            "log in and read `journalctl -u 'k0s*'`; fix the cause, then apply again"
        }
        (HostState::LeftToTimer, ..) => {
            "wait for the host to come back, remove the change from the config, and apply again"
        }
        (HostState::NotRolledBack, ..) => {
            "fix the cause and apply again, or put the old version back in the file and run `muster restore before-upgrade.tar.gz`"
        }
        (HostState::LostNetwork, ..) => {
            "read the logs of its network pods in kube-system, fix the cause, and apply again; --skip-preflight=daemonsets leaves the pods to Kubernetes, with no proof"
        }
        (HostState::LeftDrained(_), ..) | (_, FailureKind::Step, StepName::Run) => {
            "read /var/lib/muster/command.log on the host, fix the cause, and run the same command again; it resumes at this host"
        }
        (_, FailureKind::Stopped, _) => "run the same command again to finish",
        (_, FailureKind::OutOfTime, _) => {
            "run the same command with a later --until; it resumes at this host"
        }
        (_, FailureKind::LockLost, _) => {
            "see `muster status` for who holds the lock, and run the same command again when they are done"
        }
        (_, FailureKind::ApiUnavailable, _) => {
            "see `muster status` for the controllers, and run the same command again"
        }
        (_, _, StepName::Drain) => {
            "fix the workload or relax its disruption budget, or change `spec.options.drain`; then run the same command again"
        }
        (_, _, StepName::Recover) => {
            "fix the cause and apply again; with --no-drain, a rollback does not wait for the pods to move"
        }
        (_, _, StepName::Workloads) => {
            "find out why its new pods do not become Ready, and run the same command again"
        }
        (_, _, StepName::Checks | StepName::Soak) => {
            "find out why the check fails, correct the file or the cluster, and run the same command again"
        }
        (_, _, StepName::Verify) => {
            "do not rely on this backup until the cause is known; `muster backup --list` shows the others"
        }
        (_, _, StepName::Rehearse) => {
            "correct the file on the present version first; if only the copy is at fault, add --skip-preflight=rehearsal"
        }
        (_, _, StepName::PullImages) => {
            "make the image available to that node, from its registry or in a bundle, and apply again"
        }
        (_, _, StepName::Gate) => {
            "see `muster status`, and bring the hosts that are down back first"
        }
        (_, _, StepName::AwaitDaemonSets) => {
            "find out why its new pods in kube-system do not become Ready (an image may be missing), and apply again"
        }
        (_, _, StepName::AwaitNodes) => {
            "install a network plugin, or apply with --no-wait if that comes later"
        }
        (
            _,
            _,
            StepName::Health
            | StepName::Lead
            | StepName::Pods
            | StepName::Validate
            | StepName::Install,
        ) => "correct the file or the host, and run the same command again",
        _ => "fix the cause and run the same command again; it resumes where this run stopped",
    }
}

fn describe(failure: &Failure) -> String {
    let place = failure
        .host
        .as_ref()
        .map(|host| format!("{host}: "))
        .unwrap_or_default();
    let mut text = format!("{place}{}: {}", failure.step, failure.message);
    if !failure.journal.is_empty() {
        text += &format!(
            "\n  journal:\n{}",
            indent(&failure.journal.join("\n"), "    | ")
        );
    }
    format!(
        "{text}\n  state: {}\n  next:  {}",
        state_sentence(failure),
        advice(failure)
    )
}

pub fn labelled(message: &str) -> String {
    format!("{} {message}", style("error:").red().bold().for_stderr())
}

fn each_labelled(messages: &[String]) -> String {
    let lines: Vec<String> = messages.iter().map(|message| labelled(message)).collect();
    lines.join("\n")
}

pub fn text(error: &RunError) -> String {
    let (problem, closing) = match error {
        RunError::Failed(failures) => {
            return each_labelled(&failures.iter().map(describe).collect::<Vec<String>>());
        }
        RunError::Stopped => return labelled("the run was stopped before it changed anything"),
        RunError::Incomplete(problems) | RunError::Interrupted(problems) => {
            return each_labelled(&Vec::from_iter(problems.lines().map(str::to_owned)));
        }
        RunError::Blocked(work) => (
            each_labelled(&work.lines()),
            "The rest of the plan is done.",
        ),
        RunError::Refused(refusals) if refusals.lacks_host() => (
            each_labelled(&refusals.lines()),
            "No host was changed. To continue without a host, leave it out with --hosts '!HOST', or give it `maintenance: true`.",
        ),
        RunError::Refused(refusals) => (each_labelled(&refusals.lines()), "No host was changed."),
        RunError::NotBegun(reason) => (
            each_labelled(&Vec::from_iter(reason.lines().map(str::to_owned))),
            "No host was changed.",
        ),
        RunError::Moved(moved) => {
            let heading = labelled("the approved plan is out of date");
            (
                format!("{heading}\n{}", indent(&moved.join("\n"), "  ")),
                "No host was changed. Make a new plan.",
            )
        }
        RunError::Locked { .. } => (
            labelled(&error.to_string()),
            "No host was changed. The lock is freed when that run ends, or 30 s after it dies.",
        ),
    };
    format!("{problem}\n{closing}")
}

fn failure_json(failure: &Failure) -> Value {
    json!({
        "host": failure.host,
        "step": failure.step,
        "message": secret::scrub(&failure.message),
        "journal": failure.journal,
        "state": state_word(&failure.state),
        "next": advice(failure),
    })
}

pub fn json(error: &RunError) -> Vec<Value> {
    match error {
        RunError::Failed(failures) => failures.iter().map(failure_json).collect(),
        RunError::Refused(findings) | RunError::Blocked(findings) => {
            let groups = findings.groups();
            let entries = groups
                .iter()
                .map(|group| json!({"message": group.line(), "code": group.finding.code}));
            entries.collect()
        }
        RunError::Moved(reasons) => reasons
            .iter()
            .map(|reason| json!({"message": reason}))
            .collect(),
        RunError::Locked { .. }
        | RunError::NotBegun(_)
        | RunError::Incomplete(_)
        | RunError::Interrupted(_)
        | RunError::Stopped => {
            vec![json!({"message": error.to_string()})]
        }
    }
}
