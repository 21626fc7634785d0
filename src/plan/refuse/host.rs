//! Refusals that follow from one host's own settings and facts.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Content, Host};
use crate::k0s::Flags;
use crate::k0s::config::{self as k0s_config, PEER_ADDRESS, Storage};
use crate::kube::resources::Node;
use crate::observe::Facts;
use crate::plan::{FileWork, Notes};
use crate::render::{File, Kind, Source, Wanted};
use crate::systemd::Unit;
use crate::text::some_of;

const MIB: u64 = 1 << 20;
/// Room asked for a k0s binary whose size is not known before it is downloaded.
const DOWNLOAD_SIZE: u64 = 300 * MIB;

const REJOIN: &str = "Remove the host with `reset: true` and its old settings, then add it again";

fn in_place(host: &Host, wanted: &Wanted, facts: &Facts, node: Option<&Node>, notes: &mut Notes) {
    let Some(flags) = facts.flags() else { return };
    let mut fixed = |what: &str, old: &str, new: &str, way: &str| {
        if old != new {
            notes.refuse(
                host,
                format!("{what} cannot change in place from {old} to {new}. {way}"),
            );
        }
    };
    // A hand-edited unit may name another directory, while the data is where the file says.
    if !facts.joined() {
        fixed(
            "the data directory",
            flags.data_dir(),
            wanted.flags.data_dir(),
            REJOIN,
        );
    }
    if facts.joined() || facts.is_controller() != host.role.is_controller() {
        fixed(
            "the role",
            facts.role().map_or("", |role| role.name()),
            host.role.name(),
            REJOIN,
        );
    }
    if !facts.joined() {
        return;
    }
    if let Some(name) = &wanted.node {
        fixed("the node name", &facts.node_name(&flags), name, REJOIN);
        fixed(
            "the kubelet's directory",
            &flags.kubelet_dir(),
            &wanted.flags.kubelet_dir(),
            REJOIN,
        );
        let first = |flags: &Flags| {
            flags
                .kubelet_arg("--node-ip")
                .and_then(|pair| pair.split(',').next())
                .map(str::to_owned)
        };
        let in_use = first(&flags).or_else(|| node?.internal_ips().next().map(str::to_owned));
        if let (Some(old), Some(new)) = (in_use, first(&wanted.flags)) {
            fixed("the node's address", &old, &new, REJOIN);
        }
    }
    if let (Some(k0s_yaml), Some(old)) = (&wanted.k0s_yaml, facts.k0s_config()) {
        let storage = if facts.has_etcd_data {
            Storage::Etcd
        } else {
            facts.storage()
        };
        let way = "Build a new cluster and move the workloads to it";
        fixed(
            "the storage",
            storage.name(),
            Storage::of(&k0s_yaml.value, host.role).name(),
            way,
        );
        if let (Some(old), Some(new)) = (
            k0s_config::text(&old, PEER_ADDRESS),
            k0s_config::text(&k0s_yaml.value, PEER_ADDRESS),
        ) {
            fixed("etcd's peer address", old, new, REJOIN);
        }
    }
}

fn size(file: &File) -> u64 {
    match &file.source {
        Source::Text(text) => text.len() as u64,
        Source::Local { size, .. } => *size,
        Source::Url { .. } if file.kind == Kind::Binary => DOWNLOAD_SIZE,
        Source::Url { .. } => 0,
    }
}

fn space(host: &Host, facts: &Facts, work: &FileWork, notes: &mut Notes) {
    let mut needs: BTreeMap<&str, (u64, &str, u64)> = BTreeMap::new();
    let journal = format!("{}/turn", crate::observe::STATE_DIR);
    let writes = work.put.iter().map(|file| (file.path.as_str(), size(file)));
    for (path, size) in writes.chain(work.put.first().map(|_| (journal.as_str(), 0))) {
        let holding = facts
            .space
            .iter()
            .filter(|space| std::path::Path::new(path).starts_with(&space.directory));
        if let Some(space) = holding.max_by_key(|space| space.directory.len()) {
            needs
                .entry(&space.file_system)
                .or_insert((MIB, &space.directory, space.free))
                .0 += size;
        }
    }
    for (needed, directory, free) in needs
        .into_values()
        .filter(|(needed, _, free)| needed > free)
    {
        notes.refuse(
            host,
            format!(
                "the disk under {directory} has {} MiB free, and {} MiB is needed",
                free / MIB,
                needed.div_ceil(MIB)
            ),
        );
    }
}

pub fn host(
    host: &Host,
    wanted: &Wanted,
    facts: &Facts,
    node: Option<&Node>,
    work: &FileWork,
    notes: &mut Notes,
) {
    in_place(host, wanted, facts, node, notes);
    space(host, facts, work, notes);
    if facts.half_reset {
        notes.refuse(
            host,
            "a reset or a restore of this host was cut short; run `muster reset` or `muster rebuild` to finish it",
        );
    }
    if let Some(name) = host.private_interface.as_ref().filter(|name| {
        host.private_address.is_none() && !facts.addresses.iter().any(|a| a.interface == **name)
    }) {
        let present: BTreeSet<&str> = facts
            .addresses
            .iter()
            .map(|address| address.interface.as_str())
            .collect();
        notes.refuse(
            host,
            format!(
                "`privateInterface: {name}` has no address here; those that have are {}",
                some_of(present, 6)
            ),
        );
    }
    for (path, text) in &facts.drop_ins {
        let Some(argv) = Unit::parse(text).argv else {
            continue;
        };
        let meaning = |flags: &Flags| flags.meaning(wanted.version.as_ref());
        if meaning(&Flags::from_argv(
            argv.get(1..).unwrap_or_default(),
            wanted.version.as_ref(),
        )) == meaning(&wanted.flags)
        {
            notes.warn(
                host,
                format!("{path} overrides ExecStart, so a change of flags will be refused"),
            );
        } else {
            notes.refuse(
                host,
                format!("{path} overrides ExecStart, so the file's flags would have no effect. Take that line out"),
            );
        }
    }
    let pinned = host
        .files
        .iter()
        .filter(|upload| !matches!(upload.content, Content::Url(_)))
        .filter_map(|upload| Some((upload, upload.sha256.as_ref()?)));
    for (upload, pin) in pinned {
        if wanted
            .files
            .iter()
            .any(|file| file.path == upload.path && file.digest.as_ref() != Some(pin))
        {
            notes.refuse(
                host,
                format!(
                    "the content for {} does not match its `sha256`",
                    upload.path
                ),
            );
        }
    }
    let paths: BTreeSet<&str> = wanted.files.iter().map(|file| file.path.as_str()).collect();
    if paths.len() < wanted.files.len() {
        notes.refuse(host, "a `files` entry would overwrite the k0s binary, its unit or its environment file, which muster writes itself");
    }
}
