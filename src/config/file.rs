//! The file as people write it. These types give the JSON Schema, which in turn checks the file,
//! so a field added here is accepted, documented for editors and type-checked.
//!
//! A doc comment on one of these types or fields becomes its description in the schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub const API_VERSION: &str = "k0sctl.k0sproject.io/v1beta1";

pub fn is_cluster(api_version: &str, kind: &str) -> bool {
    api_version.starts_with("k0sctl.k0sproject.io/") && matches!(kind, "Cluster" | "cluster")
}

pub fn is_k0s_config(api_version: &str, kind: &str) -> bool {
    let kinds = ["ClusterConfig", "Cluster"];
    api_version.starts_with("k0s.k0sproject.io/")
        && kinds.iter().any(|known| kind.eq_ignore_ascii_case(known))
}

/// Declares a map with fixed keys, all of them optional.
macro_rules! section {
    ($(#[$about:meta])* $name:ident { $($body:tt)* }) => {
        #[derive(Default, Deserialize, JsonSchema)]
        $(#[$about])*
        #[serde(default, rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name { $($body)* }
    };
}

section! {
    /// A k0s cluster, as k0sctl and muster read it.
    #[schemars(title = "k0sctl.yaml", extend("patternProperties" = {"^(\\.|x-)": true}))]
    File {
        /// Always `k0sctl.k0sproject.io/v1beta1`.
        pub api_version: String,
        /// `Cluster`.
        pub kind: String,
        pub metadata: Option<Metadata>,
        pub spec: Option<Spec>,
    }
}

section! {
    Metadata {
        /// The cluster's name in an exported kubeconfig.
        pub name: Option<String>,
        /// The user's name in an exported kubeconfig.
        pub user: Option<String>,
    }
}

section! {
    Spec {
        pub hosts: Option<Vec<Host>>,
        /// Host settings by name. `all` and the names of roles need not be listed by a host. Not known to k0sctl.
        pub groups: Option<BTreeMap<String, Option<Host>>>,
        pub k0s: Option<K0s>,
        pub options: Option<Options>,
    }
}

section! {
    Host {
        /// `controller`, `controller+worker`, `single` or `worker`.
        pub role: Option<String>,
        /// Names in `spec.groups`. A later one wins, and the host's own settings over all. Not known to k0sctl.
        pub groups: Option<Vec<String>>,
        /// Connect with the built-in SSH client.
        pub ssh: Option<Ssh>,
        /// Connect with this machine's `ssh` program.
        #[serde(rename = "openSSH")]
        pub open_ssh: Option<OpenSsh>,
        /// The host is this machine.
        pub localhost: Option<Localhost>,
        /// Refused: Windows hosts are not supported.
        #[serde(rename = "winRM")]
        pub win_rm: Option<Value>,
        /// Remove this host from the cluster.
        pub reset: Option<bool>,
        /// Leave this host alone; it may be unreachable. Not known to k0sctl.
        pub maintenance: Option<bool>,
        /// The interface whose address the cluster uses.
        pub private_interface: Option<String>,
        /// The address that the cluster uses.
        pub private_address: Option<String>,
        /// k0s's data directory. It cannot change once the host has joined.
        pub data_dir: Option<String>,
        pub kubelet_root_dir: Option<String>,
        /// Variables for k0s, hooks and downloads.
        pub environment: Option<BTreeMap<String, Option<String>>>,
        /// Variables for downloads on the host only, such as a proxy. Not known to k0sctl.
        pub download_environment: Option<BTreeMap<String, Option<String>>>,
        /// Download k0s on this machine and send it, instead of downloading on the host.
        pub upload_binary: Option<bool>,
        /// Use the k0s that is on the host.
        pub use_existing_k0s: Option<bool>,
        /// A local k0s binary to send.
        pub k0s_binary_path: Option<String>,
        /// Where k0s goes on the host.
        pub k0s_install_path: Option<String>,
        /// Where to download k0s. `%v` is the version and `%p` the architecture.
        #[serde(rename = "k0sDownloadURL")]
        pub k0s_download_url: Option<String>,
        /// Flags of `k0s controller` or `k0s worker`, one an item.
        pub install_flags: Option<Vec<Option<String>>>,
        pub files: Option<Vec<Upload>>,
        /// Overrides the `ID` of the host's os-release.
        pub os: Option<String>,
        /// The Node's name, where it is not the host's own.
        pub hostname: Option<String>,
        /// Keys of k0s.yaml for this controller alone, over `spec.k0s.config`. Not known to k0sctl.
        pub k0s_config: Option<BTreeMap<String, Value>>,
        /// Let ordinary pods run on a `controller+worker`.
        pub no_taints: Option<bool>,
        /// Commands by action, then by `before` or `after`.
        pub hooks: Option<BTreeMap<String, Option<HookStages>>>,
    }
}

/// The commands of one action, by `before` or `after`.
pub type HookStages = BTreeMap<String, Option<Vec<String>>>;

section! {
    Ssh {
        /// An address, a DNS name or an ssh_config alias.
        pub address: Option<String>,
        pub user: Option<String>,
        pub port: Option<u16>,
        /// A private key, or the public half of one in the agent.
        pub key_path: Option<String>,
        /// The host's public key, which then replaces known_hosts.
        pub host_key: Option<String>,
        pub bastion: Option<Box<Ssh>>,
        /// ssh_config settings.
        pub options: Option<BTreeMap<String, Value>>,
    }
}

section! {
    OpenSsh {
        pub address: Option<String>,
        pub user: Option<String>,
        pub port: Option<u16>,
        pub key_path: Option<String>,
        /// An ssh_config file to use instead of the usual ones.
        pub config_path: Option<String>,
        /// ssh_config settings.
        pub options: Option<BTreeMap<String, Value>>,
        /// Log in again for every command.
        pub disable_multiplexing: Option<bool>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Localhost {
    Short(bool),
    Long(Switch),
}

section! {
    Switch {
        pub enabled: Option<bool>,
    }
}

section! {
    /// Files to put on the host.
    Upload {
        pub name: Option<String>,
        /// A file, directory or glob, relative to this file; or a URL that the host downloads.
        pub src: Option<String>,
        /// The content itself.
        pub data: Option<String>,
        pub dst_dir: Option<String>,
        pub dst: Option<String>,
        /// The file's mode, such as `0644` or `"644"`.
        pub perm: Option<Mode>,
        /// The mode of a directory that has to be made.
        pub dir_perm: Option<Mode>,
        pub user: Option<String>,
        pub group: Option<String>,
        /// What the content must hash to.
        pub sha256: Option<String>,
        /// `orphan` keeps the file through `reset` and `--prune`. Not known to k0sctl.
        pub delete_strategy: Option<String>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Mode {
    Number(u32),
    Digits(String),
}

section! {
    K0s {
        /// Without one, a running cluster keeps its version and a new one gets the channel's latest.
        pub version: Option<String>,
        /// `stable`, or `latest` to include pre-releases.
        pub version_channel: Option<String>,
        pub dynamic_config: Option<bool>,
        /// The content of k0s.yaml.
        pub config: Option<BTreeMap<String, Value>>,
    }
}

section! {
    Options {
        /// Whether to wait for nodes to become Ready.
        pub wait: Option<Switch>,
        pub drain: Option<Drain>,
        pub concurrency: Option<Concurrency>,
        pub evict_taint: Option<EvictTaint>,
        /// Not known to k0sctl.
        pub rollout: Option<Rollout>,
        /// Not known to k0sctl.
        pub upgrade: Option<Upgrade>,
        /// Backups on a schedule, on each controller. Not known to k0sctl.
        pub backups: Option<Backups>,
        /// The age recipients that a backup is encrypted to when it leaves its host. Not known to k0sctl.
        pub encrypt_backups_to: Option<Vec<String>>,
        /// Encrypt the Secrets at rest, with a key that stays on the controllers. Not known to k0sctl.
        pub encrypt_secrets: Option<bool>,
        /// Have the API servers keep an audit log. Not known to k0sctl.
        pub audit_log: Option<bool>,
        /// Download k0s and its images on this machine, and send them. Not known to k0sctl.
        pub airgap: Option<bool>,
        /// By the name that images have for them, or `*` for all others. Not known to k0sctl.
        pub registries: Option<BTreeMap<String, Option<Registry>>>,
    }
}

section! {
    Registry {
        /// URLs to try first, in order. A mirror's login and CA go in its own entry.
        pub mirrors: Option<Vec<String>>,
        pub username: Option<String>,
        pub password: Option<String>,
        /// Certificates in PEM, or a file of them, relative to this file.
        pub ca: Option<String>,
        /// Accept any certificate.
        pub insecure_skip_verify: Option<bool>,
    }
}

section! {
    Drain {
        pub enabled: Option<bool>,
        /// Drain in full even for a change that running containers are safe from.
        pub full: Option<bool>,
        /// `safe` starts replacements first and keeps every workload serving; `evict` only evicts.
        #[schemars(extend("enum" = ["safe", "evict", null]))]
        pub strategy: Option<String>,
        /// Time a pod gets to stop, such as `120s`. A negative one means the pod's own.
        pub grace_period: Option<String>,
        /// Time after which a drain is given up and the rollout stops.
        pub timeout: Option<String>,
        /// Time for which a drain that stops containers waits for Jobs to finish.
        pub job_timeout: Option<String>,
        /// Evict pods that no controller would replace.
        pub force: Option<bool>,
        pub ignore_daemon_sets: Option<bool>,
        pub delete_empty_dir_data: Option<bool>,
        /// Evict only pods with these labels.
        pub pod_selector: Option<String>,
        /// Stop waiting for a pod that has been terminating for this long.
        pub skip_wait_for_delete_timeout: Option<String>,
    }
}

section! {
    Concurrency {
        /// Hosts worked on at once.
        pub limit: Option<u32>,
        /// The share of workers that may be unavailable at once.
        pub worker_disruption_percent: Option<u32>,
        /// How many workers may be unavailable at once, as a number. Not known to k0sctl.
        pub worker_disruption_count: Option<u32>,
        /// Hosts that receive files at once.
        pub uploads: Option<u32>,
    }
}

section! {
    EvictTaint {
        pub enabled: Option<bool>,
        /// `key=value`.
        pub taint: Option<String>,
        /// `NoExecute`, `NoSchedule` or `PreferNoSchedule`.
        pub effect: Option<String>,
        pub controller_workers: Option<bool>,
    }
}

section! {
    Rollout {
        /// Time a host gets to prove healthy before it is rolled back.
        pub health_timeout: Option<String>,
        /// The Node label of which only one value is disturbed at a time.
        pub zone_label: Option<String>,
        /// Take a backup on a controller before an upgrade.
        pub backup_before_upgrade: Option<bool>,
        /// Prove that a host runs pods after its restart.
        pub pod_check: Option<bool>,
        /// Commands that have to pass on a controller before a host goes down, and once it is back.
        pub checks: Option<Vec<String>>,
        /// Time for which a canary has to stay healthy and pass the checks, such as `10m`.
        pub soak: Option<String>,
    }
}

section! {
    Backups {
        /// Time between two backups, such as `12h`.
        pub every: Option<String>,
        /// How many each controller keeps.
        pub keep: Option<u32>,
        /// A command that takes the archive `$MUSTER_BACKUP` to another site.
        pub copy: Option<String>,
    }
}

section! {
    Upgrade {
        /// The releases to go through on the way across several minor versions, one for each.
        pub via: Option<Vec<Via>>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Via {
    Version(String),
    Release(Release),
}

section! {
    Release {
        pub version: Option<String>,
        /// A local k0s binary of this version, to send in place of a download.
        pub k0s_binary_path: Option<String>,
        /// Its image bundles: a file, directory or glob, relative to this file; or a URL.
        pub images: Option<String>,
    }
}

pub fn schema() -> Value {
    schemars::schema_for!(File).to_value()
}

/// The JSON Schema of the file, with k0s.yaml in it.
pub fn whole_schema() -> serde_json::Value {
    let mut schema = schema();
    let config = &mut schema["$defs"]["K0s"]["properties"]["config"];
    let description = config["description"].take();
    *config = crate::k0s::schema::json_schema();
    config["description"] = description;
    schema
}
