//! Refusals that follow from one host's own settings and facts.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Content, Host};
use crate::facts::{HostFacts, STATE_DIR, Space};
use crate::k0s::config::{self as k0s_config, Storage};
use crate::k0s::{Flags, Role, labels};
use crate::k8s::resources::{Node, NodeName};
use crate::plan::diff::Target;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Finding, Findings, RoundsDone};
use crate::render::notes::Notes;
use crate::render::{self, Desired, File, FileKind, Source};
use crate::systemd::Unit;
use crate::text::some_of;

pub const MIB: u64 = 1 << 20;
/// Room asked for a k0s binary or its images, whose size is not known before it is downloaded.
const DOWNLOAD_SIZE: u64 = 300 * MIB;

const MIGRATE: &str = "Build a new cluster and move the workloads to it";

/// Collects the settings that would change, and cannot on an installed host.
struct Immutable<'a>(&'a Host, Vec<Finding>);

impl Immutable<'_> {
    fn compare(&mut self, what: &str, old: &str, new: &str, fix: &str) {
        if old != new {
            let problem = format!("{what} cannot change in place from {old} to {new}");
            self.1
                .push(Code::ImmutableSetting.about(self.0, problem).with_fix(fix));
        }
    }
}

fn immutable(host: &Host, Target { facts, desired, .. }: &Target) -> Vec<Finding> {
    let Some(flags) = facts.flags() else {
        return Vec::new();
    };
    let mut found = Immutable(host, Vec::new());
    if facts.joined() || facts.is_controller() != desired.role.is_controller() {
        found.compare(
            "the role",
            facts.role().map_or("", Role::name),
            desired.role.name(),
            Code::ImmutableSetting.fix(),
        );
    }
    // On a joined host a hand-edited unit may name another directory, while the data is where the file says.
    if !facts.joined() {
        found.compare(
            "the data directory",
            flags.data_dir(),
            desired.flags.data_dir(),
            Code::ImmutableSetting.fix(),
        );
        return found.1;
    }
    if desired.node.is_some() {
        found.compare(
            "the kubelet's directory",
            &flags.kubelet_dir(),
            &desired.flags.kubelet_dir(),
            Code::ImmutableSetting.fix(),
        );
    }
    if let (Some(k0s_yaml), Some(old)) = (&desired.k0s_yaml, facts.k0s_config()) {
        let storage = if facts.has_etcd_data {
            Storage::Etcd
        } else {
            facts.storage()
        };
        found.compare(
            "the storage",
            storage.name(),
            Storage::of(&k0s_yaml.value, desired.role).name(),
            MIGRATE,
        );
        if storage == Storage::Kine && Storage::of(&k0s_yaml.value, desired.role) == storage {
            let database = |config| k0s_config::database_identity(config, &desired.paths.data_dir);
            found.compare(
                "kine's database",
                &database(old),
                &database(&k0s_yaml.value),
                MIGRATE,
            );
        }
    }
    found.1
}

pub fn size(file: &File) -> u64 {
    match &file.source {
        Source::Text(text) => text.len() as u64,
        Source::Local { size, .. } => *size,
        Source::Url { via_operator, .. } if *via_operator || file.kind == FileKind::Binary => {
            DOWNLOAD_SIZE
        }
        Source::Url { .. } => 0,
    }
}

/// `files` are those that have yet to be staged.
fn lack_of_space(facts: &HostFacts, files: &[&File]) -> Vec<String> {
    let mut writes: Vec<(&str, u64)> = files
        .iter()
        .map(|file| (file.path.as_str(), size(file)))
        .collect();
    if !writes.is_empty() {
        writes.push((STATE_DIR, 0));
    }
    let mut needs: BTreeMap<&str, (&Space, u64)> = BTreeMap::new();
    for (path, size) in writes {
        if let Some(space) = facts.space_at(path) {
            needs.entry(&space.file_system).or_insert((space, MIB)).1 += size;
        }
    }
    let short = needs
        .into_values()
        .filter(|(space, needed)| *needed > space.free);
    let problems = short.map(|(space, needed)| {
        let (free, needed) = (space.free / MIB, needed.div_ceil(MIB));
        format!(
            "the disk under {} has {free} MiB free, and {needed} MiB is needed",
            space.directory
        )
    });
    problems.collect()
}

/// Refuses `work` that takes more bytes under `path` than etcd's own user could write there.
pub fn lack_of_room(
    host: &Host,
    facts: &HostFacts,
    path: &str,
    needed: u64,
    work: &str,
) -> Option<Finding> {
    let space = facts
        .space_at(path)
        .filter(|space| space.available < needed)?;
    let (free, needed) = (space.available / MIB, needed.div_ceil(MIB));
    let problem = format!(
        "the disk under {} has {free} MiB free, and {work} takes {needed} MiB",
        space.directory
    );
    Some(Code::DiskFull.about(host, problem))
}

fn missing_interface(host: &Host, facts: &HostFacts) -> Option<String> {
    let name = host.private_interface.as_deref()?;
    let present: BTreeSet<&str> = facts
        .addresses
        .iter()
        .map(|address| address.interface.as_str())
        .collect();
    if host.private_address.is_some() || present.contains(name) {
        return None;
    }
    Some(format!(
        "`privateInterface: {name}` has no address here; those that have are {}",
        some_of(present, 6)
    ))
}

fn overridden_command(
    host: &Host,
    Target { facts, desired, .. }: &Target,
    findings: &mut Findings,
) {
    let version = desired.version.as_ref();
    for (path, text) in &facts.drop_ins {
        let Some(argv) = Unit::parse(text).argv else {
            continue;
        };
        let theirs = Flags::from_argv(argv.get(1..).unwrap_or_default(), version);
        if theirs.meaning(version) == desired.flags.meaning(version) {
            findings.add(
                Code::UnitOverridden
                    .about(
                        host,
                        format!("{path} overrides ExecStart, so a change of flags will be refused"),
                    )
                    .into_warning(),
            );
        } else {
            let problem =
                format!("{path} overrides ExecStart, so the file's flags would have no effect");
            findings.add(Code::UnitOverridden.about(host, problem));
        }
    }
}

/// A `single` host that was installed without a kubelet argument is left without.
fn ignored_on_single(host: &Host, target: &Target, node: Option<&Node>, findings: &mut Findings) {
    let Target { facts, desired, .. } = target;
    if host.role != Role::Single || !facts.joined() {
        return;
    }
    let mut keys = Vec::new();
    if let Some(name) = &host.hostname
        && desired.node != Some(NodeName::new(name))
    {
        keys.push("hostname");
    }
    if desired.flags.kubelet_arg("--node-ip").is_none()
        && !desired.flags.is_on("enable-cloud-provider")
        && let Some(in_use) = node.and_then(|node| node.internal_ips().next())
    {
        keys.extend(render::key_for_other_address(host, facts, in_use));
    }
    for key in keys {
        findings.add(Code::EditWithoutEffect.about(
            host,
            format!(
                "`{key}` does not change its Node, as this `single` host was installed without it"
            ),
        ));
    }
}

fn bad_uploads(host: &Host, desired: &Desired) -> Vec<String> {
    let mut problems = Vec::new();
    let files = desired.files.iter();
    let by_path: BTreeMap<&str, &File> = files.map(|file| (file.path.as_str(), file)).collect();
    for upload in &host.files {
        let is_pinned = upload.sha256.is_some() && !matches!(upload.content, Content::Url(_));
        if is_pinned
            && let Some(file) = by_path.get(upload.path.as_str())
            && file.digest != upload.sha256
        {
            problems.push(format!(
                "the content for {} does not match its `sha256`",
                upload.path
            ));
        }
    }
    if by_path.len() < desired.files.len() {
        let own = "the k0s binary, its unit or its environment file";
        problems.push(format!(
            "a `files` entry would overwrite {own}, which muster writes itself"
        ));
    }
    problems
}

fn check_host(work: &HostWork, target: &Target, done: &RoundsDone, findings: &mut Findings) {
    let (host, node) = (work.host, work.live_node);
    let unstaged = target
        .files
        .put
        .iter()
        .filter(|file| !done.has_staged(host.id, &target.place(&file.path), file));
    findings.extend(immutable(host, target));
    for problem in lack_of_space(target.facts, &unstaged.collect::<Vec<&File>>()) {
        findings.add(Code::DiskFull.about(host, problem));
    }
    if let Some(problem) = missing_interface(host, target.facts) {
        findings.add(Code::MissingInterface.about(host, problem));
    }
    for problem in bad_uploads(host, &target.desired) {
        findings.add(Code::BadUpload.about(host, problem));
    }
    let facts = target.facts;
    if let Some(name) = &target.desired.node
        && (!facts.joined() || target.desired.rejoins)
        && !labels::is_node_name(name)
    {
        let finding = Code::Mistake.about(host, format!("the API refuses a Node called {name}"));
        findings.add(finding.with_fix(format!(
            "Set `hostname` to a name that {}",
            labels::NODE_NAME_RULE
        )));
    }
    if facts.half_reset {
        findings.add(Code::HalfReset.about(host, "a reset of this host was interrupted"));
    } else if facts.has_etcd_data && !(facts.has_ca_key && facts.cluster_id().is_some()) {
        findings
            .add(Code::CaMissing.about(host, "it has a cluster's data, and not that cluster's CA"));
    }
    if Notes::of(facts).is_some_and(|notes| notes.are_newer()) {
        findings.add(
            Code::DamagedState.about(host, "a newer muster wrote its k0s.yaml; use that muster"),
        );
    }
    overridden_command(host, target, findings);
    ignored_on_single(host, target, node, findings);
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    for work in &scope.hosts {
        if let Some(target) = &work.diff.target {
            check_host(work, target, scope.inputs.done, &mut findings);
        }
    }
    findings
}
