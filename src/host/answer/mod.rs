//! Reads what the scripts print.

mod copy;
mod fleet;
mod journal;
mod preflight;

use std::collections::BTreeMap;

pub use copy::{Rehearsed, Served, rehearsed, served};
pub use fleet::{execution, history, reboot_pending};
pub use journal::{journal, logs};
pub use preflight::preflight;

use super::sections::Sections;
use crate::config::HookPoint;
use crate::digest::Digest;
use crate::facts::{
    Address, FileFact, Health, HostFacts, InstallPaths, OpenTransaction, Process, Space,
    StoredBackup, Supervised,
};
use crate::k0s::{Role, Version};

/// Process times in `/proc` count in these, on every architecture that k0s runs on.
const TICKS_PER_SECOND: f64 = 100.0;
/// k0sctl touches its lock file every 10 s, and takes one that is this old for dead.
const K0SCTL_LOCK_SECONDS: i64 = 30;

fn pairs(text: &str, separator: char) -> BTreeMap<String, String> {
    let entries = text
        .split(separator)
        .filter_map(|entry| entry.split_once('='));
    entries
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// A section of `key=value` lines.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(text: &str) -> Self {
        Self(pairs(text, '\n'))
    }

    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Empty if there is no such line.
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    fn uptime(&self) -> Option<f64> {
        self.get("uptime").split(' ').next()?.parse().ok()
    }
}

/// The seconds since a process started, from its start time in `/proc`.
fn age(ticks: &str, uptime: f64) -> Option<f64> {
    Some(uptime - ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)
}

fn file(line: &str, sums: &BTreeMap<&str, &str>) -> Option<(String, FileFact)> {
    let fields: Vec<&str> = line.splitn(10, '|').collect();
    let [
        digest,
        tag,
        identity,
        modified,
        mode,
        user,
        group,
        uid,
        gid,
        path,
    ] = fields[..]
    else {
        return None;
    };
    let recorded = Digest::parse(digest);
    let fact = FileFact {
        identity: identity.to_owned(),
        size: identity.split(' ').nth(1)?.parse().ok()?,
        modified: modified.parse().ok()?,
        mode: u32::from_str_radix(mode, 8).ok()?,
        user: [user.to_owned(), uid.to_owned()],
        group: [group.to_owned(), gid.to_owned()],
        on_record: recorded.is_some() && !tag.starts_with('?'),
        digest: recorded.or_else(|| Digest::parse(sums.get(path)?)),
        tag: tag.trim_start_matches('?').to_owned(),
    };
    Some((path.to_owned(), fact))
}

/// The files that a host described, and the text of those that it printed.
struct Disk {
    files: BTreeMap<String, FileFact>,
    texts: BTreeMap<String, String>,
}

impl Disk {
    /// `None` if a file changed its size while the host was answering.
    fn parse(sections: &Sections) -> Option<Self> {
        let sums = sections.text("digests").unwrap_or_default();
        let sums = sums.lines().filter_map(|line| line.split_once("  "));
        let sums: BTreeMap<&str, &str> = sums.map(|(sum, path)| (path, sum)).collect();
        let rows = sections.text("files").unwrap_or_default();
        let mut files: BTreeMap<String, FileFact> =
            rows.lines().filter_map(|line| file(line, &sums)).collect();

        let mut texts: BTreeMap<String, String> = sections.each("text").into_iter().collect();
        let mut rest = sections.bytes("joined").unwrap_or_default();
        for path in sections.text("joined-names").unwrap_or_default().lines() {
            let size = usize::try_from(files.get(path)?.size).ok()?;
            texts.insert(
                path.to_owned(),
                String::from_utf8_lossy(rest.split_off(..size)?).into_owned(),
            );
        }
        for (path, file) in files.iter_mut().filter(|(_, file)| file.digest.is_none()) {
            file.digest = texts.get(path).map(Digest::of);
        }
        rest.is_empty().then_some(Self { files, texts })
    }

    /// Takes the entries under `/proc` out, as the process that they describe.
    fn take_process(&mut self, line: &str, host: &Fields, service: &Fields) -> Option<Process> {
        let (instance, ticks) = line.split_once(' ')?;
        let directory = format!("/proc/{}", service.get("MainPID"));
        let argv = self.texts.remove(&format!("{directory}/cmdline"))?;
        let environment = self.texts.remove(&format!("{directory}/environ"))?;
        let running = self.files.remove(&format!("{directory}/exe"))?;
        if argv.is_empty() || service.get("ActiveState") == "deactivating" {
            return None;
        }
        let now: i64 = host.get("now").parse().ok()?;
        Some(Process {
            instance: instance.to_owned(),
            started: now.saturating_sub(age(ticks, host.uptime()?)? as i64),
            argv: argv.split_terminator('\0').map(str::to_owned).collect(),
            environment: pairs(&environment, '\0'),
            binary: match self.files.get(host.get("binary")) {
                Some(on_disk) if on_disk.identity == running.identity => on_disk.clone(),
                _ => running,
            },
        })
    }
}

fn address(line: &str) -> Option<Address> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [_, interface, _, cidr, ..] = words[..] else {
        return None;
    };
    let (ip, prefix) = cidr.split_once('/').unwrap_or((cidr, ""));
    let leased = words.contains(&"dynamic");
    let floating = words
        .iter()
        .any(|word| matches!(*word, "secondary" | "temporary" | "deprecated"))
        || (matches!(prefix, "32" | "128") && !leased);
    Some(Address {
        interface: interface.split('@').next()?.to_owned(),
        ip: ip.parse().ok()?,
        floating,
    })
}

fn space(line: &str) -> Option<Space> {
    let fields: Vec<&str> = line.splitn(8, '|').collect();
    let [
        file_system,
        block_size,
        blocks,
        free,
        available,
        inodes,
        free_inodes,
        directory,
    ] = fields[..]
    else {
        return None;
    };
    let block_size: u64 = block_size.parse().ok()?;
    let bytes = |blocks: &str| Some(block_size.saturating_mul(blocks.parse().ok()?));
    Some(Space {
        file_system: file_system.to_owned(),
        directory: directory.to_owned(),
        size: bytes(blocks)?,
        free: bytes(free)?,
        available: bytes(available)?,
        inodes: inodes.parse().unwrap_or_default(),
        free_inodes: free_inodes.parse().unwrap_or_default(),
    })
}

/// The bytes in a line of `du -k`.
fn kibibytes(line: &str) -> Option<u64> {
    let count: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(count.saturating_mul(1024))
}

fn backup(line: &str) -> Option<StoredBackup> {
    let [modified, size, path] = Vec::from_iter(line.splitn(3, ' '))[..] else {
        return None;
    };
    Some(StoredBackup {
        path: path.to_owned(),
        size: size.parse().ok()?,
        modified: modified.parse().ok()?,
    })
}

fn noted_stamp(host: &Fields, process: Option<&Process>) -> Option<String> {
    let (instance, stamp) = host.get("noted").split_once(' ')?;
    (process?.instance == instance).then(|| stamp.to_owned())
}

fn open_transaction(host: &Fields) -> Option<OpenTransaction> {
    let (_format, id) = host.get("turn").split_once(' ')?;
    Some(OpenTransaction {
        id: id.to_owned(),
        restarted: host.has("restarted"),
        disarmed: host.has("disarmed"),
    })
}

fn lock_holder(host: &Fields, now: i64) -> Option<String> {
    if let Some((_run, holder)) = host.get("lock").split_once(' ') {
        return Some(holder.to_owned());
    }
    let touched: i64 = host.get("k0sctl-time").parse().ok()?;
    let theirs = host.get("k0sctl");
    let is_alive =
        now.saturating_sub(touched) < K0SCTL_LOCK_SECONDS && !theirs.starts_with("muster ");
    is_alive.then(|| format!("k0sctl ({theirs})"))
}

/// The answer to `Op::Observe`; `None` if it is not whole.
pub fn facts(output: &[u8], asked: &InstallPaths) -> Option<HostFacts> {
    let sections = Sections::parse(output);
    let host = Fields::parse(&sections.text("host")?);
    let service = Fields::parse(&sections.trimmed("service"));
    let now: i64 = host.get("now").parse().ok()?;
    let uptime = host.uptime()?;
    if host.has("systemd") && sections.bytes("end").is_none() {
        return None;
    }
    let mut disk = Disk::parse(&sections)?;
    let process = disk.take_process(&sections.trimmed("process"), &host, &service);
    disk.files.retain(|path, _| !path.starts_with("/proc/"));
    let role = if host.get("service") == Role::Worker.service() {
        Role::Worker
    } else {
        Role::Controller
    };
    let owed = host.0.keys().filter_map(|key| key.strip_prefix("owed."));
    let facts = HostFacts {
        paths: InstallPaths {
            service: role.service(),
            binary: Some(host.get("binary").to_owned()),
            ..asked.clone()
        },
        os: host.get("os").to_owned(),
        hostname: host.get("name").to_owned(),
        machine_id: host.get("machine-id").to_owned(),
        machine: host.get("machine").to_owned(),
        boot: host.get("boot").to_owned(),
        now,
        clock_offset: 0,
        systemd: host.has("systemd"),
        service_state: format!(
            "{} ({})",
            service.get("ActiveState"),
            service.get("SubState")
        ),
        enabled: host.has("enabled"),
        needs_reload: service.get("NeedDaemonReload") == "yes",
        noted_stamp: noted_stamp(&host, process.as_ref()),
        process,
        components: sections.rows("components", |line| component(line, uptime)),
        texts: disk.texts,
        files: disk.files,
        drop_ins: sections.each("drop-in"),
        environment_files: sections.each("environment-file"),
        in_effect: sections.rows("in-effect", |line| Some(line.to_owned())),
        bundle_size: sections
            .rows::<u64, Vec<u64>>("bundles", |line| line.parse().ok())
            .iter()
            .sum(),
        addresses: sections.rows("addresses", address),
        default_interface: sections
            .trimmed("default-interface")
            .lines()
            .next()
            .map(str::to_owned),
        space: sections.rows("space", space),
        available_memory: kibibytes(host.get("memory")),
        has_etcd_data: host.has("etcd"),
        etcd_size: kibibytes(host.get("etcd")).unwrap_or_default(),
        has_ca_key: host.has("ca-key"),
        ca_written: host.get("ca-written").parse().ok(),
        has_serving_certificate: host.has("serving-certificate"),
        has_age: host.has("age"),
        has_stopped_schedule: host.has("schedule"),
        backups: sections.rows("backups", backup),
        open_transaction: open_transaction(&host),
        timer_armed: host.has("timer"),
        runs_command: host.has("command"),
        owed_hooks: owed.filter_map(HookPoint::named).collect(),
        owes_lead: host.has("owed.lead"),
        owed_restore: host
            .get("restore")
            .split_once(' ')
            .map(|(_format, id)| id.to_owned()),
        reboot_pending: sections
            .bytes("reboot")
            .map(reboot_pending)
            .unwrap_or_default(),
        has_debris: host.has("staged") || host.has("timer"),
        has_tokens: host.has("tokens"),
        half_reset: host.has("resetting"),
        lock_holder: lock_holder(&host, now),
        installation: Default::default(),
    };
    Some(facts.parsed())
}

fn component(line: &str, uptime: f64) -> Option<(String, Supervised)> {
    let [file, ticks, state] = Vec::from_iter(line.split(' '))[..] else {
        return None;
    };
    let supervised = Supervised {
        age: age(ticks, uptime)?,
        is_frozen: state.eq_ignore_ascii_case("t"),
    };
    Some((file.trim_end_matches(".pid").to_owned(), supervised))
}

/// The answer to `Op::Health`.
pub fn health(output: &[u8]) -> Health {
    let sections = Sections::parse(output);
    let service = Fields::parse(&sections.trimmed("service"));
    let host = Fields::parse(&sections.trimmed("host"));
    let uptime = host.uptime().unwrap_or_default();
    let is_running = service.get("ActiveState") == "active" && !host.get("instance").is_empty();
    let mut component_exits: BTreeMap<String, usize> = BTreeMap::new();
    for name in sections
        .trimmed("exits")
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("component="))
    {
        *component_exits.entry(name.to_owned()).or_default() += 1;
    }
    Health {
        boot: host.get("boot").to_owned(),
        instance: is_running.then(|| host.get("instance").to_owned()),
        stopped: matches!(service.get("ActiveState"), "failed" | "inactive"),
        exits: service.get("NRestarts").parse().unwrap_or(0)
            + u32::from(service.get("SubState") == "auto-restart"),
        has_status: host.has("status"),
        environment: pairs(&sections.text("environment").unwrap_or_default(), '\0'),
        components: sections.rows("components", |line| component(line, uptime)),
        component_exits,
    }
}

/// What k0s said of itself and of a k0s.yaml.
#[derive(Clone)]
pub struct Validated {
    pub version: Option<Version>,
    pub help: String,
    /// Why it refuses the k0s.yaml, if it does.
    pub invalid: Option<String>,
}

/// The answer to `Op::Validate`.
pub fn validated(output: &[u8]) -> Validated {
    let sections = Sections::parse(output);
    Validated {
        version: sections.trimmed("version").parse().ok(),
        help: sections.trimmed("help"),
        invalid: sections.text("invalid"),
    }
}

/// The answer to `Op::Read`: each file's path and text.
pub fn texts(output: &[u8]) -> Vec<(String, String)> {
    Sections::parse(output).each("text")
}

/// The answer to `Op::Survivors`.
pub fn paths(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    text.lines().map(str::to_owned).collect()
}

/// The answer to `Op::EndTransaction`: whether its files were rolled back, now or earlier.
pub fn was_rolled_back(output: &[u8]) -> bool {
    output.trim_ascii().ends_with(b"undone")
}

/// What a reset did not delete.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Remains {
    /// On purpose.
    pub kept: Vec<String>,
    /// Because it could not.
    pub left: Vec<String>,
}

/// The answer to `Op::Reset`.
pub fn remains(output: &[u8]) -> Remains {
    let mut remains = Remains::default();
    for line in String::from_utf8_lossy(output).lines() {
        match line.split_once(' ') {
            Some(("kept", what)) => remains.kept.push(what.to_owned()),
            Some(("left", what)) => remains.left.push(what.to_owned()),
            _ => {}
        }
    }
    remains
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &str) -> Option<HostFacts> {
        let paths = InstallPaths {
            service: "k0sworker",
            binary: None,
            data_dir: "/d".into(),
            kubelet_dir: "/k".into(),
            config: "/c".into(),
            token: "/t".into(),
        };
        facts(
            format!("B0\n\nB0 host\nnow=100\nuptime=5.0 1\nsystemd=yes\n{body}").as_bytes(),
            &paths,
        )
    }

    #[test]
    fn an_answer_that_is_cut_short_is_no_answer() {
        assert!(parse("\nB0 files\n").is_none());
    }

    #[test]
    fn joined_files_are_cut_by_their_sizes_or_not_at_all() {
        let sizes = "\nB0 files\n||1 3 t|0|600|root|root|0|0|/a\n||2 2 t|0|600|root|root|0|0|/b\n";
        let with = |joined: &str| {
            parse(&format!(
                "\nB0 joined-names\n/a\n/b\n\nB0 joined\n{joined}{sizes}\nB0 end\n"
            ))
        };
        let facts = with("é\nyz").unwrap();
        assert_eq!(
            (facts.text("/a"), facts.text("/b")),
            (Some("é\n"), Some("yz"))
        );
        assert_eq!(facts.files["/b"].digest, Some(Digest::of("yz")));
        assert!(with("é\ny").is_none() && with("é\nyz!").is_none());
    }

    proptest::proptest! {
        #![proptest_config(crate::inside::testing::seeded(1000))]
        #[test]
        fn a_file_comes_through_whole_among_noise(text in crate::inside::testing::AWKWARD, noise in r"[0-9a/|. \n=-]{0,60}") {
            let noisy = ["files", "digests", "addresses", "space", "process", "service"].map(|name| format!("\nB0 {name}\n{noise}"));
            let facts = parse(&format!("{}\nB0 text /c\n{text}\nB0 end\n", noisy.concat())).unwrap();
            assert_eq!(facts.text("/c"), Some(text.as_str()));
        }
    }
}
