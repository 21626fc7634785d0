//! A cluster as the user wants it, validated. Nothing here depends on what the hosts look like.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::mistakes::Mistake;
use super::unset::{Unset, Usage};
use super::{HookPoint, HostName, Options};
use crate::digest::Digest;
use crate::k0s::{Flags, Role, Version, schema};

/// Variables by name.
pub type Environment = BTreeMap<String, String>;

/// All that the file says.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub user: String,
    pub hosts: Vec<Host>,
    /// The names in `spec.groups`.
    pub groups: Vec<String>,
    pub version: Option<Version>,
    pub prerelease: bool,
    pub dynamic_config: bool,
    /// k0s.yaml before each controller's additions. Without one, controllers keep what they have.
    pub k0s_config: Option<Value>,

    pub mistakes: Vec<Mistake>,
    pub unset: Vec<Unset>,
    pub options: Options,
    pub manifests: Vec<Value>,
    /// Changes when the content of any document does.
    pub digest: Digest,
    /// Where the cluster's document is.
    pub directory: PathBuf,
}

impl Cluster {
    pub fn config(&self) -> &Value {
        self.k0s_config.as_ref().unwrap_or(&Value::Null)
    }

    /// Whether the controllers get their k0s.yaml from `spec.k0s.config`.
    pub fn gives_settings(&self) -> bool {
        let mut controllers = self.controllers();
        self.k0s_config.is_some() && !controllers.any(|host| host.uploads(host.flags.config_path()))
    }

    pub fn schema_target(&self) -> schema::SchemaTarget<'_> {
        let mut gates = self
            .controllers()
            .flat_map(|host| host.flags.pairs("feature-gates"));
        schema::SchemaTarget {
            version: self.version.as_ref(),
            is_single: self.controllers().any(|host| host.role == Role::Single),
            has_manager_arguments: self.controllers().any(|host| {
                host.flags
                    .text("kube-controller-manager-extra-args")
                    .is_some()
            }),
            allows_ipv6_alone: gates
                .any(|(name, value)| name == "IPv6SingleStack" && value != "false"),
        }
    }

    /// The variables without a value that are used in one of these ways.
    pub fn unset_in(&self, is_used: impl Fn(Usage) -> bool) -> impl Iterator<Item = &Unset> {
        let all = self.unset.iter();
        all.filter(move |variable| variable.usages.iter().any(|usage| is_used(*usage)))
    }

    pub fn controllers(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.role.is_controller())
    }

    /// Whether a host is a controller that may hold the lock and the history, make tokens and run
    /// checks. One in maintenance is left alone, unless there is no other.
    pub fn serves_runs(&self, host: &Host) -> bool {
        let mut controllers = self.controllers();
        host.role.is_controller()
            && (!host.maintenance || controllers.all(|other| other.maintenance))
    }

    /// Those of them that the file does not remove.
    pub fn serving_controllers(&self) -> impl Iterator<Item = &Host> {
        self.controllers()
            .filter(|host| !host.reset && self.serves_runs(host))
    }
}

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

impl std::ops::Index<HostId> for Cluster {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id.0]
    }
}

/// One entry of `spec.hosts`.
#[derive(Clone)]
pub struct Host {
    pub id: HostId,
    pub name: HostName,
    pub connection: Connection,
    pub role: Role,
    /// Those that it lists.
    pub groups: Vec<String>,
    pub reset: bool,
    /// Whether every run leaves it alone.
    pub maintenance: bool,
    /// The user's flags, and those that the host's fields stand for.
    pub flags: Flags,
    pub environment: Environment,

    pub download_environment: Environment,
    pub binary: Binary,
    pub install_path: Option<String>,
    pub private_interface: Option<String>,
    pub private_address: Option<String>,
    pub hostname: Option<String>,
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
