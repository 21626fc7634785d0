//! What a reset deletes from a host, by the paths that were really installed.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use crate::config::{Binary, HookPoint, Host, HostName};
use crate::facts::{FENCE, HostFacts, InstallPaths, SCHEDULE, STATE_DIR};
use crate::k0s::{CONTAINERD_CONFIG, config as k0s_config};
use crate::k8s::resources::PersistentVolume;
use crate::render::ledger::{self, Ledger, Unreadable};
use crate::systemd;

/// Directories that a mistaken `dataDir` may name, and whose deletion would destroy the host.
pub const VITAL: [&str; 19] = [
    "/",
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/lib",
    "/mnt",
    "/opt",
    "/proc",
    "/root",
    "/run",
    "/srv",
    "/sys",
    "/usr",
    "/usr/local",
    "/var",
    "/var/lib",
    "/var/log",
];

/// What a reset deletes, and what it spares.
#[derive(Clone, Debug)]
pub struct Wipe {
    pub paths: InstallPaths,
    /// The files that are deleted, besides the service and k0s's directories.
    pub files: Vec<String>,
    pub users: Vec<String>,
    /// Spared with everything beneath them, also by a later run that finishes this reset.
    pub keep: Vec<String>,
    /// Staged files that the next round commits.
    pub staged: Vec<String>,
    /// Whether the host owes `reset.after` once the reset has begun.
    pub owes_hook: bool,
    /// Whether the API server is killed if k0s is slow to stop, as the whole cluster is going.
    pub kills_api_server: bool,
}

/// Why a host cannot be reset.
#[derive(Debug, thiserror::Error)]
pub enum Unsafe {
    #[error("k0s was installed into {0}, which holds more than k0s; clean this host by hand")]
    Vital(String),
    #[error(transparent)]
    Ledger(#[from] Unreadable),
}

/// One host's reset, for the operator to confirm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HostReset {
    pub name: HostName,
    pub deletes: Vec<String>,
    pub keeps: Vec<String>,
}

fn installed_paths(host: &Host, facts: &HostFacts) -> InstallPaths {
    let flags = facts.flags().unwrap_or(&host.flags);
    let program = facts.argv().and_then(|argv| argv.first().cloned());
    InstallPaths {
        service: facts.paths.service,
        binary: Some(program.unwrap_or_else(|| facts.binary_path().to_owned())),
        data_dir: flags.data_dir().to_owned(),
        kubelet_dir: flags.kubelet_dir(),
        config: flags.config_path().to_owned(),
        token: flags
            .text("token-file")
            .unwrap_or(host.token_path())
            .to_owned(),
    }
}

impl Wipe {
    pub fn of(host: &Host, facts: &HostFacts, keep: &[String]) -> Result<Self, Unsafe> {
        let paths = installed_paths(host, facts);
        for directory in [&paths.data_dir, &paths.kubelet_dir] {
            if VITAL.contains(&directory.as_str()) || !directory.starts_with('/') {
                return Err(Unsafe::Vital(directory.clone()));
            }
        }
        let mut keep: BTreeSet<String> = keep.iter().cloned().collect();
        keep.extend(
            host.files
                .iter()
                .filter(|file| file.orphan)
                .map(|file| file.path.clone()),
        );
        let interrupted = facts.text(&format!("{STATE_DIR}/keep")).unwrap_or_default();
        keep.extend(
            interrupted
                .lines()
                .filter(|line| !line.is_empty())
                .map(str::to_owned),
        );

        let mut files = BTreeSet::from([paths.token.clone()]);
        for (path, entry) in Ledger::read(facts)?.files {
            if entry.orphan {
                keep.insert(path);
            } else if !entry.replaced {
                files.insert(path);
            }
        }
        // k0s writes this one itself, unless the user has taken it over.
        if facts
            .text(CONTAINERD_CONFIG)
            .is_some_and(|text| text.contains("k0s_managed=true"))
        {
            files.insert(CONTAINERD_CONFIG.to_owned());
        }
        if host.binary != Binary::Existing {
            files.insert(paths.binary().to_owned());
        }
        let mut users = BTreeSet::new();
        if facts.is_controller() {
            files.insert(paths.config.clone());
            users = k0s_config::system_users(facts.k0s_config().unwrap_or_default());
        }
        Ok(Self {
            paths,
            files: Vec::from_iter(files),
            users: Vec::from_iter(users),
            keep: Vec::from_iter(keep),
            staged: Vec::new(),
            owes_hook: host.hooks.contains_key(&HookPoint::AfterReset),
            kills_api_server: false,
        })
    }

    /// Whether `path` is in one of k0s's directories.
    pub fn reaches(&self, path: &str) -> bool {
        let roots = [&self.paths.data_dir, &self.paths.kubelet_dir];
        roots
            .iter()
            .any(|root| path.starts_with(&format!("{root}/")))
    }

    /// Keeps those of the volumes' directories that it would delete.
    pub fn spare<'a>(&mut self, volumes: impl IntoIterator<Item = &'a PersistentVolume>) {
        for path in volumes.into_iter().filter_map(PersistentVolume::path) {
            if self.reaches(&path) && !self.keeps(&path) {
                self.keep.push(path);
            }
        }
        self.keep.sort();
    }

    pub fn keeps(&self, path: &str) -> bool {
        self.keep
            .iter()
            .any(|kept| Path::new(path).starts_with(kept))
    }

    pub fn deletes(&self, path: &str) -> bool {
        let service = self.paths.service;
        let own = [
            systemd::unit_path(service),
            systemd::drop_in_path(service),
            systemd::environment_path(service),
            ledger::path(),
            FENCE.to_owned(),
        ];
        let mut roots = [&self.paths.data_dir, &self.paths.kubelet_dir]
            .into_iter()
            .chain(&self.files)
            .chain(&own)
            .map(String::as_str)
            .chain(SCHEDULE);
        roots.any(|root| Path::new(path).starts_with(root)) && !self.keeps(path)
    }

    pub fn summary(&self, host: &Host) -> HostReset {
        let mut paths = vec![&self.paths.data_dir];
        if self.paths.kubelet_dir != format!("{}/kubelet", self.paths.data_dir) {
            paths.push(&self.paths.kubelet_dir);
        }
        paths.extend(&self.files);
        let mut deletes = vec![format!(
            "the service {}, its pods and their logs",
            self.paths.service
        )];
        deletes.extend(paths.into_iter().filter(|path| !self.keeps(path)).cloned());
        deletes.push("/run/k0s, and the CNI files of Calico and kube-router".to_owned());
        if !self.users.is_empty() {
            deletes.push(format!("the users {}", self.users.join(", ")));
        }
        HostReset {
            name: host.name.clone(),
            deletes,
            keeps: self.keep.clone(),
        }
    }
}
