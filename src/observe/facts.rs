//! What one host said about itself.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use crate::config::{Environment, tree};
use crate::digest::Digest;
use crate::host::{Endpoint, Sections, Site};
use crate::k0s::{self, Flags, Role, Version};
use crate::systemd::{self, Unit};

pub const STATE_DIR: &str = "/var/lib/muster";
/// Process times in `/proc` count in these, on every architecture that k0s runs on.
pub const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Default)]
pub struct FileFact {
    /// Inode, size and time: while these stay, so does the content.
    pub identity: String,
    pub size: u64,
    pub modified: i64,
    pub mode: u32,
    /// By name and by number.
    pub user: [String; 2],
    pub group: [String; 2],
    /// Absent for what is not a regular file.
    pub digest: Option<Digest>,
    /// What was recorded with the digest: a version, or the mark of a URL.
    pub tag: String,
    pub on_record: bool,
}

#[derive(Clone, Default)]
pub struct Process {
    pub instance: String,
    /// By the host's clock.
    pub started: i64,
    pub argv: Vec<String>,
    pub environment: Environment,
    pub binary: FileFact,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// A single-address prefix, or a second address in a subnet: how virtual IPs are put on.
    pub floating: bool,
}

#[derive(Clone)]
pub struct Space {
    pub file_system: String,
    pub directory: String,
    pub free: u64,
}

/// Holds keys and environment values, and so has no `Debug`.
#[derive(Clone)]
pub struct Facts {
    /// As it was asked about, with the service and the binary's path that were found.
    pub site: Site,
    pub os: String,
    pub hostname: String,
    pub machine_id: String,
    pub machine: String,
    pub boot: String,
    pub now: i64,
    /// Seconds that the host's clock is certainly ahead of ours.
    pub clock_offset: i64,
    pub systemd: bool,
    pub service_state: String,
    pub enabled: bool,
    pub needs_reload: bool,
    pub process: Option<Process>,
    /// The revision that a run found the running process to have, where it carries another or none.
    pub noted_revision: Option<String>,
    pub texts: BTreeMap<String, String>,
    pub files: BTreeMap<String, FileFact>,
    /// Other people's drop-ins, and their environment files, in the order systemd reads them.
    pub drop_ins: Vec<(String, String)>,
    pub environment_files: Vec<(String, String)>,
    pub addresses: Vec<Address>,
    pub default_interface: Option<String>,
    pub space: Vec<Space>,
    pub has_etcd_data: bool,
    pub has_ca_key: bool,
    /// The ID of a turn that was neither confirmed nor undone, and whether it got to its restart.
    pub open_turn: Option<(String, bool)>,
    pub timer_armed: bool,
    pub has_debris: bool,
    pub has_tokens: bool,
    /// A reset or a restore was cut short.
    pub half_reset: bool,
    pub lock_holder: Option<String>,
}

pub fn pairs(text: &str, separator: char) -> BTreeMap<String, String> {
    text.split(separator)
        .filter_map(|line| line.split_once('='))
        .map(|(k, v)| (k.to_owned(), v.to_owned()))
        .collect()
}

fn files(sections: &Sections) -> BTreeMap<String, FileFact> {
    let sums = sections.text("digests").unwrap_or_default();
    let sums: BTreeMap<&str, &str> = sums
        .lines()
        .filter_map(|line| line.split_once("  "))
        .map(|(sum, path)| (path, sum))
        .collect();
    let row = |line: &str| {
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
    };
    sections
        .text("files")
        .unwrap_or_default()
        .lines()
        .filter_map(row)
        .collect()
}

/// The text of files, by path. `None` if one changed its size while the host was answering.
fn texts(
    sections: &Sections,
    files: &BTreeMap<String, FileFact>,
) -> Option<BTreeMap<String, String>> {
    let mut texts: BTreeMap<String, String> = sections
        .each("text")
        .map(|(path, text)| (path.to_owned(), text))
        .collect();
    let mut rest = sections.bytes("joined").unwrap_or_default();
    for path in sections.text("joined-names").unwrap_or_default().lines() {
        let bytes = rest.split_off(..usize::try_from(files.get(path)?.size).ok()?)?;
        texts.insert(path.to_owned(), String::from_utf8_lossy(bytes).into_owned());
    }
    rest.is_empty().then_some(texts)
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
    let [file_system, blocks, block_size, directory] =
        line.splitn(4, '|').collect::<Vec<&str>>()[..]
    else {
        return None;
    };
    let free = blocks
        .parse::<u64>()
        .ok()?
        .saturating_mul(block_size.parse().ok()?);
    Some(Space {
        file_system: file_system.to_owned(),
        directory: directory.to_owned(),
        free,
    })
}

impl Facts {
    /// `None` if the answer is not whole.
    pub fn parse(output: &[u8], site: &Site) -> Option<Self> {
        let sections = Sections::parse(output);
        let host = pairs(&sections.text("host")?, '\n');
        let service = pairs(&sections.trimmed("service"), '\n');
        let text = |key: &str| host.get(key).cloned().unwrap_or_default();
        let property = |key: &str| service.get(key).map_or("", String::as_str);
        let (now, systemd) = (
            text("now").parse::<i64>().ok()?,
            host.contains_key("systemd"),
        );
        if systemd {
            sections.bytes("end")?;
        }
        let mut files = files(&sections);
        let mut texts = texts(&sections, &files)?;
        for (path, file) in files.iter_mut().filter(|(_, file)| file.digest.is_none()) {
            file.digest = texts.get(path).map(Digest::of);
        }
        let uptime: f64 = text("uptime").split(' ').next()?.parse().ok()?;

        let process = sections
            .trimmed("process")
            .split_once(' ')
            .and_then(|(instance, ticks)| {
                let directory = format!("/proc/{}", property("MainPID"));
                let argv = texts.remove(&format!("{directory}/cmdline"))?;
                let running = files.remove(&format!("{directory}/exe"))?;
                Some(Process {
                    instance: instance.to_owned(),
                    started: now.saturating_sub(
                        (uptime - ticks.parse::<f64>().ok()? / TICKS_PER_SECOND) as i64,
                    ),
                    argv: argv.split_terminator('\0').map(str::to_owned).collect(),
                    environment: pairs(&texts.remove(&format!("{directory}/environ"))?, '\0'),
                    binary: files
                        .get(&text("binary"))
                        .filter(|file| file.identity == running.identity)
                        .cloned()
                        .unwrap_or(running),
                })
            });
        files.retain(|path, _| !path.starts_with("/proc/"));
        let noted = text("noted");
        let noted = noted
            .split_once(' ')
            .filter(|(instance, _)| process.as_ref().is_some_and(|p| p.instance == *instance));
        let k0sctl_is_alive = text("k0sctl-time")
            .parse::<i64>()
            .is_ok_and(|time| now.saturating_sub(time) < 30)
            && !text("k0sctl").starts_with("muster ");
        let owned = |kind: &'static str| {
            sections
                .each(kind)
                .map(|(path, text)| (path.to_owned(), text))
                .collect()
        };
        Some(Self {
            site: Site {
                service: if text("service") == Role::Worker.service() {
                    Role::Worker
                } else {
                    Role::Controller
                }
                .service(),
                binary: Some(text("binary")),
                ..site.clone()
            },
            os: text("os"),
            hostname: text("name"),
            machine_id: text("machine-id"),
            machine: text("machine"),
            boot: text("boot"),
            now,
            clock_offset: 0,
            systemd,
            service_state: format!("{} ({})", property("ActiveState"), property("SubState")),
            enabled: host.contains_key("enabled"),
            needs_reload: property("NeedDaemonReload") == "yes",
            noted_revision: noted.map(|(_, revision)| revision.to_owned()),
            process: process.filter(|process| {
                !process.argv.is_empty() && property("ActiveState") != "deactivating"
            }),
            texts,
            files,
            drop_ins: owned("drop-in"),
            environment_files: owned("environment-file"),
            addresses: sections
                .trimmed("addresses")
                .lines()
                .filter_map(address)
                .collect(),
            default_interface: Some(sections.trimmed("default-interface"))
                .filter(|name| !name.is_empty()),
            space: sections
                .trimmed("space")
                .lines()
                .filter_map(space)
                .collect(),
            has_etcd_data: host.contains_key("etcd"),
            has_ca_key: host.contains_key("ca-key"),
            open_turn: text("turn")
                .split_once(' ')
                .map(|(_, id)| (id.to_owned(), host.contains_key("restarted"))),
            timer_armed: host.contains_key("timer"),
            has_debris: host.contains_key("staged") || host.contains_key("timer"),
            has_tokens: host.contains_key("tokens"),
            half_reset: host.contains_key("resetting"),
            lock_holder: match text("lock").split_once(' ') {
                Some((_, holder)) => Some(holder.to_owned()),
                None => k0sctl_is_alive.then(|| format!("k0sctl ({})", text("k0sctl"))),
            },
        })
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.texts.get(path).map(String::as_str)
    }

    pub fn pki(&self, name: &str) -> Option<&str> {
        self.text(&format!("{}/pki/{name}", self.site.data_dir))
    }

    pub fn kubelet_conf(&self) -> Option<&str> {
        self.text(&format!("{}/kubelet.conf", self.site.data_dir))
    }

    pub fn binary_path(&self) -> &str {
        self.site.binary.as_deref().unwrap_or(k0s::BINARY_PATH)
    }

    pub fn is_controller(&self) -> bool {
        self.site.service == Role::Controller.service()
    }

    pub fn unit(&self) -> Option<Unit> {
        self.text(&systemd::unit_path(self.site.service))
            .map(Unit::parse)
    }

    pub fn disk_version(&self) -> Option<Version> {
        self.files.get(self.binary_path())?.tag.parse().ok()
    }

    /// The version that runs, or else the one that would.
    pub fn version(&self) -> Option<Version> {
        self.process.as_ref().map_or_else(
            || self.disk_version(),
            |process| process.binary.tag.parse().ok(),
        )
    }

    /// The command line that runs, or else the one that would.
    pub fn argv(&self) -> Option<Vec<String>> {
        self.process
            .as_ref()
            .map(|process| process.argv.clone())
            .or_else(|| self.unit()?.argv)
    }

    pub fn flags(&self) -> Option<Flags> {
        Some(Flags::from_argv(
            self.argv()?.get(1..)?,
            self.version().as_ref(),
        ))
    }

    pub fn role(&self) -> Option<Role> {
        Some(Role::of(self.is_controller(), &self.flags()?))
    }

    pub fn k0s_config(&self) -> Option<Value> {
        tree::value(self.text(&self.site.config)?)
    }

    pub fn storage(&self) -> k0s::config::Storage {
        k0s::config::Storage::of(
            &self.k0s_config().unwrap_or_default(),
            self.role().unwrap_or(Role::Controller),
        )
    }

    /// Whether the host is part of a cluster, by the test that k0s itself makes.
    pub fn joined(&self) -> bool {
        if !self.is_controller() {
            return self.kubelet_conf().is_some();
        }
        self.has_ca_key && (self.has_etcd_data || self.storage() != k0s::config::Storage::Etcd)
    }

    /// What tells one cluster from another: its CA certificate.
    pub fn cluster_id(&self) -> Option<Digest> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let embedded = || {
            BASE64_STANDARD
                .decode(k0s::token::field(
                    self.kubelet_conf()?,
                    "certificate-authority-data",
                )?)
                .ok()
        };
        let ca = self
            .pki("ca.crt")
            .map(|ca| ca.as_bytes().to_vec())
            .or_else(embedded)?;
        Some(Digest::of(ca.trim_ascii()))
    }

    /// The name of the Node that this host registers, or has.
    pub fn node_name(&self, flags: &Flags) -> String {
        flags
            .kubelet_arg("--hostname-override")
            .unwrap_or(&self.hostname)
            .to_lowercase()
    }

    /// Whether these are facts of one machine, reached twice. Clones share a machine ID and containers
    /// may share a boot ID, so it takes all three.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        (&self.boot, &self.machine_id, &self.hostname)
            == (&other.boot, &other.machine_id, &other.hostname)
    }

    pub fn has_address(&self, address: &str) -> bool {
        address
            .parse::<IpAddr>()
            .is_ok_and(|ip| self.addresses.iter().any(|own| own.ip == ip))
    }

    pub fn api_endpoint(&self) -> Option<Endpoint> {
        self.endpoint(
            k0s::token::field(self.pki("admin.conf")?, "server")?,
            "ca.crt",
            "admin",
        )
    }

    pub fn etcd_endpoint(&self) -> Option<Endpoint> {
        self.endpoint(
            "https://127.0.0.1:2379",
            "etcd/ca.crt",
            "apiserver-etcd-client",
        )
        .filter(|_| self.has_etcd_data)
    }

    fn endpoint(&self, url: &str, ca: &str, client: &str) -> Option<Endpoint> {
        let read = |name: &str| self.pki(name).map(str::to_owned);
        Some(Endpoint {
            url: url.to_owned(),
            ca: read(ca)?,
            certificate: read(&format!("{client}.crt"))?,
            key: read(&format!("{client}.key"))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &str) -> Option<Facts> {
        let site = Site {
            service: "k0sworker",
            binary: None,
            data_dir: "/d".into(),
            kubelet_dir: "/k".into(),
            config: "/c".into(),
            token: "/t".into(),
        };
        Facts::parse(
            format!("B0\n\nB0 host\nnow=100\nuptime=5.0 1\nsystemd=yes\n{body}").as_bytes(),
            &site,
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
        #![proptest_config(crate::testing::seeded(1000))]
        #[test]
        fn a_file_comes_through_whole_among_noise(text in crate::testing::AWKWARD, noise in r"[0-9a/|. \n=-]{0,60}") {
            let noisy = ["files", "digests", "addresses", "space", "process", "service"].map(|name| format!("\nB0 {name}\n{noise}"));
            let facts = parse(&format!("{}\nB0 text /c\n{text}\nB0 end\n", noisy.concat())).unwrap();
            assert_eq!(facts.text("/c"), Some(text.as_str()));
        }
    }
}
