//! Whether a backup can be restored into this cluster, and what one before an upgrade would lack.

use crate::facts::Archive;
use crate::k0s::config::Database;
use crate::k0s::dynamic_config;
use crate::k0s::effects::{self, FixedChange};
use crate::plan::diff::Target;
use crate::plan::hops::route;
use crate::plan::scope::{HostWork, Scope};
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
        let is_used = !desired.flags.is_on("enable-dynamic-config")
            || dynamic_config::stays_in_the_file(&path);
        if path.starts_with("spec.network") && is_used {
            findings.add(Code::BackupMismatch.about_cluster(format!(
                "{path} is {from} in the backup, and {to} in the file"
            )));
        }
    }
}

fn restore(scope: &Scope, findings: &mut Findings) {
    let is_done = scope.inputs.done.has(Replan::Restored);
    if scope.diff.bootstrap.is_none() && !scope.diff.findings.lacks_host() && !is_done {
        findings.add(
            Code::ClusterExists
                .about_cluster("--restore-from restores into a new cluster, and this one exists"),
        );
    }
    let Some(archive) = &scope.inputs.observed.local.archive else {
        return;
    };
    let bootstrap = scope.diff.bootstrap.and_then(|id| scope.host(id));
    if let Some(target) = bootstrap.and_then(|work| work.target) {
        data(archive, target, findings);
    }
}

fn before_upgrade(scope: &Scope, findings: &mut Findings) {
    let Inputs {
        cluster, observed, ..
    } = scope.inputs;
    let ready = backup::ready_controller(cluster, observed);
    let lack = match ready.or(observed.joined_controllers().next()) {
        Some((_, facts)) if backup::lack(facts).is_some() => backup::lack(facts),
        _ if ready.is_none() && !route::recovers_on_installed_version(scope) => {
            Some("no controller is ready to take one")
        }
        _ => None,
    };
    let code = if scope
        .upgraded_controllers()
        .any(HostWork::changes_minor_version)
    {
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

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    if scope.diff.request.restore.is_some() {
        restore(scope, &mut findings);
    }
    if backup::is_due_before_upgrade(scope) {
        before_upgrade(scope, &mut findings);
    }
    findings
}

/// Tells of the workers that restart once their controllers are restored.
pub fn second_restarts(scope: &Scope) -> Findings {
    let message = "once the controllers are restored, k0s restarts here with no drain, and its pods keep running";
    let workers = scope.surviving_workers();
    workers
        .map(|work| Code::RestartsAgain.about(work.host, message))
        .collect()
}
