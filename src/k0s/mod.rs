//! What we know of k0s: its versions, flags, configuration, paths, tokens and releases.

pub mod audit;
pub mod config;
pub mod dns;
pub mod dynamic_config;
pub mod effects;
pub mod encryption;
pub mod flags;
pub mod help;
pub mod images;
pub mod keyring;
pub mod labels;
pub mod ports;
pub mod reach;
pub mod refusals;
pub mod registries;
pub mod release;
pub mod requirements;
pub mod schema;
pub mod signature;
pub mod table;
pub mod token;
mod version;

use serde::{Deserialize, Serialize};

pub use flags::Flags;
pub use version::Version;

pub const DATA_DIR: &str = "/var/lib/k0s";
pub const CONFIG_PATH: &str = "/etc/k0s/k0s.yaml";
/// The directories that k0s makes in its data directory.
pub const OWN_DIRECTORIES: [&str; 11] = [
    "bin",
    "containerd",
    "db",
    "etcd",
    "helmhome",
    "images",
    "kubelet",
    "lost+found",
    "manifests",
    "pki",
    "run",
];
pub const TOKEN_PATH: &str = "/etc/k0s/k0stoken";
pub const CONTAINERD_CONFIG: &str = "/etc/k0s/containerd.toml";
pub const CONTAINERD_DROP_INS: &str = "/etc/k0s/containerd.d";
/// What k0s makes of its own settings for containerd, and of the drop-ins.
pub const CRI_CONFIG: &str = "/run/k0s/containerd-cri.toml";
pub const BINARY_PATH: &str = "/usr/local/bin/k0s";
/// Flatcar's `/usr` is read-only.
pub const FLATCAR_BINARY_PATH: &str = "/opt/bin/k0s";

/// What a host does in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Controller,
    #[serde(rename = "controller+worker")]
    ControllerWorker,
    Single,
    Worker,
}

impl Role {
    pub const ALL: [Self; 4] = [
        Self::Controller,
        Self::ControllerWorker,
        Self::Single,
        Self::Worker,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::ControllerWorker => "controller+worker",
            Self::Single => "single",
            Self::Worker => "worker",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    pub fn is_controller(self) -> bool {
        self != Self::Worker
    }

    pub fn runs_pods(self) -> bool {
        self != Self::Controller
    }

    /// The k0s subcommand that runs this role.
    pub fn command(self) -> &'static str {
        if self.is_controller() {
            "controller"
        } else {
            "worker"
        }
    }

    pub fn service(self) -> &'static str {
        if self.is_controller() {
            "k0scontroller"
        } else {
            "k0sworker"
        }
    }

    /// The role that k0s takes from its subcommand and flags.
    pub fn of(controller: bool, flags: &Flags) -> Self {
        if !controller {
            Self::Worker
        } else if flags.is_on("single") {
            Self::Single
        } else if flags.is_on("enable-worker") {
            Self::ControllerWorker
        } else {
            Self::Controller
        }
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// The pause image in [`CRI_CONFIG`], or from v1.36 in [`CONTAINERD_CONFIG`]. containerd 2 calls it `sandbox`.
pub fn sandbox_image(config: &str) -> Option<&str> {
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    let (_, image) = settings.find(|(key, _)| matches!(key.trim(), "sandbox_image" | "sandbox"))?;
    Some(image.trim().trim_matches(['"', '\'']))
}
