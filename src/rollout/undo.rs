//! Ending a turn: keeping its files, or putting the previous ones back.

use tokio::time::Instant;

use super::health::{self, Expectation};
use super::turn::UNDO_MARGIN;
use super::{Failure, Fault, Fleet, Left};
use crate::host::{HostError, Op};
use crate::observe::Facts;
use crate::plan::HostPlan;

/// Returns whether the turn's files were put back, now or earlier.
async fn settle(fleet: &Fleet, host: usize, id: &str, keep: bool) -> Result<bool, HostError> {
    let output = fleet
        .run(
            host,
            Op::Settle {
                id: id.to_owned(),
                keep,
            },
        )
        .await?;
    Ok(output.trim_ascii().ends_with(b"undone"))
}

/// Keeps the turn's files and disarms the timer.
pub async fn confirm(fleet: &Fleet, host: usize, id: &str) -> Result<(), Fault> {
    if settle(fleet, host, id, true).await? {
        Err(Fault::TimerFired)
    } else {
        Ok(())
    }
}

/// What health means for a host as it was observed.
fn as_observed(facts: &Facts, ready: bool) -> Expectation {
    let (flags, role) = (
        facts.flags().unwrap_or_default(),
        facts.role().unwrap_or(crate::k0s::Role::Worker),
    );
    let node = role.runs_pods().then(|| facts.node_name(&flags));
    Expectation {
        site: facts.site.clone(),
        role,
        flags,
        node,
        revision: None,
        version: None,
        ready,
        joining: false,
        old_boot: None,
        old_instance: None,
    }
}

/// Undoes a turn and proves the host healthy again. If the change cut the host off, its timer,
/// which fires at `timer`, is waited for.
pub async fn put_back(
    fleet: &Fleet,
    host: &HostPlan,
    facts: &Facts,
    id: &str,
    timer: Instant,
) -> Left {
    let i = host.index;
    fleet.step(i, "undo", "");
    let undone = loop {
        match settle(fleet, i, id, false).await {
            Ok(undone) => break undone,
            Err(error) if !error.is_transient() => return Left::UndoFailed(Box::new(error.into())),
            Err(_) if Instant::now() > timer + UNDO_MARGIN || fleet.stop.is_requested() => {
                return Left::ToTimer;
            }
            Err(_) => fleet.step(
                i,
                "undo",
                "the host is out of reach; waiting for its own timer",
            ),
        }
    };
    if !undone {
        return Left::Unchanged;
    }
    if host.down {
        return Left::StillDown;
    }
    match health::prove(fleet, i, &as_observed(facts, host.drain)).await {
        Ok(()) => Left::Undone,
        Err(fault) => Left::UndoFailed(Box::new(fault)),
    }
}

/// Ends a turn that an earlier run left open, without a second restart if it had got through.
pub async fn resume(fleet: &Fleet, host: usize, facts: &Facts) -> Result<(), Box<Failure>> {
    let Some((id, restarted)) = &facts.open_turn else {
        return Ok(());
    };
    let expected = as_observed(facts, fleet.cluster.options.wait && facts.timer_armed);
    let is_healthy = *restarted && health::prove(fleet, host, &expected).await.is_ok();
    // Without a timer it was an install or a minor upgrade, and neither can be undone once started.
    let keep = is_healthy || (*restarted && !facts.timer_armed);
    let undone =
        settle(fleet, host, id, keep)
            .await
            .map_err(fleet.at(host, "resume", Left::Partway))?;
    fleet.note(
        Some(host),
        format!(
            "the change that an earlier run left open is {}",
            if undone { "undone" } else { "kept" }
        ),
    );
    if undone && *restarted {
        // Whether or not it comes back, the next survey sees how it is.
        let _ = health::prove(fleet, host, &expected).await;
    }
    Ok(())
}
