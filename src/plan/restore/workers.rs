//! The workers that have to restart once their controllers are restored.

use crate::plan::HostTask;
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::restamp;
use crate::render::stamp;

/// The workers that cannot go on as they are: their API server is gone, or the revision goes back.
pub fn reconnecting<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s HostWork<'s>> {
    let archive = scope.inputs.observed.local.archive.as_ref();
    let goes_back =
        archive.is_some_and(|archive| archive.database.is_some() && archive.revision.is_none());
    scope.hosts.iter().filter(move |work| {
        let must = |target: &Target| goes_back || target.desired.new_server.is_some();
        scope.restores() && work.is_joined() && work.target.is_some_and(must)
    })
}

/// Notes on each that it has to connect again, so that a run which is cut short does not lose that.
pub fn notes(scope: &Scope) -> Vec<HostTask> {
    let notes = reconnecting(scope).filter_map(|work| {
        let facts = work
            .facts
            .filter(|facts| facts.open_transaction.is_none())?;
        let steps = restamp::record_lack(facts, stamp::RESTORED);
        Some(HostTask::new(work.host.id, steps))
    });
    notes.collect()
}
