//! What must not be attempted. A refusal says how to get the same end another way.

mod backups;
mod cluster;
mod controllers;
mod host;
mod identity;
mod settings;
mod skew;

pub(super) use host::check as check_host;

use super::Draft;

/// The checks that need every host's action.
pub(super) fn check(draft: &mut Draft) {
    let mut notes = std::mem::take(&mut draft.notes);
    skew::check(draft, &mut notes);
    identity::check(draft, &mut notes);
    cluster::check(draft, &mut notes);
    settings::check(draft, &mut notes);
    backups::check(draft, &mut notes);
    draft.notes = notes;
    controllers::check(draft);
}
