//! Whether every API server can read what any of them writes, all through a rollout and after a rollback.

use crate::config::{HostId, tree};
use crate::facts::{HostFacts, Known, Observed};
use crate::k0s::encryption::{Encryption, file_in};
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Findings, Need, Wave};
use crate::render::Source;
use crate::render::keys::Wanted;

/// Reads the files in question, and asks for those that have not been read.
struct KeyFileReader<'a> {
    observed: &'a Observed,
    needs: Vec<Need>,
}

fn parse(text: &str) -> Option<Encryption> {
    Some(Encryption::of(&tree::value(text)?))
}

fn path_in_use(facts: &HostFacts) -> Option<String> {
    file_in(facts.k0s_config()?).map(str::to_owned)
}

fn desired_path(target: &Target) -> Option<String> {
    match &target.desired.k0s_yaml {
        Some(k0s_yaml) => file_in(&k0s_yaml.value).map(str::to_owned),
        None => path_in_use(target.facts),
    }
}

fn is_managed(scope: &Scope) -> bool {
    !matches!(scope.diff.keys.keys.keyring, Wanted::Unmanaged)
}

/// An edit of muster's own file does not count, as its rounds are in a safe order.
fn is_edited(scope: &Scope, target: &Target) -> bool {
    if is_managed(scope) && !target.facts.keys().has_own_encryption {
        return false;
    }
    let path = desired_path(target);
    path != path_in_use(target.facts)
        || path.is_some_and(|path| target.files.new_file(&path).is_some())
}

impl KeyFileReader<'_> {
    fn on_host(&mut self, host: HostId, path: Option<String>) -> Option<Encryption> {
        let Some(path) = path else {
            return Some(Encryption::default());
        };
        match self.observed.host_texts.get(&(host, path.clone())) {
            Some(Known::Is(text)) => parse(text),
            Some(Known::Absent | Known::Unknown(_)) => None,
            None => {
                self.needs.push(Need::HostText(host, path));
                None
            }
        }
    }

    fn desired(&mut self, host: HostId, target: &Target) -> Option<Encryption> {
        let path = desired_path(target);
        let file = path.as_ref().and_then(|path| target.files.new_file(path));
        match file.map(|file| &file.source) {
            None => self.on_host(host, path),
            Some(Source::Text(text)) => parse(text),
            Some(Source::Local { path, .. }) => {
                let text = self.observed.local.texts.get(path);
                if text.is_none() {
                    self.needs.push(Need::LocalText(path.clone()));
                }
                parse(text?)
            }
            Some(Source::Url { .. }) => None,
        }
    }
}

/// `running` has the settings of each controller that runs or may, and `None` where they are unknown.
fn compare(
    work: &HostWork,
    new: &Encryption,
    running: &[Option<Encryption>],
    findings: &mut Findings,
) {
    let known = || running.iter().flatten();
    for old in known() {
        for resource in old.resources_with(new) {
            let (before, after) = (old.keys(resource), new.keys(resource));
            // With a key that one controller writes already, the others can only gain.
            let is_in_use = known().any(|other| other.keys(resource)[0] == after[0]);
            let is_read = before.contains(&after[0]) && running.iter().all(Option::is_some);
            let lost = before.iter().find(|key| !after.contains(key));
            let (code, problem) = match lost {
                _ if !is_in_use && !is_read => (
                    Code::EncryptionKeyUnread,
                    format!(
                        "it would write {resource} with {}, which not every controller is known to read",
                        after[0].name
                    ),
                ),
                Some(key) if *key == before[0] && !is_in_use => (
                    Code::EncryptionKeyUnread,
                    format!(
                        "it could not read the {resource} that are written with {}",
                        key.name
                    ),
                ),
                Some(key) => (
                    Code::DropEncryptionKey,
                    format!(
                        "it could no longer read the {resource} that were written with {}",
                        key.name
                    ),
                ),
                None => continue,
            };
            findings.add(code.about(work.host, problem));
        }
    }
}

/// The settings in question. Each is `None` where it is unknown.
#[derive(Default)]
struct EncryptionSettings<'s> {
    /// Of each controller that runs, or may.
    running: Vec<Option<Encryption>>,
    /// Of each controller that starts with new ones.
    desired: Vec<(&'s HostWork<'s>, Option<Encryption>)>,
}

/// Fails with the files that have yet to be read.
fn read<'s>(scope: &'s Scope) -> Result<EncryptionSettings<'s>, Vec<Need>> {
    let observed = scope.inputs.observed;
    let mut controllers = Vec::from_iter(scope.hosts_where(|work| work.host.role.is_controller()));
    controllers.retain(|work| observed.facts(work.host.id).is_some() || !work.host.reset);
    let targets = controllers
        .iter()
        .filter_map(|work| Some((*work, work.target?)));
    let edited = Vec::from_iter(
        targets.filter(|(work, target)| work.action.starts_k0s() && is_edited(scope, target)),
    );
    if edited.is_empty() || scope.diff.bootstrap.is_some() {
        return Ok(EncryptionSettings::default());
    }
    let mut reader = KeyFileReader {
        observed,
        needs: Vec::new(),
    };
    let mut running = Vec::new();
    for work in &controllers {
        match observed.facts(work.host.id) {
            Some(facts) if facts.joined() => {
                let settings = reader.on_host(work.host.id, path_in_use(facts));
                // An API server whose file is broken does not run.
                if settings.is_some() || !work.down {
                    running.push(settings);
                }
            }
            Some(_) => {}
            None => running.push(None),
        }
    }
    let desired = Vec::from_iter(
        edited
            .iter()
            .map(|(work, target)| (*work, reader.desired(work.host.id, target))),
    );
    if reader.needs.is_empty() {
        Ok(EncryptionSettings { running, desired })
    } else {
        Err(reader.needs)
    }
}

/// Refuses to start a controller on a backup whose key it lacks. Fails with the files that have yet to be read.
fn against_backup(scope: &Scope) -> Result<Findings, Vec<Need>> {
    let observed = scope.inputs.observed;
    let archived = observed.local.archive.as_ref().and_then(|archive| {
        // Where muster keeps the keys, the controllers get those of the backup.
        if !is_managed(scope) && archive.keys.encrypts_secrets() {
            return parse(&archive.keys.keyring.as_ref()?.text()?);
        }
        parse(&archive.files.get(file_in(archive.config.as_ref()?)?)?.text)
    });
    let (Some(old), true) = (archived, scope.restores()) else {
        return Ok(Findings::default());
    };
    let mut reader = KeyFileReader {
        observed,
        needs: Vec::new(),
    };
    let mut findings = Findings::default();
    for work in scope.in_wave(Wave::JoinControllers) {
        // A host that lacks the file gets the backup's.
        let Some(new) = work
            .target
            .and_then(|target| reader.desired(work.host.id, target))
        else {
            continue;
        };
        for resource in old.resources_with(&new) {
            // Only the first key writes, but the backup may have objects from when another did.
            let keys = old.keys(resource).into_iter();
            for key in keys.filter(|key| !new.keys(resource).contains(key)) {
                let problem = format!(
                    "it could not read the backup's {resource} that are written with {}",
                    key.name
                );
                let fix = "Add that key to its encryption configuration; the archive has it under muster/files or pki";
                findings.add(Code::BackupMismatch.about(work.host, problem).with_fix(fix));
            }
        }
    }
    if reader.needs.is_empty() {
        Ok(findings)
    } else {
        Err(reader.needs)
    }
}

pub fn needs(scope: &Scope) -> Vec<Need> {
    let lacking = [read(scope).err(), against_backup(scope).err()];
    lacking.into_iter().flatten().flatten().collect()
}

pub fn check(scope: &Scope) -> Findings {
    let EncryptionSettings { running, desired } = read(scope).unwrap_or_default();
    let mut findings = against_backup(scope).unwrap_or_default();
    for (work, new) in desired {
        match new {
            Some(new) if running.iter().any(Option::is_some) => {
                compare(work, &new, &running, &mut findings)
            }
            _ if running.is_empty() => {}
            _ => {
                let problem = "its encryption settings cannot be read, so it is not known whether a key is lost";
                let fix = "Give that file under `files`, with `data` or a local `src`";
                findings.add(
                    Code::DropEncryptionKey
                        .about(work.host, problem)
                        .with_fix(fix),
                );
            }
        }
    }
    findings
}
