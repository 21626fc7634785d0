//! The two comparisons behind every action: the disk against what is wanted, and the running
//! process against what is wanted.

use std::collections::{BTreeMap, BTreeSet};

use super::reason::{Cause, Reason, differences};
use super::{FileWork, Notes};
use crate::config::{Environment, Host};
use crate::host::Memo;
use crate::k0s::{config as k0s_config, flags};
use crate::observe::local::LARGE;
use crate::observe::{Facts, FileFact, Process};
use crate::render::ledger::Ledger;
use crate::render::revision::{self, Revision};
use crate::render::{File, Kind, Source, Wanted};
use crate::secret;
use crate::systemd::{self, Unit};

/// A start time is worked out from two clocks, each read to the second.
const CLOCK_SLACK: i64 = 2;

pub struct Disk {
    pub work: FileWork,
    pub reasons: Vec<Reason>,
}

fn has_content(
    file: &File,
    fact: &FileFact,
    wanted: &Wanted,
    facts: &Facts,
    ledger: Option<&Ledger>,
) -> bool {
    match (&file.digest, file.kind) {
        (Some(digest), _) => fact.digest.as_ref() == Some(digest),
        (None, Kind::Binary) => wanted.version.is_some() && facts.disk_version() == wanted.version,
        // A download that nothing pins is right if it came from this URL. One that was here before
        // muster is taken to have, unless the version, which may be in the URL, is changing.
        (None, _) if fact.on_record && !fact.tag.is_empty() => fact.tag == file.mark(),
        (None, _) => {
            facts.joined()
                && facts.version() == wanted.version
                && !ledger.is_some_and(|ledger| ledger.files.contains_key(&file.path))
        }
    }
}

fn has_access(file: &File, fact: &FileFact) -> bool {
    let (user, group) = file
        .access
        .owner
        .split_once(':')
        .unwrap_or((&file.access.owner, ""));
    let is = |name: &str, known: &[String; 2]| {
        name.is_empty() || known.iter().any(|known| known == name)
    };
    is(user, &fact.user)
        && is(group, &fact.group)
        && (!file.mode_matters || fact.mode == file.access.mode)
}

fn memo(file: &File, fact: &FileFact) -> Option<Memo> {
    let unpinned = file.kind == Kind::Upload && matches!(file.source, Source::Url { .. });
    let tag = if unpinned {
        file.mark()
    } else {
        fact.tag.clone()
    };
    let is_worth_it = unpinned || file.kind == Kind::Binary || fact.size >= LARGE;
    (is_worth_it && !fact.on_record).then_some(Memo {
        identity: fact.identity.clone(),
        digest: fact.digest.clone()?,
        tag,
    })
}

/// Decides what becomes of files that have left the host's entry, and returns the ledger after that.
fn abandon(
    host: &Host,
    wanted: &Wanted,
    mut ledger: Ledger,
    prune: bool,
    work: &mut FileWork,
    notes: &mut Notes,
) -> Ledger {
    let in_file: BTreeSet<&str> = wanted.files.iter().map(|file| file.path.as_str()).collect();
    for (path, entry) in ledger
        .files
        .clone()
        .into_iter()
        .filter(|(path, _)| !in_file.contains(path.as_str()))
    {
        match (entry.orphan, prune) {
            (true, true) => notes.warn(
                host,
                format!("{path} has left the file, and is kept: its `deleteStrategy` was `orphan`"),
            ),
            (false, true) if entry.replaced => notes.warn(
                host,
                format!("{path} has left the file, and is kept: the host had it before muster"),
            ),
            (true, false) => {}
            (false, false) if entry.replaced => {}
            (false, false) => notes.warn(
                host,
                format!("{path} has left the file; `--prune` deletes it"),
            ),
            (false, true) => {
                ledger.files.remove(&path);
                work.prune.push(path);
            }
        }
    }
    ledger
}

pub fn disk(host: &Host, wanted: &Wanted, facts: &Facts, prune: bool, notes: &mut Notes) -> Disk {
    let mut disk = Disk {
        work: FileWork::default(),
        reasons: Vec::new(),
    };
    let ledger = Ledger::read(facts)
        .inspect_err(|error| notes.refuse(host, error.to_string()))
        .ok();
    let new_ledger = ledger.clone().and_then(|ledger| {
        abandon(host, wanted, ledger, prune, &mut disk.work, notes)
            .with(host, facts)
            .file(facts)
    });
    let mut say = |statement: String| disk.reasons.push(Reason::new(Cause::Disk, statement));
    for file in wanted.files.iter().chain(&new_ledger) {
        match facts.files.get(&file.path) {
            Some(fact) if has_content(file, fact, wanted, facts, ledger.as_ref()) => {
                disk.work.memos.extend(memo(file, fact));
                if !has_access(file, fact) {
                    say(format!("{} has the wrong mode or owner", file.path));
                    disk.work.fix.push(file.clone());
                }
            }
            present => {
                say(format!(
                    "{} {}",
                    file.path,
                    if present.is_some() {
                        "differs on disk"
                    } else {
                        "is missing"
                    }
                ));
                disk.work.put.push(file.clone());
            }
        }
    }
    if !facts.enabled {
        say("the service is not enabled".to_owned());
    } else if facts.needs_reload && disk.work.put.is_empty() {
        say("systemd has not loaded the unit".to_owned());
    }
    if let Some(fact) = facts
        .files
        .get(facts.binary_path())
        .filter(|fact| !fact.on_record && host.binary == crate::config::Binary::Existing)
    {
        disk.work
            .memos
            .extend(fact.digest.clone().map(|digest| Memo {
                identity: fact.identity.clone(),
                digest,
                tag: fact.tag.clone(),
            }));
    }
    disk
}

/// The variables that other people's drop-ins set in spite of ours, each with the file that does.
pub fn overridden(wanted: &Wanted, facts: &Facts) -> BTreeMap<String, String> {
    let mut overridden = BTreeMap::new();
    let ours = systemd::drop_in_path(wanted.site.service);
    let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    for (path, text) in &facts.drop_ins {
        overridden.extend(
            Unit::parse(text)
                .unset
                .into_iter()
                .map(|variable| (variable, path.clone())),
        );
        // `Environment=` always yields to our file; another file wins if it is read after ours.
        for (file, content) in facts
            .environment_files
            .iter()
            .filter(|(file, _)| name(path) > name(&ours) && text.contains(file.as_str()))
        {
            let differing = systemd::parse_environment(content)
                .into_iter()
                .filter(|(key, value)| wanted.environment.get(key) != Some(value));
            overridden.extend(differing.map(|(variable, _)| (variable, file.clone())));
        }
    }
    overridden.retain(|variable, _| wanted.environment.contains_key(variable));
    overridden
}

fn environment(
    host: &Host,
    wanted: &Wanted,
    facts: &Facts,
    process: &Process,
    notes: &mut Notes,
) -> Vec<Reason> {
    let service = wanted.site.service;
    let text = |path: String| facts.text(&path).unwrap_or_default();
    // Only a variable that we, k0sctl or `k0s install` gave the process can be ours to take away.
    let mut ours: BTreeSet<String> = Revision::running(facts)
        .map(|revision| revision.variables)
        .unwrap_or_default();
    ours.extend(
        [systemd::unit_path(service), systemd::drop_in_path(service)]
            .into_iter()
            .flat_map(|path| Unit::parse(text(path)).environment.into_keys()),
    );
    ours.extend(systemd::parse_environment(text(systemd::environment_path(service))).into_keys());
    let foreign = facts
        .drop_ins
        .iter()
        .flat_map(|(_, text)| Unit::parse(text).environment);
    let foreign: Environment = foreign
        .chain(
            facts
                .environment_files
                .iter()
                .flat_map(|(_, text)| systemd::parse_environment(text)),
        )
        .collect();

    let mut running = process.environment.clone();
    running.retain(|name, value| {
        wanted.environment.contains_key(name)
            || (ours.contains(name)
                && foreign.get(name) != Some(value)
                && name != revision::VARIABLE)
    });
    running.values().for_each(|value| secret::remember(value));
    let mut expected = wanted.environment.clone();
    for (variable, path) in overridden(wanted, facts) {
        notes.warn(
            host,
            format!("{path} overrides `{variable}`, so the file's value has no effect"),
        );
        expected.remove(&variable);
        running.remove(&variable);
    }
    differences(Cause::Env, &running, &expected, |name, value| {
        (name.clone(), secret::hide(value))
    })
}

/// Whether a process lacks what a file should hold. `disk_is_right` says whether the file holds it now.
fn lacks(
    process: &Process,
    stamped: Option<&str>,
    mark: &str,
    file: Option<&FileFact>,
    disk_is_right: bool,
) -> bool {
    // A file that is older than the process is what the process read, whatever its stamp says.
    let was_read = file.is_some_and(|file| file.modified <= process.started + CLOCK_SLACK);
    match stamped {
        Some(stamped) => stamped != mark || (was_read && !disk_is_right),
        None => !disk_is_right || (file.is_some() && !was_read),
    }
}

fn config(
    wanted: &Wanted,
    facts: &Facts,
    process: &Process,
    running: Option<&Revision>,
) -> Vec<Reason> {
    let Some(k0s_yaml) = &wanted.k0s_yaml else {
        return Vec::new();
    };
    let (stamped, mark) = (
        running.and_then(|revision| revision.input(revision::CONFIG)),
        revision::mark(&k0s_yaml.meaning),
    );
    if !lacks(
        process,
        stamped,
        &mark,
        facts.files.get(&wanted.site.config),
        k0s_yaml.on_disk.as_ref() == Some(&k0s_yaml.meaning),
    ) {
        return Vec::new();
    }
    let show = |path: &String, value: &str| (path.clone(), k0s_config::show(path, value));
    let changes = k0s_yaml
        .on_disk
        .as_ref()
        .map(|old| differences(Cause::Config, old, &k0s_yaml.meaning, show));
    let stale = || {
        vec![Reason::new(Cause::Config, "the process started with another k0s.yaml").toward(&mark)]
    };
    changes
        .filter(|changes| !changes.is_empty())
        .unwrap_or_else(stale)
}

fn binary(wanted: &Wanted, facts: &Facts, process: &Process, work: &FileWork) -> Option<Reason> {
    let digest = match work.put.iter().find(|file| file.kind == Kind::Binary) {
        // A download of the version that already runs only puts the disk right.
        Some(file) => file.digest.as_ref()?,
        None => facts.files.get(wanted.binary_path())?.digest.as_ref()?,
    };
    (process.binary.digest.as_ref() != Some(digest)).then(|| {
        Reason::new(
            Cause::Binary,
            "the k0s binary differs from the one that runs",
        )
        .toward(digest)
    })
}

/// The inputs that reach a host from the cluster and not from its own files.
fn from_cluster(wanted: &Wanted, running: Option<&Revision>, model: Option<&Facts>) -> Vec<Reason> {
    let name = wanted.flags.text("profile").unwrap_or("default");
    let served = || {
        Some(revision::mark(k0s_config::worker_profile(
            &model?.k0s_config()?,
            name,
        )))
    };
    let changed = |input: &str, otherwise: &dyn Fn() -> Option<String>| {
        let had = running
            .and_then(|revision| revision.input(input).map(str::to_owned))
            .or_else(otherwise)?;
        wanted.revision.input(input).filter(|mark| *mark != had)
    };
    let mut reasons = Vec::new();
    reasons.extend(changed(revision::PROFILE, &served).map(|mark| {
        Reason::new(
            Cause::Profile,
            format!("the worker profile `{name}` changed"),
        )
        .toward(mark)
    }));
    let address = changed(revision::ADDRESS, &|| None).filter(|mark| *mark != revision::NONE);
    reasons.extend(
        address.map(|_| Reason::new(Cause::Config, "its certificate lacks its new address")),
    );
    reasons
}

/// Why a joined host has to restart; empty if it need not.
pub fn process(
    host: &Host,
    wanted: &Wanted,
    facts: &Facts,
    model: Option<&Facts>,
    work: &FileWork,
    notes: &mut Notes,
) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let version = facts.version();
    if let Some(to) = wanted
        .version
        .as_ref()
        .filter(|to| version.as_ref().is_some_and(|from| from != *to))
    {
        reasons.push(Reason::change(
            Cause::Version,
            "k0s",
            version.as_ref().map(ToString::to_string),
            Some(to.to_string()),
        ));
    }
    let had = facts.flags().unwrap_or_default().meaning(version.as_ref());
    reasons.extend(differences(
        Cause::Flag,
        &had,
        &wanted.flags.meaning(wanted.version.as_ref()),
        flags::show,
    ));
    if let Some(server) = &wanted.new_server {
        let old = facts
            .kubelet_conf()
            .and_then(|text| crate::k0s::token::field(text, "server"));
        reasons.push(Reason::change(
            Cause::File,
            "the kubelet's API server",
            old.map(str::to_owned),
            Some(server.clone()),
        ));
    }
    reasons.extend(work.prune.iter().map(|path| {
        Reason::change(
            Cause::File,
            &format!("file {path}"),
            Some(String::new()),
            None,
        )
    }));

    let Some(process) = &facts.process else {
        reasons.push(Reason::new(
            Cause::Stopped,
            format!("the service is {}", facts.service_state),
        ));
        // What else differs cannot be told without a process, but a canary has to prove it.
        let risky = work.put.iter().filter(|file| file.kind != Kind::Upkeep);
        reasons.extend(
            risky.map(|file| Reason::new(Cause::File, format!("{} differs on disk", file.path))),
        );
        return reasons;
    };
    if !reasons.iter().any(|reason| reason.cause == Cause::Version) {
        reasons.extend(binary(wanted, facts, process, work));
    }
    if let Some(program) = process
        .argv
        .first()
        .filter(|program| *program != wanted.binary_path())
    {
        reasons.push(Reason::change(
            Cause::Binary,
            "the binary's path",
            Some(program.clone()),
            Some(wanted.binary_path().to_owned()),
        ));
    }
    let running = Revision::running(facts);
    reasons.extend(environment(host, wanted, facts, process, notes));
    reasons.extend(config(wanted, facts, process, running.as_ref()));
    reasons.extend(from_cluster(wanted, running.as_ref(), model));
    let replaced: BTreeSet<&str> = work.put.iter().map(|file| file.path.as_str()).collect();
    for file in wanted.files.iter().filter(|file| file.kind == Kind::Upload) {
        let (stamped, fact) = (
            running
                .as_ref()
                .and_then(|revision| revision.input(&revision::file_input(&file.path))),
            facts.files.get(&file.path),
        );
        // Pinning a download to the digest it already has changes its mark and nothing else.
        let stamped = stamped.filter(|stamped| {
            fact.is_none_or(|fact| fact.tag != *stamped) || *stamped == file.mark()
        });
        if lacks(
            process,
            stamped,
            &file.mark(),
            fact,
            !replaced.contains(file.path.as_str()),
        ) {
            let state = if fact.is_some() {
                "has new content"
            } else {
                "is new"
            };
            reasons.push(
                Reason::new(Cause::File, format!("file {} {state}", file.path)).toward(file.mark()),
            );
        }
    }
    reasons
}
