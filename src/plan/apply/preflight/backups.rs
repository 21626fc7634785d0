//! Whether a backup can be restored into this cluster, and what one before an upgrade would lack.

use crate::facts::Archive;
use crate::k0s::config::Database;
use crate::k0s::dynamic;
use crate::k0s::effects::{self, FixedChange};
use crate::plan::apply::{Draft, Target};
use crate::plan::{Code, Findings, Inputs, Replan, backup};

fn data(archive: &Archive, target: &Target, findings: &mut Findings) {
    let desired = &target.desired;
    let config = match &desired.k0s_yaml {
        Some(k0s_yaml) => &k0s_yaml.value,
        None => archive.config.as_ref().unwrap_or_default(),
    };
    match (Database::of(config, desired.role), archive.database) {
        (needed, found) if needed == found && needed.is_some() => {}
        (Some(needed), _) => findings.add(Code::BackupMismatch.about_cluster(format!(
            "the backup has no {}, so the cluster would come back empty",
            needed.name()
        ))),
        (None, Some(found)) => findings.add(Code::BackupMismatch.about_cluster(format!(
            "the backup's {} cannot be restored into the storage that the file names",
            found.name()
        ))),
        (None, None) => findings.add(Code::BackupMismatch.about_cluster(
            "the backup holds certificates and no data; the cluster starts with whatever its database has",
        ).into_warning()),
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
            findings.add(Code::BackupMismatch.about_cluster(format!(
                "{path} is {from} in the backup, and {to} in the file"
            )));
        }
    }
}

fn restore(draft: &Draft, findings: &mut Findings) {
    let is_done = draft.inputs.history.has(Replan::Restored);
    if draft.bootstrap.is_none() && !findings.lacks_host() && !is_done {
        findings.add(
            Code::ClusterExists
                .about_cluster("--restore-from restores into a new cluster, and this one exists"),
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
        data(archive, target, findings);
    }
}

fn before_upgrade(draft: &Draft, findings: &mut Findings) {
    let Inputs {
        cluster, observed, ..
    } = draft.inputs;
    let ready = backup::ready_controller(cluster, observed);
    let lack = match ready.or(observed.joined_controllers().next()) {
        Some((_, facts)) if backup::lack(facts).is_some() => backup::lack(facts),
        _ if ready.is_none() && !draft.recovers_on_installed_version() => {
            Some("no controller is ready to take one")
        }
        _ => None,
    };
    let mut targets = draft
        .upgraded_controllers()
        .filter_map(|one| one.target.as_ref());
    let code = if targets.any(Target::changes_minor_version) {
        Code::UpgradeWithoutBackup
    } else {
        Code::NoBackup
    };
    findings.extend(lack.map(|lack| {
        code.about_cluster(format!(
            "the upgrade would have no backup of the data: {lack}"
        ))
    }));
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) {
    if draft.request.restore.is_some() {
        restore(draft, findings);
    }
    if draft.wants_backup() {
        before_upgrade(draft, findings);
    }
}
