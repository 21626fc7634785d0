//! From a host's settings and facts to the files it should have. Pure: the same input gives the
//! same bytes.

mod addresses;
pub mod arguments;
mod desired;
mod dynamic_config;
pub mod environment;
mod file;
mod flags;
mod inputs;
mod k0s_yaml;
pub mod keys;
pub mod ledger;
pub mod notes;
pub mod schedule;
mod service;
pub mod stamp;
mod stamp_inputs;
mod unicast;
pub mod worker_profiles;

use std::path::PathBuf;

pub use addresses::{Addresses, first_address, key_for_other_address};
pub use desired::Desired;
pub use dynamic_config::{DynamicEdit, ServedHashes, Timing};
pub use file::{Access, File, FileKind, Source};
pub use inputs::{ClusterInputs, HostInputs};
pub use k0s_yaml::K0sYaml;
use keys::{KeysOfController, Retrust, StartFiles};
pub use service::restamped;
use stamp::Stamp;

use crate::config::{Binary, Content, Host, Upload};
use crate::digest::Digest;
use crate::facts::{HostFacts, InstallPaths, LocalFacts, certificate};
use crate::k0s::config::{self as k0s_config, Database, Storage, sqlite_file};
use crate::k0s::{audit, registries, release, requirements, token};

fn local_source(path: &PathBuf, local: &LocalFacts) -> (Source, Option<Digest>) {
    let known = local.files.get(path);
    let size = known.map_or(0, |file| file.size);
    (
        Source::Local {
            path: path.clone(),
            size,
        },
        known.map(|file| file.digest.clone()),
    )
}

pub fn upload(upload: &Upload, local: &LocalFacts, inputs: &HostInputs) -> File {
    let (source, digest) = match &upload.content {
        Content::Inline(text) => (Source::Text(text.clone()), Some(Digest::of(&**text))),
        Content::Local(path) => local_source(path, local),
        Content::Url(url) => (inputs.url(url, false), upload.sha256.clone()),
        Content::Bundle(site) => {
            let url = release::bundle(site, &inputs.release(), inputs.architecture());
            (
                Source::Url {
                    url,
                    via_operator: true,
                },
                None,
            )
        }
        Content::RegistriesDropIn => {
            let text = registries::drop_in(requirements::has_containerd_2(&inputs.release()));
            (Source::Text(text.as_str().into()), Some(Digest::of(&text)))
        }
    };
    // Inline data is as likely as not a secret.
    let default_mode = if matches!(source, Source::Text(_)) {
        0o600
    } else {
        0o644
    };
    let user = upload.user.as_deref().unwrap_or_default();
    let access = Access {
        mode: upload.mode.unwrap_or(default_mode),
        owner: match &upload.group {
            Some(group) => format!("{user}:{group}"),
            None => user.to_owned(),
        },
        directory_mode: upload.directory_mode.unwrap_or(0o755),
    };
    File {
        kind: FileKind::Upload,
        path: upload.path.clone(),
        source,
        digest,
        access,
        mode_matters: upload.mode.is_some() || upload.is_derived,
    }
}

fn binary(path: &str, local: &LocalFacts, inputs: &HostInputs) -> Option<File> {
    let (source, digest) = match &inputs.host.binary {
        Binary::Existing => return None,
        Binary::Local(path) => local_source(path, local),
        Binary::Download { url, via_operator } => (inputs.url(url, *via_operator), None),
    };
    let access = Access::root(0o750);
    Some(File {
        kind: FileKind::Binary,
        path: path.to_owned(),
        source,
        digest,
        access,
        mode_matters: false,
    })
}

/// The token file of a joined host, unless the user supplies it. `present` is kept if it is spent.
pub fn spent_token(host: &Host, present: Option<&str>) -> Option<File> {
    if host.uploads(host.token_path()) {
        return None;
    }
    let text = match present {
        Some(present) if token::is_spent(present) => present.to_owned(),
        _ => token::spent(host.role),
    };
    Some(File::text(
        FileKind::Bookkeeping,
        host.token_path(),
        0o600,
        text,
    ))
}

fn bookkeeping_files(host: &Host, desired: &Desired, facts: &HostFacts) -> Vec<File> {
    let mut files = Vec::new();
    // It gets a token, and k0s makes a kubeconfig from that.
    if desired.rejoins {
        return files;
    }
    if facts.joined() && desired.flags.text("token-file").is_some() {
        files.extend(spent_token(host, facts.text(host.token_path())));
    }
    if let Some(old) = facts.kubelet_conf()
        && (desired.new_server.is_some() || desired.retrust.is_some())
    {
        let mut new = old.clone();
        if let Some(server) = &desired.new_server {
            new.set_server(server);
        }
        if let Some(retrust) = &desired.retrust {
            new.set_authority(&retrust.trusted);
        }
        let path = desired.paths.kubelet_conf();
        files.push(File::text(
            FileKind::Bookkeeping,
            &path,
            0o600,
            new.to_yaml(),
        ));
    }
    files
}

/// `None` too where a backup would not hold the cluster's data.
fn schedule_files(
    shared: &ClusterInputs,
    inputs: &HostInputs,
    desired: &Desired,
) -> Option<[File; 3]> {
    let schedule = shared.cluster.options.backups.as_ref()?;
    let config = desired
        .config()
        .or_else(|| inputs.facts?.k0s_config())
        .unwrap_or_default();
    Database::of(config, desired.role)?;
    let database = sqlite_file(config, desired.role, &desired.paths.data_dir);
    desired.role.is_controller().then(|| {
        schedule::files(
            schedule,
            &shared.cluster.options.backup_recipients,
            desired,
            database,
        )
    })
}

/// A controller has the audit policy for as long as its k0s.yaml names it.
fn start_files(shared: &ClusterInputs, facts: Option<&HostFacts>, desired: &Desired) -> StartFiles {
    let mut files = KeysOfController::new(&shared.keys, facts).files(&desired.paths);
    let Some(config) = desired.config() else {
        return files;
    };
    let path = audit::policy_path(&desired.paths.data_dir);
    let named = k0s_config::argument(config, arguments::API_SERVER, "audit-policy-file");
    let is_wanted = named == Some(&path) && !desired.files.iter().any(|file| file.path == path);
    let present = facts.and_then(|facts| facts.text(&path));
    if is_wanted && present != Some(audit::POLICY) {
        files
            .changes
            .push("it gets muster's audit policy".to_owned());
    }
    if is_wanted || (named != Some(&path) && present == Some(audit::POLICY)) {
        files.set(path, 0o644, is_wanted.then_some(audit::POLICY), facts);
    }
    files
}

fn starts_early(shared: &ClusterInputs, inputs: &HostInputs, desired: &Desired) -> bool {
    let (Some(config), Some(_)) = (&shared.cluster.k0s_config, &desired.k0s_yaml) else {
        return false;
    };
    // The old profile can be withdrawn from a lone controller, if its API answers.
    let is_alone = inputs.joined().is_some() && shared.profiles.has_one_live_server;
    let version = desired.version.as_ref();
    let may_lag = shared
        .profiles
        .may_lag(config, &desired.flags, version, shared.dynamic_config);
    let precedes_store = shared.dynamic.as_ref().is_some_and(|edit| {
        edit.timing == Timing::AfterControllers && !edit.is_new && edit.reaches(&desired.flags)
    });
    desired.role.runs_pods() && (precedes_store || (may_lag && !is_alone))
}

pub fn host(shared: &ClusterInputs, inputs: &HostInputs) -> Desired {
    let host = inputs.host;
    let binary_path = match inputs.facts {
        Some(facts) if host.finds_binary() => facts.binary_path(),
        facts => host.binary_path(facts.map_or("", |facts| &facts.os)),
    };
    let mut desired = Desired {
        paths: InstallPaths {
            binary: Some(binary_path.to_owned()),
            ..InstallPaths::of(host)
        },
        role: host.role,
        version: inputs.version.clone(),
        flags: flags::render(shared, inputs),
        environment: host.environment.clone(),
        node: None,
        rejoins: false,
        retrust: None,
        start_files: StartFiles::default(),
        k0s_yaml: None,
        new_server: None,
        starts_early: false,
        stamp: Stamp::default(),
        files: Vec::from_iter(binary(binary_path, shared.local, inputs)),
    };
    let architecture = inputs.architecture();
    let runs_etcd = match inputs.joined() {
        Some(facts) => facts.runs_etcd(),
        None => Storage::of(shared.cluster.config(), host.role) == Storage::Etcd,
    };
    if host.role.is_controller()
        && (architecture == "arm" || (architecture == "riscv64" && runs_etcd))
    {
        let variable = desired
            .environment
            .entry("ETCD_UNSUPPORTED_ARCH".to_owned());
        variable.or_insert_with(|| architecture.to_owned());
    }
    if let Some(facts) = inputs.facts {
        desired.node = host
            .role
            .runs_pods()
            .then(|| facts.node_name(&desired.flags));
        if let (Some(trusted), true) = (&shared.keys.trusted, host.role.runs_pods()) {
            desired.retrust = Retrust::of(facts, trusted);
        }
        desired.rejoins = facts.joined()
            && desired.node.is_some()
            && (certificate::has_expired_kubelet(facts)
                || desired.leaves_ca()
                || facts
                    .joined_as()
                    .is_some_and(|name| desired.node != Some(name)));
        if desired.rejoins && !host.role.is_controller() {
            desired.flags.set("token-file", host.token_path());
        }
        desired.new_server = shared.addresses.new_server(shared.cluster, facts);
    }
    for file in &host.files {
        desired.files.push(upload(file, shared.local, inputs));
    }
    // The user may supply k0s.yaml as an upload, and it is then theirs alone.
    if host.role.is_controller() && !host.uploads(&desired.paths.config) {
        let k0s_yaml = K0sYaml::render(shared, inputs);
        desired.files.push(File::text(
            FileKind::Config,
            &desired.paths.config,
            0o600,
            k0s_yaml.text.as_str(),
        ));
        desired.k0s_yaml = Some(k0s_yaml);
    }
    if host.role.is_controller() {
        desired.start_files = start_files(shared, inputs.facts, &desired);
    }
    desired.starts_early = starts_early(shared, inputs, &desired);
    desired.stamp = stamp_inputs::stamp(&desired, shared, inputs);
    desired.files.extend(service::files(&desired));
    desired.files.extend(
        schedule_files(shared, inputs, &desired)
            .into_iter()
            .flatten(),
    );
    if let Some(facts) = inputs.facts {
        desired
            .files
            .extend(bookkeeping_files(host, &desired, facts));
    }
    desired
}
