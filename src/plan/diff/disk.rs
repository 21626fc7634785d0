//! The first of the two comparisons behind every action: the disk against what is desired.

use std::collections::BTreeSet;

use crate::config::{Binary, Host};
use crate::facts::{BACKUP_SCRIPT, FileFact, HostFacts, LARGE, SCHEDULE};
use crate::k0s::registries;
use crate::plan::{Code, DigestRecord, Findings, Intent, Prunable, Reason, ReasonKind};
use crate::render::ledger::Ledger;
use crate::render::{Desired, File, FileKind, Source};

/// What has to happen to a host's files.
#[derive(Default)]
pub struct FileWork {
    pub put: Vec<File>,
    /// Right in content, wrong in mode or owner.
    pub fix: Vec<File>,
    pub prune: Vec<String>,
    /// Those of muster's own that are no longer needed.
    pub retire: Vec<String>,
    /// They are no longer in the config, and k0s still acts on them.
    pub stale: Vec<String>,
    pub digests: Vec<DigestRecord>,
    pub reasons: Vec<Reason>,
}

impl FileWork {
    pub fn new_file(&self, path: &str) -> Option<&File> {
        self.put.iter().find(|file| file.path == path)
    }

    pub fn new_binary(&self) -> Option<&File> {
        self.put.iter().find(|file| file.kind == FileKind::Binary)
    }

    fn explain(&mut self, statement: impl Into<String>) {
        self.reasons.push(Reason::new(ReasonKind::Disk, statement));
    }
}

fn has_content(
    file: &File,
    fact: &FileFact,
    desired: &Desired,
    facts: &HostFacts,
    ledger: &Ledger,
) -> bool {
    if file.digest.is_some() {
        return fact.digest == file.digest;
    }
    if file.kind == FileKind::Binary {
        return desired.version.is_some() && facts.disk_version() == desired.version;
    }
    // A download that nothing pins is right if it came from this URL.
    if fact.on_record && !fact.tag.is_empty() {
        return fact.tag == file.hash();
    }
    // A download that was here before muster is taken to be right, unless the version, which may be in the
    // URL, is changing.
    facts.has_had_cluster()
        && facts.version() == desired.version
        && !ledger.files.contains_key(&file.path)
}

fn is_owner(desired: &str, name_and_id: &[String; 2]) -> bool {
    desired.is_empty() || name_and_id.iter().any(|known| known == desired)
}

fn has_access(file: &File, fact: &FileFact) -> bool {
    let (user, group) = file
        .access
        .owner
        .split_once(':')
        .unwrap_or((&file.access.owner, ""));
    is_owner(user, &fact.user)
        && is_owner(group, &fact.group)
        && (!file.mode_matters || fact.mode == file.access.mode)
}

/// What the host should remember of a file, if it does not yet.
fn record(fact: &FileFact, tag: String) -> Option<DigestRecord> {
    if fact.on_record {
        return None;
    }
    Some(DigestRecord {
        identity: fact.identity.clone(),
        digest: fact.digest.clone()?,
        tag,
    })
}

fn record_if_costly(file: &File, fact: &FileFact) -> Option<DigestRecord> {
    if file.kind == FileKind::Upload && matches!(file.source, Source::Url { .. }) {
        record(fact, file.hash())
    } else if file.kind == FileKind::Binary || fact.size >= LARGE {
        record(fact, fact.tag.clone())
    } else {
        None
    }
}

/// Sorts the files that have left the host's entry.
fn abandoned(
    host: &Host,
    desired: &Desired,
    facts: &HostFacts,
    ledger: &Ledger,
    intent: Intent,
    findings: &mut Findings,
) -> FileWork {
    let in_file: BTreeSet<&str> = desired
        .files
        .iter()
        .map(|file| file.path.as_str())
        .collect();
    let mut work = FileWork::default();
    // A mirror or a password that is no longer in the config must not stay in use.
    let had_registries = ledger.files.contains_key(registries::DROP_IN);
    let is_derived =
        |path: &str| had_registries && registries::owns(path, &desired.flags.kubelet_dir());
    for (path, entry) in ledger
        .files
        .iter()
        .filter(|(path, _)| !in_file.contains(path.as_str()))
    {
        let kept_because = if entry.orphan {
            Some("its `deleteStrategy` was `orphan`")
        } else if entry.replaced {
            Some("the host had it before muster")
        } else {
            None
        };
        match kept_because {
            Some(why) if intent.prunes(Prunable::Files) => findings.add(Code::FileKept.about(
                host,
                format!("{path} is no longer in the config, and is kept: {why}"),
            )),
            Some(_) => {}
            None if intent.prunes(Prunable::Files) || is_derived(path) => {
                work.prune.push(path.clone())
            }
            None if facts.in_effect.contains(path) => {
                work.stale.push(path.clone());

                findings.add(Code::FileAbandoned.about(
                    host,
                    format!("{path} is no longer in the config, and is still in effect"),
                ));
            }
            None => findings
                .add(Code::FileAbandoned.about(host, format!("{path} is no longer in the config"))),
        }
    }
    work
}

/// The logins in a file of the host's own would be lost, and ours could never be taken away.
fn check_kubelet_logins(host: &Host, facts: &HostFacts, ledger: &Ledger, findings: &mut Findings) {
    let path = registries::kubelet_credentials_path(&host.flags.kubelet_dir());
    let is_wanted = host
        .files
        .iter()
        .any(|file| file.is_derived && file.path == path);
    let is_ours = ledger.files.get(&path).is_some_and(|entry| !entry.replaced);
    if is_wanted && !is_ours && facts.files.contains_key(&path) {
        findings.add(Code::BadUpload.about(host, format!("`registries` would overwrite {path}")));
    }
}

fn compare_schedule(desired: &Desired, facts: &HostFacts, work: &mut FileWork) {
    if desired.files.iter().any(|file| file.path == BACKUP_SCRIPT) {
        if work.put.iter().any(|file| file.path == BACKUP_SCRIPT) {
            work.explain("the scheduled backups get the file's settings");
        }
        if facts.has_stopped_schedule {
            work.explain("the timer for backups is stopped");
        }
        return;
    }
    let present = SCHEDULE
        .into_iter()
        .filter(|path| facts.files.contains_key(*path));
    work.retire = present.map(str::to_owned).collect();
    if !work.retire.is_empty() {
        work.explain("the timer for backups is removed, and its archives stay");
    }
}

pub fn compare(
    host: &Host,
    desired: &Desired,
    facts: &HostFacts,
    intent: Intent,
    findings: &mut Findings,
) -> FileWork {
    let ledger = Ledger::read(facts).unwrap_or_else(|error| {
        findings.add(Code::DamagedState.about(host, error.to_string()));
        Ledger::default()
    });
    let mut work = abandoned(host, desired, facts, &ledger, intent, findings);
    check_kubelet_logins(host, facts, &ledger, findings);
    let mut next_ledger = ledger.clone().with(host, facts);
    for path in &work.prune {
        next_ledger.files.remove(path);
    }
    let ledger_file = next_ledger.file(facts);
    for file in desired
        .files
        .iter()
        .chain(&desired.start_files.put)
        .chain(&ledger_file)
    {
        match facts.files.get(&file.path) {
            Some(fact) if has_content(file, fact, desired, facts, &ledger) => {
                work.digests.extend(record_if_costly(file, fact));
                if !has_access(file, fact) {
                    work.explain(format!("{} has the wrong mode or owner", file.path));
                    work.fix.push(file.clone());
                }
            }
            present => {
                let state = if present.is_some() {
                    "differs on disk"
                } else {
                    "is missing"
                };
                work.explain(format!("{} {state}", file.path));
                work.put.push(file.clone());
            }
        }
    }
    compare_schedule(desired, facts, &mut work);
    for path in &desired.start_files.remove {
        if facts.files.contains_key(path) {
            work.explain(format!("{path} is no longer needed"));
        }
        work.retire.push(path.clone());
    }
    if !facts.enabled {
        work.explain("the service is not enabled");
    } else if facts.needs_reload && work.put.is_empty() {
        work.explain("systemd has not loaded the unit");
    }
    if host.binary == Binary::Existing
        && let Some(fact) = facts.files.get(facts.binary_path())
    {
        work.digests.extend(record(fact, fact.tag.clone()));
    }
    work
}
