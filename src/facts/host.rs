//! What one host said about itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use serde_json::Value;

use super::authority::{self, ClusterId};
use super::backups::{BACKUP_FAILURE, FENCE};
use super::keys::ControllerKeys;
use super::{
    Cause, InstallPaths, Installation, Known, Member, STATE_DIR, StoredBackup, Supervised, x509,
};
use crate::config::{Environment, HookPoint, Host};
use crate::digest::Digest;
use crate::k0s::config::{OWN_PEER_URLS, PEER_ADDRESS};
use crate::k0s::ports::ETCD_PEERS;
use crate::k0s::{self, Flags, Role, Version};
use crate::k8s::kubeconfig::Kubeconfig;
use crate::k8s::resources::NodeName;
use crate::systemd;

/// A file as the host has it.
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
    /// What was recorded with the digest: a version, or the hash of a URL.
    pub tag: String,
    pub on_record: bool,
}

/// The k0s that runs.
#[derive(Clone, Default)]
pub struct Process {
    /// No other process ever has the same.
    pub instance: String,
    /// By the host's clock.
    pub started: i64,
    pub argv: Vec<String>,
    pub environment: Environment,
    pub binary: FileFact,
}

/// An address on one of the host's interfaces.
#[derive(Clone, Debug)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// A single-address prefix, or a second address in a subnet: how virtual IPs are put on.
    pub floating: bool,
}

/// The file system that a directory is on, and the room there.
#[derive(Clone, Default)]
pub struct Space {
    pub file_system: String,
    pub directory: String,
    pub size: u64,
    /// The bytes that root may write.
    pub free: u64,
    /// The bytes that any other user may write, such as etcd's.
    pub available: u64,
    /// Zero where the file system makes them as it needs them.
    pub inodes: u64,
    pub free_inodes: u64,
}

/// A change that an earlier run committed, and neither confirmed nor rolled back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    pub id: String,
    pub restarted: bool,
    /// Whether its timer was taken away, as the host went back into service before it was confirmed.
    pub disarmed: bool,
}

/// A server as the host sees it, with PEM credentials.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub url: String,
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

/// One host's answer. It holds keys and environment values, and so has no `Debug`.
#[derive(Clone)]
pub struct HostFacts {
    /// As it was asked about, with the service and the binary's path that were found.
    pub paths: InstallPaths,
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
    /// The programs that it supervises.
    pub components: BTreeMap<String, Supervised>,
    /// The stamp that a run found the running process to have, where it carries another or none.
    pub noted_stamp: Option<String>,
    pub texts: BTreeMap<String, String>,
    pub files: BTreeMap<String, FileFact>,
    /// Other people's drop-ins, and their environment files, in the order systemd reads them.
    pub drop_ins: Vec<(String, String)>,
    pub environment_files: Vec<(String, String)>,
    /// The files in the places where k0s, containerd and systemd act on whatever they find.
    pub in_effect: BTreeSet<String>,
    /// The bytes of the image bundles that k0s imports at every start.
    pub bundle_size: u64,
    pub addresses: Vec<Address>,
    pub default_interface: Option<String>,
    pub space: Vec<Space>,
    /// The bytes that new programs can have.
    pub available_memory: Option<u64>,
    pub has_etcd_data: bool,
    /// The bytes that its etcd member takes on the disk, with its log.
    pub etcd_size: u64,
    pub has_ca_key: bool,
    /// When a controller's CA was last written, which a creation, a restore and a rotation do.
    pub ca_written: Option<i64>,
    /// Whether the cluster has signed the certificate that its kubelet serves.
    pub has_serving_certificate: bool,
    /// Whether it has the program `age`.
    pub has_age: bool,
    pub backups: Vec<StoredBackup>,
    /// Whether it has a timer for backups, and that is not running.
    pub has_stopped_schedule: bool,
    pub open_transaction: Option<OpenTransaction>,
    pub timer_armed: bool,
    /// Whether the command of a maintenance run is at work.
    pub runs_command: bool,
    /// Hooks whose step has happened, and that have not passed since.
    pub owed_hooks: BTreeSet<HookPoint>,
    /// Whether its controller manager and scheduler have yet to lead with their present settings.
    pub owes_lead: bool,
    /// The ID of the archive that it has been restored from, while the cluster has yet to be told.
    pub owed_restore: Option<String>,
    /// Whether it needs a reboot, once it has been asked. It is absent where the host cannot tell.
    pub reboot_pending: Known<bool>,
    pub has_debris: bool,
    pub has_tokens: bool,
    /// A reset was cut short.
    pub half_reset: bool,
    pub lock_holder: Option<String>,
    pub installation: Installation,
}

impl HostFacts {
    /// Fills `installation` in from the other fields.
    pub fn parsed(self) -> Self {
        let running = self.process.as_ref().map(|process| &process.argv);
        let installation =
            Installation::parse(&self.paths, &self.texts, running, self.version().as_ref());
        Self {
            installation,
            ..self
        }
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.texts.get(path).map(String::as_str)
    }

    /// The text of k0s's unit file.
    pub fn unit(&self) -> Option<&str> {
        self.text(&systemd::unit_path(self.paths.service))
    }

    pub fn pki(&self, name: &str) -> Option<&str> {
        self.text(&self.paths.pki(name))
    }

    /// Where it has muster's key for the Secrets, if it has one.
    pub fn secrets_key_path(&self) -> Option<String> {
        let path = k0s::keyring::path(&self.paths.data_dir);
        self.text(&path).is_some().then_some(path)
    }

    pub fn kubelet_conf(&self) -> Option<&Kubeconfig> {
        self.installation.kubelet_conf.as_ref()
    }

    /// The URL at which its kubelet calls the API.
    pub fn api_server(&self) -> Option<&str> {
        self.kubelet_conf()?.server()
    }

    pub fn binary_path(&self) -> &str {
        self.paths.binary()
    }

    pub fn is_controller(&self) -> bool {
        self.paths.service == Role::Controller.service()
    }

    pub fn disk_version(&self) -> Option<Version> {
        self.files.get(self.binary_path())?.tag.parse().ok()
    }

    /// The configuration that a joined controller runs with. A file that cannot be read gives none,
    /// so that it is made again as it first was.
    pub fn settings_in_use(&self) -> Option<Value> {
        match self.settings() {
            Known::Is(config) => Some(config.clone()),
            Known::Absent => Some(Value::Null),
            Known::Unknown(_) => None,
        }
    }

    /// The version that runs, or else the one that would.
    pub fn version(&self) -> Option<Version> {
        self.process.as_ref().map_or_else(
            || self.disk_version(),
            |process| process.binary.tag.parse().ok(),
        )
    }

    /// The command line that runs, or else the one that would.
    pub fn argv(&self) -> Option<&[String]> {
        self.installation.argv.as_deref()
    }

    pub fn flags(&self) -> Option<&Flags> {
        self.installation.flags.as_ref()
    }

    pub fn role(&self) -> Option<Role> {
        Some(Role::of(self.is_controller(), self.flags()?))
    }

    pub fn k0s_config(&self) -> Option<&Value> {
        self.installation.config.as_ref()
    }

    /// A controller's settings. They are absent only if its k0s runs on the defaults, or would.
    pub fn settings(&self) -> Known<&Value> {
        let path = &self.paths.config;
        let problem = match (self.text(path), self.flags()) {
            (Some(_), _) => match self.k0s_config() {
                Some(config @ (Value::Object(_) | Value::Null)) => return Known::Is(config),
                _ => format!("{path} is not a YAML map"),
            },
            (None, Some(flags)) if flags.config_path() != path => {
                format!("k0s reads {}, and {path} is missing", flags.config_path())
            }
            (None, Some(flags)) if self.had_config_file(flags) => format!("{path} is missing"),
            (None, _) => return Known::Absent,
        };
        Known::Unknown(Cause::Failed(problem))
    }

    /// k0s reads the usual path without being told to, so more than the flag can show it.
    fn had_config_file(&self, flags: &Flags) -> bool {
        let defaults_to_etcd = Role::of(self.is_controller(), flags) != Role::Single;
        let runs_without_etcd = self.process.is_some() && self.has_ca_key && !self.has_etcd_data;
        flags.text("config").is_some()
            || self.noted_stamp.is_some()
            || (defaults_to_etcd && runs_without_etcd)
    }

    pub fn storage(&self) -> k0s::config::Storage {
        k0s::config::Storage::of(
            self.k0s_config().unwrap_or_default(),
            self.role().unwrap_or(Role::Controller),
        )
    }

    /// What a backup that is taken here holds of the cluster's state.
    pub fn database(&self) -> Option<k0s::config::Database> {
        k0s::config::Database::of(
            self.k0s_config().unwrap_or_default(),
            self.role().unwrap_or(Role::Controller),
        )
    }

    /// Whether the host is part of a cluster, by the test that k0s itself makes. A controller with a
    /// CA and unknown settings may keep its data elsewhere, so it counts.
    pub fn joined(&self) -> bool {
        if !self.is_controller() {
            return self.kubelet_conf().is_some();
        }
        self.has_ca_key
            && !self.is_fenced()
            && (self.has_etcd_data
                || self.storage() != k0s::config::Storage::Etcd
                || self.settings().cause().is_some())
    }

    pub fn backup_failure(&self) -> Option<&str> {
        self.text(BACKUP_FAILURE).map(str::trim)
    }

    pub fn is_fenced(&self) -> bool {
        self.text(FENCE).is_some()
    }

    /// Whether the host has joined a cluster, or has been fenced out of one.
    pub fn has_had_cluster(&self) -> bool {
        self.joined() || (self.is_fenced() && self.has_ca_key)
    }

    /// The backup of the data that a fenced controller had.
    pub fn rescued(&self) -> Option<&StoredBackup> {
        let name = self.text(FENCE)?.lines().next()?.strip_prefix("# ")?;
        let path = format!("{STATE_DIR}/{name}.tar.gz");
        self.backups.iter().find(|backup| backup.path == path)
    }

    pub fn keys(&self) -> &ControllerKeys {
        &self.installation.keys
    }

    /// The certificate of its cluster's CA, or on a worker those that its kubelet trusts.
    pub fn ca(&self) -> Option<String> {
        let own = self.pki(authority::CA).map(str::to_owned);
        own.or_else(|| self.kubelet_conf()?.authority())
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        Some(ClusterId::new(&self.ca()?, &self.keys().record))
    }

    /// Whether there is anything of k0s on the host.
    pub fn is_installed(&self) -> bool {
        self.argv().is_some()
            || self.joined()
            || self.has_ca_key
            || self.half_reset
            || self.is_fenced()
    }

    /// The file system that holds `path`, or would.
    pub fn space_at(&self, path: &str) -> Option<&Space> {
        let holding = self
            .space
            .iter()
            .filter(|space| Path::new(path).starts_with(&space.directory));
        holding.max_by_key(|space| space.directory.len())
    }

    /// The seconds for which its k0s has run.
    pub fn age(&self) -> Option<i64> {
        Some(self.now - self.process.as_ref()?.started)
    }

    /// The name of the Node that the host has joined as. The API lets its kubelet act as no other.
    pub fn joined_as(&self) -> Option<NodeName> {
        let user = self
            .kubelet_conf()
            .and(self.text(x509::KUBELET))
            .and_then(x509::subject);
        let certified = user.and_then(|user| user.strip_prefix("system:node:").map(NodeName::new));
        certified.or_else(|| Some(self.node_name(self.flags()?)))
    }

    /// The address that k0s gives etcd. Where k0s.yaml has none, k0s picks one, and names the
    /// peer's certificate after it.
    fn etcd_address(&self) -> Option<String> {
        let stated = k0s::config::text(self.k0s_config().unwrap_or_default(), PEER_ADDRESS);
        stated
            .map(str::to_owned)
            .or_else(|| x509::subject(self.pki("etcd/peer.crt")?))
    }

    /// Whether it has an etcd member, or had one until it was fenced.
    pub fn runs_etcd(&self) -> bool {
        self.has_etcd_data || (self.is_fenced() && self.storage() == k0s::config::Storage::Etcd)
    }

    /// Where its etcd member listens for its peers. Unknown where etcd is given URLs of its own.
    pub fn peer_address(&self) -> Option<String> {
        let etcd = &self.k0s_config().unwrap_or_default()["spec"]["storage"]["etcd"];
        if !self.runs_etcd() || etcd.to_string().contains("peer-urls") {
            return None;
        }
        self.etcd_address()
            .filter(|address| address.parse::<IpAddr>().is_ok())
    }

    /// Whether an etcd member has this host's name or one of its addresses.
    pub fn may_be(&self, member: &Member) -> bool {
        let address = member.address();
        member.name == self.hostname
            || self.has_address(address)
            || self.etcd_address().as_deref() == Some(address)
    }

    /// The URL that its etcd member would have, had it begun here.
    pub fn peer_url(&self) -> Option<String> {
        let own = k0s::config::text(self.k0s_config().unwrap_or_default(), OWN_PEER_URLS);
        own.and_then(|urls| urls.split(',').next())
            .map(str::to_owned)
            .or_else(|| Some(k0s::config::url(&self.etcd_address()?, ETCD_PEERS)))
    }

    /// Whether the host has this address, and had not when k0s made the API server's certificate.
    pub fn has_uncertified(&self, address: &str) -> bool {
        let server = self.pki("server.crt").unwrap_or_default();
        self.has_address(address)
            && address
                .parse()
                .is_ok_and(|ip| x509::lacks_address(server, ip))
    }

    /// The name of the Node that a kubelet with these flags registers.
    pub fn node_name(&self, flags: &Flags) -> NodeName {
        NodeName::new(
            flags
                .kubelet_arg("--hostname-override")
                .unwrap_or(&self.hostname),
        )
    }

    /// What tells one machine from another, whichever address it is reached at. Clones share a
    /// machine ID and containers may share a boot ID, so it takes all three.
    pub fn identity(&self) -> [&str; 3] {
        [&self.machine_id, &self.hostname, &self.boot]
    }

    /// Whether an entry of the file names one of this machine's addresses.
    pub fn is_addressed_by(&self, host: &Host) -> bool {
        host.addresses().any(|address| self.has_address(address))
    }

    pub fn has_address(&self, address: &str) -> bool {
        address
            .parse::<IpAddr>()
            .is_ok_and(|ip| self.addresses.iter().any(|own| own.ip == ip))
    }

    /// Whether an address that was the host's own certainly is not any more.
    pub fn has_lost(&self, address: &str) -> bool {
        let is_global = |ip: IpAddr| !ip.is_loopback() && !ip.is_unspecified();
        address.parse().is_ok_and(is_global)
            && !self.addresses.is_empty()
            && !self.has_address(address)
    }

    pub fn api_endpoint(&self) -> Option<Endpoint> {
        self.endpoint(
            Kubeconfig::parse(self.pki("admin.conf")?).server()?,
            "ca.crt",
            "admin",
        )
    }

    pub fn etcd_endpoint(&self) -> Option<Endpoint> {
        if !self.has_etcd_data {
            return None;
        }
        self.endpoint(
            "https://127.0.0.1:2379",
            "etcd/ca.crt",
            "apiserver-etcd-client",
        )
    }

    fn endpoint(&self, url: &str, ca: &str, client: &str) -> Option<Endpoint> {
        Some(Endpoint {
            url: url.to_owned(),
            ca: self.pki(ca)?.to_owned(),
            certificate: self.pki(&format!("{client}.crt"))?.to_owned(),
            key: self.pki(&format!("{client}.key"))?.to_owned(),
        })
    }
}
