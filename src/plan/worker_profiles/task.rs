//! The steps that keep a host from running on with an old profile unnoticed.

use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::restamp;
use crate::plan::{ReasonKind, Step};
use crate::render::stamp::{self, Stamp};
use crate::render::{DynamicEdit, worker_profiles};

/// Notes on the host that its process has the old profile. Once the new one is served nothing else
/// would show that, unless the stamp has a hash of it. With a dynamic configuration, none has.
pub fn note_old(target: &Target, edit: Option<&DynamicEdit>) -> Option<Step> {
    let stamp = match (edit, Stamp::running(target.facts)) {
        (Some(_), Some(running)) if running.input(stamp::SERVED).is_some() => return None,
        (Some(edit), _) => {
            let had = edit.hashes(&target.desired.flags).now;
            Stamp::having(target.facts, stamp::SERVED, &had)
        }
        (None, Some(_)) => return None,
        (None, None) => Stamp::lacking(target.facts, stamp::PROFILE),
    };
    Some(Step::NoteStamp {
        paths: target.facts.paths.clone(),
        note: restamp::note(target.facts, &stamp)?,
    })
}

/// Deletes the old profile of a lone controller's worker. That reads its profile before the
/// controller has written the new one, and with the old one gone it waits.
pub fn withdraw(scope: &Scope, work: &HostWork) -> Option<Step> {
    let desired = &work.target?.desired;
    let is_alone =
        work.host.role.is_controller() && scope.inputs.observed.joined_controllers().count() == 1;
    let is_written_by_k0s = !desired.flags.disables("worker-config");
    if !is_alone
        || !is_written_by_k0s
        || desired.starts_early
        || !work.has_reason(ReasonKind::Profile)
    {
        return None;
    }
    let (major, minor) = desired.version.as_ref()?.line();
    let name = worker_profiles::name(&desired.flags);
    Some(Step::WithdrawProfile(format!(
        "worker-config-{name}-{major}.{minor}"
    )))
}
