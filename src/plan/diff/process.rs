//! The second of the two comparisons behind every action: the running process against what is
//! desired. Any difference here means a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::running::RunningK0s;
use super::target::Target;
use crate::config::Host;
use crate::facts::{HostFacts, certificate};
use crate::k0s::flags;
use crate::k0s::reach::{self, Setting};
use crate::mask::Masked;
use crate::plan::reason::differences;
use crate::plan::{Code, Findings, Reason, ReasonKind, dynamic_config, worker_profiles};
use crate::render::stamp::{self, Stamp};
use crate::render::{ClusterInputs, Desired, File, FileKind, environment};
use crate::systemd::{self, Unit};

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

fn binary(running: &RunningK0s) -> Option<Reason> {
    let Target { facts, desired, .. } = running.target;
    let digest = match running.target.files.new_binary() {
        // A download of the version that already runs only puts the disk right.
        Some(file) => file.digest.as_ref()?,
        None => facts.files.get(desired.paths.binary())?.digest.as_ref()?,
    };
    if running.process.binary.digest.as_ref() == Some(digest) {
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

fn binary_path(running: &RunningK0s) -> Option<Reason> {
    let program = running.process.argv.first()?;
    let desired = running.target.desired.paths.binary();
    if program == desired {
        return None;
    }
    Some(Reason::change(
        ReasonKind::Binary,
        "the binary's path",
        Some(program.into()),
        Some(desired.into()),
    ))
}

fn variables(running: &RunningK0s, host: &Host, findings: &mut Findings) -> Vec<Reason> {
    let Target { facts, desired, .. } = running.target;
    let mut actual = environment::running(facts, &desired.environment);
    let mut expected = desired.environment.clone();
    for (variable, path) in overridden(desired, facts) {
        findings.add(Code::EditWithoutEffect.about(
            host,
            format!("{path} overrides `{variable}`, so the file's value has no effect"),
        ));
        expected.remove(&variable);
        actual.remove(&variable);
    }
    differences(
        ReasonKind::Env,
        &actual,
        &expected,
        |name, value| (name.into(), Masked::unless_harmless(name, value)),
        |name| reach::of(Setting::Variable, name),
    )
}

/// etcd's revision has gone back, so a kubelet that goes on watching would miss changes.
fn restore(running: &RunningK0s) -> Option<Reason> {
    running.stamped(stamp::RESTORED)?;
    let statement = "it has to connect to the restored controllers; its pods keep running";
    Some(Reason::new(ReasonKind::Request, statement))
}

/// Why the API server needs a new certificate. k0s puts in the addresses that the host has at its
/// start, and the stamp records an outside address that reaches it.
fn certificate(running: &RunningK0s, host: &Host) -> Option<Reason> {
    let facts = running.target.facts;
    let hash = running.target.desired.stamp.input(stamp::ADDRESS)?;
    let lacks_foreign = hash != stamp::NONE
        && running
            .stamped(stamp::ADDRESS)
            .is_some_and(|own| own != hash);
    let lacks_own = host.addresses().any(|own| facts.has_uncertified(own));
    (lacks_foreign || lacks_own)
        .then(|| Reason::new(ReasonKind::Config, "its certificate lacks its new address"))
}

fn upload(running: &RunningK0s, file: &File, disk_is_right: bool) -> Option<Reason> {
    let fact = running.target.facts.files.get(&file.path);
    let hash = file.hash();
    let mut stamped = running.stamped(&stamp::file_input(&file.path));
    let all = running.stamped(stamp::FILES);
    if all.is_some() && all == running.target.desired.stamp.input(stamp::FILES) {
        stamped = Some(&hash);
    }
    // Pinning a download to the digest it already has changes its hash in the stamp and nothing else.
    if stamped != Some(&hash) && stamped == fact.map(|fact| fact.tag.as_str()) {
        stamped = None;
    }
    if !running.lacks(stamped, &hash, fact, disk_is_right) {
        return None;
    }
    let state = if fact.is_some() {
        "has new content"
    } else {
        "is new"
    };
    let reason = Reason::new(ReasonKind::File, format!("file {} {state}", file.path));
    let reach = reach::of_file(&file.path, &running.target.desired.flags);
    Some(reason.toward(hash).with_reach(reach))
}

fn uploads(running: &RunningK0s) -> Vec<Reason> {
    let Target { desired, files, .. } = running.target;
    let replaced: BTreeSet<&str> = files.put.iter().map(|file| file.path.as_str()).collect();
    let uploads = desired
        .files
        .iter()
        .filter(|file| file.kind == FileKind::Upload);
    uploads
        .filter_map(|file| upload(running, file, !replaced.contains(file.path.as_str())))
        .collect()
}

/// The changes to its keys and CAs, and the certificates that only a start renews.
fn keys(target: &Target) -> Vec<Reason> {
    let desired = &target.desired;
    let statements = desired.start_files.changes.iter();
    let mut changes =
        Vec::from_iter(statements.map(|statement| (statement.as_str(), reach::CONTROL_PLANE)));
    if desired.leaves_ca() {
        changes.push((
            "its kubelet gets its certificates from the cluster's new CA",
            reach::CONNECTIONS,
        ));
    }
    if desired.renews_pods() {
        changes.push(("it trusts a new CA certificate", reach::NEW_CA));
    }
    if certificate::is_renewal_due(target.facts, desired.config()) {
        changes.push((
            "a certificate is near its end, and the restart renews it",
            reach::of(Setting::Request, "restart"),
        ));
    }
    let reason = |(statement, reach)| Reason::new(ReasonKind::Keys, statement).with_reach(reach);
    changes.into_iter().map(reason).collect()
}

/// The differences that show whether or not k0s runs.
fn installed(target: &Target) -> Vec<Reason> {
    let (facts, desired, files) = (target.facts, &target.desired, &target.files);
    let mut reasons = Vec::new();
    let version = facts.version();
    if let (Some(from), Some(to)) = (&version, &desired.version)
        && from != to
    {
        let step = if from.line() == to.line() {
            "patch"
        } else {
            "minor"
        };
        let reason = Reason::change(
            ReasonKind::Version,
            "k0s",
            Some(from.to_string().into()),
            Some(to.to_string().into()),
        );
        reasons.push(reason.with_reach(reach::of(Setting::VersionStep, step)));
    }
    let old_flags = facts.flags().unwrap_or_default().meaning(version.as_ref());
    let new_flags = desired.flags.meaning(desired.version.as_ref());
    reasons.extend(differences(
        ReasonKind::Flag,
        &old_flags,
        &new_flags,
        flags::show,
        |item| match item.1.as_deref() {
            Some("--hostname-override") if !desired.rejoins => reach::KEPT_NAME,
            _ => reach::of_flag(item),
        },
    ));
    if let Some(server) = &desired.new_server {
        let old = facts.api_server().map(Masked::from);
        reasons.push(Reason::change(
            ReasonKind::File,
            "the kubelet's API server",
            old,
            Some(server.into()),
        ));
    }
    reasons.extend(keys(target));
    for path in &files.prune {
        let reason = Reason::change(
            ReasonKind::File,
            format!("file {path}"),
            Some("".into()),
            None,
        );
        reasons.push(reason.with_reach(reach::of_file(path, &desired.flags)));
    }
    reasons
}

/// Why a joined host has to restart; empty if it need not.
pub fn compare(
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
            .filter(|file| file.kind != FileKind::Bookkeeping)
        {
            reasons.push(Reason::new(
                ReasonKind::File,
                format!("{} differs on disk", file.path),
            ));
        }
        return reasons;
    };
    let running = RunningK0s {
        target,
        process,
        stamp: Stamp::running(facts),
    };
    if !ReasonKind::Version.is_among(&reasons) {
        reasons.extend(binary(&running));
    }
    reasons.extend(binary_path(&running));
    reasons.extend(variables(&running, host, findings));
    let read_at_start =
        dynamic_config::diff::settings_read_at_start(&running, host, shared, findings);
    reasons.extend(read_at_start.unwrap_or_else(|| running.settings()));
    reasons.extend(worker_profiles::diff::reasons(&running, host, shared));
    reasons.extend(restore(&running));
    reasons.extend(certificate(&running, host));
    reasons.extend(uploads(&running));
    reasons
}
