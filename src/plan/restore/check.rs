//! Whether a backup can be restored into this cluster, and what the operator has to know of that.

use super::{fence, workers};
use crate::facts::{Archive, Observed, STATE_DIR};
use crate::k0s::config::Database;
use crate::k0s::dynamic_config;
use crate::k0s::effects::{self, FixedChange};
use crate::plan::check::host::lack_of_room;
use crate::plan::diff::Target;
use crate::plan::scope::Scope;
use crate::plan::{Code, Finding, Findings, Replan, Restoring};

/// The fence copies a controller's data, and then makes an archive of the copy.
const COPIES: u64 = 2;

fn data(archive: &Archive, target: &Target, findings: &mut Findings) {
    let desired = &target.desired;
    let config = desired
        .config()
        .or(archive.config.as_ref())
        .unwrap_or_default();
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

/// Another minor version may not read the data, or changes it for good. A recovery may be in the
/// middle of an upgrade, which then goes on.
fn version(archive: &Archive, target: &Target, restoring: Restoring) -> Option<Finding> {
    let (old, new) = (archive.version.as_ref()?, target.desired.version.as_ref()?);
    let goes_on = restoring == Restoring::LostQuorum && new.line() == (old.major, old.minor + 1);
    (old.line() != new.line() && !goes_on).then(|| {
        let problem = format!("the data is from k0s {old}, and the controllers would run {new}");
        Code::BackupMismatch
            .about_cluster(problem)
            .with_fix(format!(
                "Set `spec.k0s.version` to {old}, and upgrade afterwards"
            ))
    })
}

/// For controllers of which none is part of a cluster.
pub fn interrupted(observed: &Observed) -> Option<Finding> {
    let is_fenced = observed.reached().any(|(_, facts)| facts.is_fenced());
    is_fenced.then(|| {
        Code::HalfRestored.about_cluster("the controllers are fenced, and none has been restored")
    })
}

fn fences(scope: &Scope, findings: &mut Findings) {
    for work in fence::hosts(scope) {
        // One that was fenced earlier has its backup.
        let Some(facts) = work
            .facts
            .filter(|facts| fence::is_new(facts) && facts.has_ca_key)
        else {
            continue;
        };
        findings.add(Code::Fenced.about(
            work.host,
            format!(
                "k0s will be stopped, and its data saved as {STATE_DIR}/before-restore-*.tar.gz"
            ),
        ));
        let needed = COPIES * facts.etcd_size;
        findings.extend(lack_of_room(
            work.host,
            facts,
            STATE_DIR,
            needed,
            "saving its data",
        ));
    }
}

fn restore(scope: &Scope, findings: &mut Findings) {
    let observed = scope.inputs.observed;
    let begun_from = observed
        .joined_controllers()
        .find_map(|(_, facts)| facts.owed_restore.as_ref());
    let is_same = observed
        .local
        .archive
        .as_ref()
        .is_some_and(|archive| begun_from == Some(&archive.id));
    let is_done = scope.inputs.done.has(Replan::Restored) || is_same;
    if scope.diff.bootstrap.is_none() && !scope.diff.findings.lacks_host() && !is_done {
        findings.add(
            Code::ClusterExists
                .about_cluster("--restore-from restores into a new cluster, and this one exists"),
        );
    }
    let bootstrap = scope.diff.bootstrap.and_then(|id| scope.host(id));
    let target = bootstrap.and_then(|work| work.target);
    if let (Some(archive), Some(target)) = (&observed.local.archive, target) {
        data(archive, target, findings);
        findings.extend(version(archive, target, scope.diff.request.restoring));
    }
    let message = "once the controllers are restored, k0s restarts here with no drain, and its pods keep running";
    findings.extend(
        workers::reconnecting(scope).map(|work| Code::RestartsAgain.about(work.host, message)),
    );
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    fences(scope, &mut findings);
    if scope.diff.request.restore.is_some() {
        restore(scope, &mut findings);
    } else if scope.diff.bootstrap.is_some() {
        findings.extend(interrupted(scope.inputs.observed));
    }
    findings
}

/// Why the API will be down for a time.
pub fn outage(scope: &Scope) -> Option<String> {
    let why =
        "the Kubernetes API is down until the first controller is restored; pods keep running";
    (scope.restores() && scope.diff.request.restoring != Restoring::NewCluster)
        .then(|| why.to_owned())
}
