//! Errors for people and for pipelines: which host, which step, what was seen, the state that
//! things were left in, and what to do next.

use console::style;
use serde_json::{Value, json};

use crate::phase::RunError;
use crate::rollout::lock::LockError;
use crate::rollout::{Failure, Fault, Left};
use crate::secret;
use crate::text::indent;

/// The state as a word for pipelines, and as a sentence.
fn state(left: &Left) -> (&'static str, String) {
    let (word, sentence) = match left {
        Left::Unchanged => ("unchanged", "nothing was changed there"),
        Left::Undone => ("undone", "its previous files are back, and it is healthy"),
        Left::StillDown => (
            "undone",
            "its previous files are back, and it is down, as it was before",
        ),
        Left::UndoFailed(fault) => {
            return (
                "undo-failed",
                format!("THE UNDO FAILED TOO, and the host is out of service: {fault}"),
            );
        }
        Left::ToTimer => (
            "timer",
            "it is out of reach; its own timer puts the previous files back",
        ),
        Left::NotUndone => (
            "not-undone",
            "it stays on the new version, which may already have migrated the cluster's data",
        ),
        Left::NotJoined => (
            "not-joined",
            "k0s is installed there, and may not have joined",
        ),
        Left::Partway => ("partway", "the step is partly done"),
    };
    (word, sentence.to_owned())
}

fn advice(failure: &Failure) -> &'static str {
    match (&failure.left, &failure.fault, failure.step) {
        (Left::UndoFailed(_), ..) => {
            "log in and read `journalctl -u 'k0s*'`; mend the cause, then apply again"
        }
        (Left::ToTimer, ..) => {
            "wait for the host to come back, take the change out of the file, and apply again"
        }
        (Left::NotUndone, ..) => {
            "mend the cause and apply again, or reset and restore /var/lib/muster/before-upgrade.tar.gz on the old version"
        }
        (_, Fault::Stopped, _) => "run the same command again to finish",
        (_, Fault::LockLost(_), _) => {
            "see `muster status` for who has the cluster, and apply again when they are done"
        }
        (_, Fault::Api(error), _) if error.is_passing() => {
            "see `muster status` for the controllers, and apply again"
        }
        (_, _, "drain") => {
            "let the pod go or loosen its budget, or change `spec.options.drain`; then apply again"
        }
        (_, _, "gate") => "see `muster status`, and bring the hosts that are down back first",
        (_, _, "waiting for new nodes") => {
            "install a network plugin, or apply with --no-wait if that comes later"
        }
        (_, _, "health" | "check" | "install") => "correct the file or the host, and apply again",
        _ => "mend the cause and run the same command again; it carries on where this run stopped",
    }
}

fn describe(failure: &Failure) -> String {
    let place = failure
        .host
        .as_ref()
        .map(|host| format!("{host}: "))
        .unwrap_or_default();
    let mut text = format!("{place}{}: {}", failure.step, failure.fault);
    if !failure.journal.is_empty() {
        text += &format!(
            "\n  journal:\n{}",
            indent(&failure.journal.join("\n"), "    | ")
        );
    }
    let state = if failure.host.is_none() && matches!(failure.left, Left::Unchanged) {
        "nothing was changed".to_owned()
    } else {
        state(&failure.left).1
    };
    format!("{text}\n  state: {state}\n  next:  {}", advice(failure))
}

pub fn labelled(message: &str) -> String {
    format!("{} {message}", style("error:").red().bold().for_stderr())
}

pub fn text(error: &RunError) -> String {
    let each = |lines: &[String]| {
        lines
            .iter()
            .map(|line| labelled(line))
            .collect::<Vec<String>>()
            .join("\n")
    };
    match error {
        RunError::Failed(failures) => each(&failures.iter().map(describe).collect::<Vec<String>>()),
        RunError::Refused {
            reasons,
            unreached: true,
        } => {
            format!(
                "{}\nNo host was changed. To go on without a host, name the others with --hosts.",
                each(reasons)
            )
        }
        RunError::Refused { reasons, .. } => format!("{}\nNo host was changed.", each(reasons)),
        RunError::Moved(moved) => format!(
            "{}\n{}\nNo host was changed. Make a new plan.",
            labelled("the saved plan is out of date"),
            indent(&moved.join("\n"), "  ")
        ),
        RunError::Lock(LockError::Held { .. }) => format!(
            "{}\nNo host was changed. The lock is freed when that run ends, or 30 s after it dies.",
            labelled(&error.to_string())
        ),
        other => labelled(&other.to_string()),
    }
}

pub fn json(error: &RunError) -> Vec<Value> {
    let failure = |failure: &Failure| {
        let message = secret::scrub(&failure.fault.to_string());
        json!({"host": failure.host, "step": failure.step, "message": message, "journal": failure.journal, "state": state(&failure.left).0, "next": advice(failure)})
    };
    match error {
        RunError::Failed(failures) => failures.iter().map(failure).collect(),
        RunError::Refused { reasons, .. } | RunError::Moved(reasons) => reasons
            .iter()
            .map(|reason| json!({"message": reason}))
            .collect(),
        other => vec![json!({"message": other.to_string()})],
    }
}
