//! A host in memory: its files and its k0s process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::archives::Data;
use crate::config::Environment;
use crate::host::Holder;
use crate::plan::{Bundle, Change};
use crate::systemd;

pub const BINARY: &str = "/usr/local/bin/k0s";
pub const STATE: &str = "/var/lib/muster";
pub const REBOOT_REQUIRED: &str = "/run/reboot-required";
pub const PKI: &str = "/var/lib/k0s/pki";

pub const START_TIME: Duration = Duration::from_secs(2);

/// What a script printed, or what it said as it failed.
pub type Said = Result<String, String>;

#[derive(Clone)]
pub struct File {
    pub text: String,
    pub mode: u32,
    pub owner: String,
    pub written: Instant,
    /// What was recorded of a download.
    pub tag: String,
}

pub struct Process {
    pub id: usize,
    pub started: Instant,
    pub argv: Vec<String>,
    pub environment: Environment,
    pub binary: String,
    /// Whether the host joined the cluster with this start.
    pub is_first: bool,
}

pub struct Transaction {
    pub id: String,
    pub previous: Vec<(String, Option<File>)>,
    pub before: Option<usize>,
    pub restarted: bool,
    pub disarmed: bool,
    pub timer: Option<Instant>,
    pub delay: Option<Duration>,
}

#[derive(Default)]
pub struct Host {
    pub files: BTreeMap<String, File>,
    /// Files that can be neither replaced nor deleted.
    pub pinned: BTreeSet<String>,
    pub process: Option<Process>,
    pub transaction: Option<Transaction>,
    pub lock: Option<Holder>,
    pub last_run: Option<String>,
    pub cut_until: Option<Instant>,
    pub boots: usize,
    pub last_seen_up: Option<Instant>,
    pub clock_ahead: u64,
    /// Added to the time of every step.
    pub lag: Duration,
    pub machine_id: Option<&'static str>,
    /// Fails to start, whatever its files say.
    pub broken: bool,
    /// How often systemd has restarted k0s since it was last started on purpose.
    pub auto_restarts: u64,
    /// When a hook's `sleep` ends.
    pub sleeps_until: Option<Instant>,
    /// Until k0s starts again. Its etcd member and its API server work on.
    pub has_lost_scheduler: bool,
    pub has_cgroup_v1: bool,
    pub is_short_of_memory: bool,
    pub cuts_backups_short: bool,
    /// The ports that another program listens on.
    pub taken_ports: Vec<u16>,
    /// The bundles that containerd has loaded, by their text.
    pub images: BTreeSet<String>,
    /// The version that last started on it.
    pub last_version: Option<String>,
    pub joined: bool,
    pub data: Data,
    pub half_reset: bool,
    pub noted: String,
    pub tokens: Vec<String>,
    pub rolled_back: String,
    /// The last command of a maintenance run: its run, its attempt and how it ended.
    pub last_command: Option<(String, String, Said)>,
}

/// A binary's version is the word in it that looks like one.
pub fn version_in(binary: &str) -> Option<&str> {
    binary
        .split([' ', ';', '\n'])
        .find(|word| word.starts_with("v1."))
}

impl Process {
    pub fn version(&self) -> &str {
        version_in(&self.binary).unwrap()
    }
}

impl Transaction {
    pub fn rearm(&mut self) {
        self.timer = self.delay.map(|delay| Instant::now() + delay);
    }
}

impl Host {
    pub fn has(&self, variable: &str) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| process.environment.contains_key(variable))
    }

    /// Whether its next process will have this variable.
    pub fn is_to_get(&self, variable: &str) -> bool {
        let path = self
            .service()
            .map(systemd::environment_path)
            .unwrap_or_default();
        systemd::parse_environment(&self.text(&path).unwrap_or_default()).contains_key(variable)
    }

    /// Whether its containers are known to be safe from what its next process will have.
    pub fn is_safe_to_restart(&self) -> bool {
        let keeps_binary = self
            .process
            .as_ref()
            .is_some_and(|process| process.binary == self.files[BINARY].text);
        keeps_binary && !self.is_to_get("GOGC")
    }

    pub fn has_bad_change(&self) -> bool {
        ["BAD", "NO_PODS", "FEW_PODS"]
            .iter()
            .any(|variable| self.has(variable))
    }

    pub fn starts_pods(&self) -> bool {
        self.is_up() && !self.has("NO_PODS") && !self.files.contains_key("/no-pods")
    }

    /// A process with `BAD` in its environment never comes up.
    pub fn is_up(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            self.joined
                && !self.broken
                && !process.environment.contains_key("BAD")
                && process.started.elapsed() >= self.start_time()
        })
    }

    /// With `SLOW` in its environment, a process takes longer than its Node stays Ready.
    pub fn start_time(&self) -> Duration {
        if self.has("SLOW") {
            Duration::from_secs(70)
        } else {
            START_TIME
        }
    }

    /// Whether its kubelet calls pods with probes not Ready when it starts.
    pub fn resets_readiness(&self) -> bool {
        self.process
            .as_ref()
            .is_none_or(|process| process.version() < "v1.35")
    }

    pub fn runs_pods(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            process.argv[1] == "worker"
                || process
                    .argv
                    .iter()
                    .any(|flag| flag == "--enable-worker=true")
        })
    }

    pub fn runs_a_hook(&self) -> bool {
        self.sleeps_until.is_some_and(|at| at > Instant::now())
    }

    pub fn write(&mut self, path: &str, text: &str, mode: u32) {
        let file = File {
            text: text.to_owned(),
            mode,
            owner: "root".to_owned(),
            written: Instant::now(),
            tag: String::new(),
        };
        self.files.insert(path.to_owned(), file);
    }

    pub fn copy(&self) -> Self {
        Self {
            files: self.files.clone(),
            joined: self.joined,
            ..Self::default()
        }
    }

    pub fn service(&self) -> Option<&'static str> {
        ["k0scontroller", "k0sworker"]
            .into_iter()
            .find(|service| self.files.contains_key(&systemd::unit_path(service)))
    }

    pub fn hidden_files(&self) -> Vec<String> {
        self.files
            .keys()
            .filter(|path| path.contains("/.muster-"))
            .cloned()
            .collect()
    }

    pub fn reboot_answer(&self) -> &'static str {
        if self.files.contains_key(REBOOT_REQUIRED) {
            "yes\n"
        } else {
            "no\n"
        }
    }

    pub fn text(&self, path: &str) -> Said {
        self.files
            .get(path)
            .map(|file| file.text.clone())
            .ok_or(format!("{path}: no such file"))
    }

    pub fn sysinfo(&self, binary: &str) -> Said {
        self.text(binary)?;
        let resolves = self
            .text("/etc/hosts")
            .ok()
            .is_none_or(|hosts| hosts.contains("localhost"));
        let verdict = if resolves {
            "[127.0.0.1] (pass)"
        } else {
            "error: no such host"
        };
        Ok(format!("Name resolution: localhost: {verdict}\n"))
    }

    pub fn import(&mut self, bundle: &Bundle) -> Result<(), String> {
        if bundle.is_discarded && !self.files.contains_key(&bundle.staged) {
            return Ok(());
        }
        self.process.as_ref().ok_or("containerd does not run")?;
        let text = self.text(&bundle.staged)?;
        if text == "damaged" {
            return Err("unexpected EOF".to_owned());
        }
        self.images.insert(text);
        if bundle.is_discarded {
            self.files.remove(&bundle.staged);
        }
        Ok(())
    }

    pub fn write_pki(&mut self) {
        for name in [
            "ca.crt",
            "ca.key",
            "sa.key",
            "sa.pub",
            "admin.crt",
            "admin.key",
            "etcd/ca.crt",
            "apiserver-etcd-client.crt",
            "apiserver-etcd-client.key",
        ] {
            if !self.files.contains_key(&format!("{PKI}/{name}")) {
                self.write(&format!("{PKI}/{name}"), "pem", 0o600);
            }
        }
        self.write(
            &format!("{PKI}/admin.conf"),
            "clusters: [{cluster: {server: 'https://localhost:6443'}}]",
            0o600,
        );
    }

    /// Applies the changes in order up to one that fails, and notes what each replaced.
    pub fn change(
        &mut self,
        changes: &[Change],
        previous: &mut Vec<(String, Option<File>)>,
    ) -> Result<(), String> {
        for change in changes {
            let path = match change {
                Change::Put(file) | Change::Remove(file) => &file.path,
                Change::Access(path, _) => path,
            };
            if self.pinned.contains(path) {
                return Err(format!("{path}: Device or resource busy"));
            }
            previous.push((path.clone(), self.files.get(path).cloned()));
            match change {
                Change::Put(file) => {
                    let staged = self.files.remove(&file.staged);
                    self.files
                        .extend(staged.map(|staged| (path.clone(), staged)));
                }
                Change::Remove(_) => drop(self.files.remove(path)),
                Change::Access(_, access) => {
                    let file = self.files.get_mut(path).ok_or("no such file")?;
                    file.mode = access.mode;
                    if !access.owner.is_empty() {
                        file.owner.clone_from(&access.owner);
                    }
                }
            }
        }
        Ok(())
    }

    /// The few commands that the tests' hooks use, with `; ` between them.
    pub fn run_hook(&mut self, command: &str, environment: &Environment) -> Said {
        let mut output = String::new();
        for line in command.split("; ") {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["true"] => {}
                ["false"] => return Err(String::new()),
                ["test", "-e", path] => drop(self.text(path)?),
                ["touch", path] => self.write(path, "", 0o644),
                ["cp", from, to] => drop(self.text(from).map(|text| self.write(to, &text, 0o644))),
                ["printenv", name] => output += &format!("{}\n", environment[name]),
                ["echo", word, ">>", path] => self.write(
                    path,
                    &format!("{}{word}\n", self.text(path).unwrap_or_default()),
                    0o644,
                ),
                ["sleep", seconds] => {
                    self.sleeps_until =
                        Some(Instant::now() + Duration::from_secs(seconds.parse().unwrap()))
                }
                _ => panic!("the simulated shell has no `{line}`"),
            }
        }
        Ok(output)
    }
}
