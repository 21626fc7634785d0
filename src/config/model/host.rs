//! One host: how it is reached, and what it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::config::{HookPoint, HostName};
use crate::digest::Digest;
use crate::k0s::{Flags, Role, config as k0s_config};

/// Variables by name.
pub type Environment = BTreeMap<String, String>;

/// One entry of `spec.hosts`, by its position. Two entries may still lead to one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(usize);

impl HostId {
    pub fn at(position: usize) -> Self {
        Self(position)
    }

    pub fn position(self) -> usize {
        self.0
    }
}

/// One entry of `spec.hosts`.
#[derive(Clone)]
pub struct Host {
    pub id: HostId,
    pub name: HostName,
    pub connection: Connection,
    pub role: Role,
    /// The groups that its entry lists, without those that its role implies.
    pub groups: Vec<String>,
    pub reset: bool,
    /// Whether every run leaves it alone.
    pub maintenance: bool,
    /// Whether `--lost` names it.
    pub is_lost: bool,
    /// The user's flags, and those that the host's fields stand for.
    pub flags: Flags,
    pub environment: Environment,

    pub download_environment: Environment,
    pub binary: Binary,
    pub install_path: Option<String>,
    pub private_interface: Option<String>,
    pub private_address: Option<String>,
    pub hostname: Option<String>,
    /// Its own keys of k0s.yaml; null if it has none.
    pub k0s_config: Value,
    pub os: Option<String>,
    pub files: Vec<Upload>,
    /// The commands of each hook; none is empty.
    pub hooks: BTreeMap<HookPoint, Vec<String>>,
}

impl Host {
    /// The name that the file gives its Node, if it gives one.
    pub fn stated_node_name(&self) -> Option<String> {
        let by_flag = self.flags.kubelet_arg("--hostname-override");
        Some(self.hostname.as_deref().or(by_flag)?.to_lowercase())
    }

    /// The cluster's k0s.yaml, with the host's own keys.
    pub fn config_over(&self, shared: &Value) -> Value {
        let mut config = shared.clone();
        if !self.k0s_config.is_null() {
            k0s_config::merge(&mut config, &self.k0s_config);
        }
        config
    }

    pub fn address(&self) -> &str {
        match &self.connection {
            Connection::Ssh(login) | Connection::OpenSsh { login, .. } => &login.address,
            Connection::Local => "127.0.0.1",
        }
    }

    /// Its address, and the private ones that the file gives it.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let private = self.private_address.iter().flat_map(|pair| pair.split(','));
        [self.address()].into_iter().chain(private)
    }

    /// Whether the file gives it this address.
    pub fn is_at(&self, address: &str) -> bool {
        self.addresses().any(|own| own == address)
    }

    pub fn port(&self) -> Option<u16> {
        match &self.connection {
            Connection::Ssh(login) | Connection::OpenSsh { login, .. } => login.port,
            Connection::Local => None,
        }
    }

    pub fn environment_for_downloads(&self) -> Environment {
        let mut environment = self.environment.clone();
        environment.extend(self.download_environment.clone());
        environment
    }

    pub fn token_path(&self) -> &str {
        self.flags
            .text("token-file")
            .unwrap_or(crate::k0s::TOKEN_PATH)
    }

    /// Whether its `files` have this path.
    pub fn uploads(&self, path: &str) -> bool {
        self.files.iter().any(|file| file.path == path)
    }

    /// Whether its k0s is wherever the host has one.
    pub fn finds_binary(&self) -> bool {
        self.binary == Binary::Existing && self.install_path.is_none()
    }

    /// Where k0s belongs on a host whose os-release has the ID `os`.
    pub fn binary_path(&self, os: &str) -> &str {
        let flatcar = self.os.as_deref().unwrap_or(os) == "flatcar";
        let default = if flatcar {
            crate::k0s::FLATCAR_BINARY_PATH
        } else {
            crate::k0s::BINARY_PATH
        };
        self.install_path.as_deref().unwrap_or(default)
    }
}

/// How a host is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Connection {
    Ssh(Login),
    OpenSsh {
        login: Login,
        config_path: Option<PathBuf>,
        multiplex: bool,
    },
    Local,
}

/// What the file says about one SSH hop. ssh_config supplies the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Login {
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_path: Option<PathBuf>,
    pub host_key: Option<String>,
    /// ssh_config settings, by lower-case name.
    pub options: BTreeMap<String, String>,
    pub bastion: Option<Box<Login>>,
}

/// Where a host's k0s comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binary {
    Existing,
    Local(PathBuf),
    Download { url: String, via_operator: bool },
}

impl Binary {
    /// Whether any version can be had from there.
    pub fn names_the_version(&self) -> bool {
        matches!(self, Self::Download { url, .. } if url.contains("%v"))
    }
}

/// One file to put on a host.
#[derive(Clone, Debug)]
pub struct Upload {
    pub path: String,
    pub content: Content,
    /// Absent where neither the entry nor a local file gives one.
    pub mode: Option<u32>,
    pub directory_mode: Option<u32>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub sha256: Option<Digest>,
    pub orphan: bool,
    /// Whether it follows from `spec.options`, and is in no host's `files`.
    pub is_derived: bool,
}

impl Upload {
    /// With the default mode and owner.
    pub fn plain(path: String, content: Content) -> Self {
        Self {
            path,
            content,
            mode: None,
            directory_mode: None,
            user: None,
            group: None,
            sha256: None,
            orphan: false,
            is_derived: false,
        }
    }

    pub fn derived(path: String, content: Content) -> Self {
        Self {
            is_derived: true,
            ..Self::plain(path, content)
        }
    }
}

/// Where an uploaded file's content comes from.
#[derive(Clone, Debug)]
pub enum Content {
    Local(PathBuf),
    Inline(Arc<str>),
    Url(String),
    /// The images of the release whose binary has this URL.
    Bundle(String),
    /// What points containerd to `spec.options.registries`, in the form that its version takes.
    RegistriesDropIn,
}

impl Content {
    /// Whether each k0s version has its own.
    pub fn names_the_version(&self) -> bool {
        match self {
            Self::Url(url) => url.contains("%v"),
            Self::Bundle(_) => true,
            Self::Local(_) | Self::Inline(_) | Self::RegistriesDropIn => false,
        }
    }
}

/// A local path with a leading `~` made the home directory.
pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
