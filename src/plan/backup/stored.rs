//! The backups that the controllers keep: which is the latest, and whether their schedule works.

use std::cmp::Reverse;

use super::content::lack;
use crate::config::{BackupSchedule, Host, HostId};
use crate::facts::{BACKUP_TIMER, HostFacts, Observed, StoredBackup};
use crate::plan::scope::Scope;
use crate::plan::{Code, Finding, Findings};
use crate::render::schedule::LONGEST_TICK;
use crate::text::age;

/// A backup, and the host that keeps it.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub host: HostId,
    pub backup: &'a StoredBackup,
    /// In seconds, by that host's clock.
    pub age: i64,
    /// Whether it is older than that host's CA file, and so may be an earlier cluster's.
    pub predates_ca: bool,
}

/// The newest first.
pub fn all(observed: &Observed) -> Vec<Stored<'_>> {
    let mut all = Vec::from_iter(observed.reached().flat_map(|(host, facts)| {
        facts.backups.iter().map(move |backup| Stored {
            host,
            backup,
            age: facts.now - backup.taken_at(),
            predates_ca: facts.ca_written > Some(backup.taken_at()),
        })
    }));
    all.sort_by_key(|stored| Reverse(stored.backup.taken_at()));
    all
}

/// A stale side goes on taking backups of its own data, which do not count.
pub fn latest(observed: &Observed) -> Option<Stored<'_>> {
    all(observed)
        .into_iter()
        .find(|stored| stored.backup.may_be_latest() && !observed.stale_side.contains(&stored.host))
}

/// A schedule is stale once it has missed two backups. One that is new, or a k0s that has just
/// started, gets the time for its first.
fn staleness(schedule: &BackupSchedule, facts: &HostFacts) -> Option<String> {
    let timer = facts.files.get(BACKUP_TIMER)?;
    let scheduled = facts.backups.iter().filter(|backup| backup.is_scheduled());
    let newest = scheduled.map(StoredBackup::taken_at).max();
    let margin = 2 * LONGEST_TICK.as_secs() as i64;
    let has_had_time = facts.age()?.min(facts.now - timer.modified) > margin;
    match newest.map(|at| facts.now - at) {
        _ if !has_had_time => None,
        None => Some("it has taken no scheduled backup".to_owned()),
        Some(old) if old > 2 * schedule.every.as_secs() as i64 + margin => {
            Some(format!("its newest scheduled backup is {} old", age(old)))
        }
        Some(_) => None,
    }
}

/// What is wrong with a controller's schedule.
pub fn fault(schedule: &BackupSchedule, host: &Host, facts: &HostFacts) -> Option<Finding> {
    let problem = match facts.backup_failure() {
        Some(cause) => format!("its scheduled backup fails: {cause}"),
        None if facts.has_stopped_schedule => "its timer for backups is stopped".to_owned(),
        None => staleness(schedule, facts)?,
    };
    Some(Code::BackupFailing.about(host, problem))
}

/// Says so where a schedule would save no data, and so is not installed.
pub(in crate::plan) fn check(scope: &Scope) -> Findings {
    let facts = scope.inputs.observed.model_controller();
    let lack = scope
        .inputs
        .options()
        .backups
        .as_ref()
        .and(facts)
        .and_then(lack);
    Findings::from_iter(lack.map(|lack| {
        Code::NoBackup.about_cluster(format!("`spec.options.backups` takes no backup: {lack}"))
    }))
}
