//! Whether a backup can be restored into this cluster, and what one before an upgrade would lack.

use crate::facts::Archive;
use crate::k0s::config::Database;
use crate::k0s::dynamic;
use crate::k0s::effects::{self, FixedChange};
use crate::plan::apply::{Draft, Target};
use crate::plan::{Notes, Replan, backup};

fn data(archive: &Archive, target: &Target, notes: &mut Notes) {
    let desired = &target.desired;
    let config = match &desired.k0s_yaml {
        Some(k0s_yaml) => &k0s_yaml.value,
        None => archive.config.as_ref().unwrap_or_default(),
    };
    match (Database::of(config, desired.role), archive.database) {
        (needed, found) if needed == found && needed.is_some() => {}
        (Some(needed), _) => notes.refuse_all(format!(
            "the backup has no {}, so the cluster would come back empty",
            needed.name()
        )),
        (None, Some(found)) => notes.refuse_all(format!(
            "the backup's {} cannot be restored into the storage that the file names",
            found.name()
        )),
        (None, None) => notes.warn_all(
            "the backup holds certificates and no data; the cluster starts with whatever its database has",
        ),
    }
    // The backup's Nodes and Services have their addresses from these.
    let changes = archive
        .config
        .iter()
        .flat_map(|old| effects::fixed_changes(old, config));
    for FixedChange { path, from, to } in changes {
        let is_used =
            !desired.flags.is_on("enable-dynamic-config") || dynamic::stays_in_the_file(&path);
        if path.starts_with("spec.network") && is_used {
            notes.refuse_all(format!(
                "{path} is {from} in the backup, and {to} in the file"
            ));
        }
    }
}

fn restore(draft: &Draft, notes: &mut Notes) {
    let is_done = draft.inputs.history.has(Replan::Restored);
    if draft.bootstrap.is_none() && !notes.unreached && !is_done {
        notes.refuse_all(
            "--restore-from restores into a new cluster, and this one exists. `muster rebuild --restore-from` \
             replaces it, and `muster apply` finishes an interrupted restore",
        );
    }
    let Some(archive) = &draft.inputs.observed.local.archive else {
        return;
    };
    let bootstrap = draft
        .hosts
        .iter()
        .find(|one| Some(one.host.id) == draft.bootstrap);
    if let Some(target) = bootstrap.and_then(|one| one.target.as_ref()) {
        data(archive, target, notes);
    }
}

fn before_upgrade(draft: &Draft, notes: &mut Notes) {
    match backup::ready_controller(draft.inputs.cluster, draft.inputs.observed) {
        None => notes.warn_all("no backup is taken before the upgrade, as no controller is ready"),
        Some((_, facts)) => {
            if let Some(lack) = backup::lack(facts) {
                notes.warn_all(format!("{lack} before this upgrade"));
            }
        }
    }
}

pub(super) fn check(draft: &Draft, notes: &mut Notes) {
    if draft.request.restore.is_some() {
        restore(draft, notes);
    }
    if draft.wants_backup() {
        before_upgrade(draft, notes);
    }
}
