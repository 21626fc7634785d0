//! The second of the two comparisons behind every action: the running process against what is
//! desired. Any difference here means a restart.

mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Target;
use crate::config::Host;
use crate::facts::{FileFact, HostFacts, Process};
use crate::k0s::{flags, token};
use crate::plan::reason::differences;
use crate::plan::{Code, Findings, Reason, ReasonKind};
use crate::render::revision::{self, Revision};
use crate::render::{ClusterInputs, Desired, File, Kind, environment};
use crate::secret;
use crate::systemd::{self, Unit};

/// A start time is worked out from two clocks, each read to the second.
const CLOCK_SLACK: i64 = 2;

/// The variables that other people's drop-ins set in spite of ours, each with the file that does.
fn overridden(desired: &Desired, facts: &HostFacts) -> BTreeMap<String, String> {
    let ours = systemd::drop_in_path(desired.paths.service);
    let mut overridden = BTreeMap::new();
    for (path, text) in &facts.drop_ins {
        for variable in Unit::parse(text).unset {
            overridden.insert(variable, path.clone());
        }
        // `Environment=` always yields to our file; another file wins if it is read after ours.
        if Path::new(path).file_name() <= Path::new(&ours).file_name() {
            continue;
        }
        for (file, content) in facts
            .environment_files
            .iter()
            .filter(|(file, _)| text.contains(file.as_str()))
        {
            for (variable, value) in systemd::parse_environment(content) {
                if desired.environment.get(&variable) != Some(&value) {
                    overridden.insert(variable, file.clone());
                }
            }
        }
    }
    overridden.retain(|variable, _| desired.environment.contains_key(variable));
    overridden
}

/// A host whose k0s runs, and what it should have.
struct Running<'a> {
    target: &'a Target<'a>,
    process: &'a Process,
    stamp: Option<Revision>,
}

impl Running<'_> {
    fn stamped(&self, input: &str) -> Option<&str> {
        self.stamp.as_ref()?.input(input)
    }

    /// A file that is older than the process is what the process read, whatever its stamp says.
    fn has_read(&self, file: Option<&FileFact>) -> bool {
        file.is_some_and(|file| file.modified <= self.process.started + CLOCK_SLACK)
    }

    /// Whether the process lacks the content with `mark`, which `file` holds now if `disk_is_right`.
    fn lacks(
        &self,
        stamped: Option<&str>,
        mark: &str,
        file: Option<&FileFact>,
        disk_is_right: bool,
    ) -> bool {
        match stamped {
            Some(stamped) => stamped != mark || (self.has_read(file) && !disk_is_right),
            None => !disk_is_right || (file.is_some() && !self.has_read(file)),
        }
    }

    fn binary(&self) -> Option<Reason> {
        let Target {
            facts,
            desired,
            files,
            ..
        } = self.target;
        let digest = match files.new_binary() {
            // A download of the version that already runs only puts the disk right.
            Some(file) => file.digest.as_ref()?,
            None => facts.files.get(desired.paths.binary())?.digest.as_ref()?,
        };
        if self.process.binary.digest.as_ref() == Some(digest) {
            return None;
        }
        Some(
            Reason::new(
                ReasonKind::Binary,
                "the k0s binary differs from the one that runs",
            )
            .toward(digest),
        )
    }

    fn binary_path(&self) -> Option<Reason> {
        let program = self.process.argv.first()?;
        let desired = self.target.desired.paths.binary();
        if program == desired {
            return None;
        }
        Some(Reason::change(
            ReasonKind::Binary,
            "the binary's path",
            Some(program.clone()),
            Some(desired.to_owned()),
        ))
    }

    fn environment(&self, host: &Host, findings: &mut Findings) -> Vec<Reason> {
        let Target { facts, desired, .. } = self.target;
        let mut running = environment::running(facts, &desired.environment);
        let mut expected = desired.environment.clone();
        for (variable, path) in overridden(desired, facts) {
            findings.add(Code::EditWithoutEffect.about(
                host,
                format!("{path} overrides `{variable}`, so the file's value has no effect"),
            ));
            expected.remove(&variable);
            running.remove(&variable);
        }
        differences(ReasonKind::Env, &running, &expected, |name, value| {
            (name.clone(), secret::hide(value))
        })
    }

    /// etcd's revision has gone back, so a kubelet that goes on watching would miss changes.
    fn restore(&self) -> Option<Reason> {
        self.stamped(revision::RESTORED)?;
        let statement = "it has to connect to the restored controllers; its pods keep running";
        Some(Reason::new(ReasonKind::Request, statement))
    }

    fn certificate(&self) -> Option<Reason> {
        let mark = self.target.desired.revision.input(revision::ADDRESS)?;
        if mark == revision::NONE || mark == self.stamped(revision::ADDRESS)? {
            return None;
        }
        Some(Reason::new(
            ReasonKind::Config,
            "its certificate lacks its new address",
        ))
    }

    fn upload(&self, file: &File, disk_is_right: bool) -> Option<Reason> {
        let fact = self.target.facts.files.get(&file.path);
        let mark = file.mark();
        let mut stamped = self.stamped(&revision::file_input(&file.path));
        let all = self.stamped(revision::FILES);
        if all.is_some() && all == self.target.desired.revision.input(revision::FILES) {
            stamped = Some(&mark);
        }
        // Pinning a download to the digest it already has changes its mark and nothing else.
        if stamped != Some(&mark) && stamped == fact.map(|fact| fact.tag.as_str()) {
            stamped = None;
        }
        if !self.lacks(stamped, &mark, fact, disk_is_right) {
            return None;
        }
        let state = if fact.is_some() {
            "has new content"
        } else {
            "is new"
        };
        Some(Reason::new(ReasonKind::File, format!("file {} {state}", file.path)).toward(mark))
    }

    fn uploads(&self) -> Vec<Reason> {
        let Target { desired, files, .. } = self.target;
        let replaced: BTreeSet<&str> = files.put.iter().map(|file| file.path.as_str()).collect();
        let uploads = desired
            .files
            .iter()
            .filter(|file| file.kind == Kind::Upload);
        uploads
            .filter_map(|file| self.upload(file, !replaced.contains(file.path.as_str())))
            .collect()
    }
}

/// The differences that show whether or not k0s runs.
fn installed(
    Target {
        facts,
        desired,
        files,
        ..
    }: &Target,
) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let version = facts.version();
    if let (Some(from), Some(to)) = (&version, &desired.version)
        && from != to
    {
        reasons.push(Reason::change(
            ReasonKind::Version,
            "k0s",
            Some(from.to_string()),
            Some(to.to_string()),
        ));
    }
    let old_flags = facts.flags().unwrap_or_default().meaning(version.as_ref());
    let new_flags = desired.flags.meaning(desired.version.as_ref());
    reasons.extend(differences(
        ReasonKind::Flag,
        &old_flags,
        &new_flags,
        flags::show,
    ));
    if let Some(server) = &desired.new_server {
        let old = facts
            .kubelet_conf()
            .and_then(|text| token::field(text, "server"))
            .map(str::to_owned);
        reasons.push(Reason::change(
            ReasonKind::File,
            "the kubelet's API server",
            old,
            Some(server.clone()),
        ));
    }
    for path in &files.prune {
        reasons.push(Reason::change(
            ReasonKind::File,
            &format!("file {path}"),
            Some(String::new()),
            None,
        ));
    }
    reasons
}

/// Why a joined host has to restart; empty if it need not.
pub(super) fn compare(
    host: &Host,
    target: &Target,
    shared: &ClusterInputs,
    findings: &mut Findings,
) -> Vec<Reason> {
    let facts = target.facts;
    let mut reasons = installed(target);
    let Some(process) = &facts.process else {
        reasons.push(Reason::new(
            ReasonKind::Stopped,
            format!("the service is {}", facts.service_state),
        ));
        // What else differs cannot be told without a process, but a canary has to prove it.
        for file in target
            .files
            .put
            .iter()
            .filter(|file| file.kind != Kind::Upkeep)
        {
            reasons.push(Reason::new(
                ReasonKind::File,
                format!("{} differs on disk", file.path),
            ));
        }
        return reasons;
    };
    let running = Running {
        target,
        process,
        stamp: Revision::running(facts),
    };
    if !reasons
        .iter()
        .any(|reason| reason.kind == ReasonKind::Version)
    {
        reasons.extend(running.binary());
    }
    reasons.extend(running.binary_path());
    reasons.extend(running.environment(host, findings));
    reasons.extend(running.settings(host, shared, findings));
    reasons.extend(running.restore());
    reasons.extend(running.certificate());
    reasons.extend(running.uploads());
    reasons
}
