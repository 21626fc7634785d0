//! What has to be cleared away after a rollout, however it ends.

use crate::plan::decisions::Decisions;
use crate::plan::scope::{HostWork, Turn};
use crate::plan::task::safeguards;
use crate::plan::{Action, Cleanup};

pub fn of(decided: &Decisions) -> Cleanup {
    let (scope, inputs) = (&decided.scope, decided.inputs);
    // A controller makes the join tokens, and takes the backups of one that leaves.
    let uses_controllers = scope.changed().any(|work| {
        work.action == Action::Install
            || work.target.is_some_and(|target| target.desired.rejoins)
            || (work.action == Action::Remove
                && inputs.observed.backups_on(work.host.id).next().is_some())
    });
    let is_touched = |work: &HostWork| {
        work.action != Action::None
            || work.turn == Turn::Held
            || inputs.done.has_staged_any(work.host.id)
            || (uses_controllers && inputs.cluster.serves_runs(work.host))
    };
    let staying = scope.hosts_where(|work| work.action != Action::Remove && work.facts.is_some());
    let touched = staying
        .filter(|work| is_touched(work))
        .map(|work| work.host);
    let mut cleanup = Cleanup::tidying(inputs.cluster, touched);
    if scope
        .changed()
        .any(|work| decided.drains.drains(work) || safeguards::checked_node(inputs, work).is_some())
    {
        let nodes = scope
            .changed()
            .flat_map(|work| work.node_names().map(|name| (work.host.id, name.clone())));
        cleanup.release = nodes.collect();
    }
    cleanup
}
