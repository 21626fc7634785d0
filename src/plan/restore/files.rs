//! The files that a backup holds for the control plane. The config's own come first, then what a
//! host has, and the backup's fill the gaps.

use crate::facts::Known;
use crate::k0s::config as k0s_config;
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Change, Need, Wave};
use crate::render::{Access, File, FileKind};

/// Asks the controllers which of them they have.
pub fn need(scope: &Scope) -> Option<Need> {
    let archive = scope.inputs.observed.local.archive.as_ref()?;
    if archive.files.is_empty() || !scope.restores() {
        return None;
    }
    let controllers = scope.in_wave(Wave::JoinControllers);
    let paths = archive.files.keys().cloned();
    Need::survivors(
        scope.inputs.observed,
        controllers.map(|work| work.host.id),
        paths,
    )
}

/// The files that a controller lacks, and the changes of owner for those that have outlived a reset,
/// which gives k0s's users other IDs.
pub fn of(scope: &Scope, work: &HostWork, target: &Target) -> (Vec<File>, Vec<Change>) {
    let observed = scope.inputs.observed;
    let (mut lacking, mut changes) = (Vec::new(), Vec::new());
    let (Some(archive), Some(Known::Is(present)), true) = (
        &observed.local.archive,
        observed.survivors.get(&work.host.id),
        scope.restores() && work.host.role.is_controller(),
    ) else {
        return (lacking, changes);
    };
    let users = k0s_config::system_users(archive.config.as_ref().unwrap_or_default());
    for (path, archived) in &archive.files {
        let mut file = File::text(
            FileKind::Bookkeeping,
            path,
            archived.mode,
            archived.text.as_str(),
        );
        if users.contains(&archived.user) {
            file.access.owner.clone_from(&archived.user);
        }
        if target.desired.files.iter().any(|own| own.path == *path) {
            continue;
        }
        if !present.contains(path) {
            lacking.push(file);
        } else if file.access != Access::root(archived.mode) {
            changes.push(Change::Access(file.path, file.access));
        }
    }
    (lacking, changes)
}
