//! From a host's settings and facts to the files it should have. Pure: the same input gives the
//! same bytes.

mod addresses;
mod k0s_yaml;
pub mod ledger;
pub mod revision;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use minijinja::{Environment as Templates, context};

pub use addresses::Addresses;
pub use k0s_yaml::K0sYaml;
use revision::Revision;

use crate::config::{Binary, Cluster, Content, Environment, Host, Upload};
use crate::digest::Digest;
use crate::host::{Access, Site};
use crate::k0s::{self, Flags, Role, Version, release, token};
use crate::observe::local::Local;
use crate::observe::{self, Facts};
use crate::systemd;

/// A version whose download URL is never fetched, for rendering before the real one is known.
const NO_VERSION: &str = "0.0.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The unit, its drop-in or its environment file.
    Service,
    Config,
    Binary,
    Upload,
    /// What keeps a host manageable, and the process need not see.
    Upkeep,
}

#[derive(Clone)]
pub enum Source {
    Text(Arc<str>),
    Local { path: PathBuf, size: u64 },
    Url { url: String, via_operator: bool },
}

#[derive(Clone)]
pub struct File {
    pub kind: Kind,
    pub path: String,
    pub source: Source,
    /// Unknown for a download that nothing pins.
    pub digest: Option<Digest>,
    pub access: Access,
    /// Whether a file that is otherwise right gets this mode too.
    pub mode_matters: bool,
}

impl File {
    pub fn text(kind: Kind, path: &str, mode: u32, text: impl Into<Arc<str>>) -> Self {
        let text: Arc<str> = text.into();
        let access = Access {
            mode,
            owner: String::new(),
            directory_mode: 0o755,
        };
        Self {
            kind,
            path: path.to_owned(),
            digest: Some(Digest::of(&*text)),
            source: Source::Text(text),
            access,
            mode_matters: true,
        }
    }

    /// What stands for the content: its digest, or else that of its URL.
    pub fn mark(&self) -> String {
        match (&self.digest, &self.source) {
            (None, Source::Url { url, .. }) => Digest::of(url).short().to_owned(),
            (digest, _) => digest
                .as_ref()
                .map(Digest::short)
                .unwrap_or_default()
                .to_owned(),
        }
    }
}

/// All that one host should have.
#[derive(Clone)]
pub struct Wanted {
    pub site: Site,
    pub role: Role,
    pub version: Option<Version>,
    pub flags: Flags,
    pub environment: Environment,
    pub node: Option<String>,
    pub k0s_yaml: Option<K0sYaml>,
    /// The API server that a joined worker has to be pointed to, if not the one it has.
    pub new_server: Option<String>,
    pub revision: Revision,
    pub files: Vec<File>,
}

impl Wanted {
    pub fn binary_path(&self) -> &str {
        self.site.binary.as_deref().unwrap_or(k0s::BINARY_PATH)
    }
}

/// What rendering one host needs to know beyond that host.
pub struct Setting<'a> {
    pub cluster: &'a Cluster,
    pub local: &'a Local,
    pub addresses: &'a Addresses,
    pub dynamic_config: bool,
    /// A joined controller, whose k0s.yaml a new one copies where the file gives none.
    pub model: Option<&'a Facts>,
}

/// What is known of, and decided for, the host being rendered.
pub struct Subject<'a> {
    pub index: usize,
    pub facts: Option<&'a Facts>,
    pub version: Option<Version>,
    pub founder: bool,
}

static TEMPLATES: LazyLock<Templates<'static>> = LazyLock::new(|| {
    let mut templates = Templates::empty();
    let sources = [
        ("unit", include_str!("../../templates/k0s.service")),
        ("drop-in", include_str!("../../templates/env.conf")),
        ("environment", include_str!("../../templates/k0s.env")),
    ];
    sources.into_iter().for_each(|(name, text)| {
        templates
            .add_template(name, text)
            .expect("the templates are valid")
    });
    templates
});

fn fill(template: &str, values: minijinja::Value) -> String {
    TEMPLATES
        .get_template(template)
        .and_then(|template| template.render(values))
        .expect("the templates are valid")
        + "\n"
}

fn flags(setting: &Setting, subject: &Subject) -> Flags {
    let host = &setting.cluster.hosts[subject.index];
    let installed = subject
        .facts
        .filter(|facts| facts.joined())
        .and_then(Facts::flags);
    let mut flags = host.flags.without_defaults(subject.version.as_ref());
    flags.set("data-dir", host.flags.data_dir());
    if host.role.is_controller() {
        flags.set("config", host.flags.config_path());
    }
    if host.role.is_controller() && setting.dynamic_config {
        flags.set("enable-dynamic-config", "true");
    }
    // A joined host keeps the flag if it has it: a controller that loses its data then fails to
    // start, where it would otherwise found a cluster of its own.
    let joined = subject.facts.is_some_and(Facts::joined);
    if installed
        .as_ref()
        .map_or(!joined && !subject.founder, |flags| {
            flags.text("token-file").is_some()
        })
    {
        flags.set("token-file", host.token_path());
    } else if subject.founder {
        flags.take("token-file");
    }

    let in_use = |arg: &str| installed.as_ref().and_then(|flags| flags.kubelet_arg(arg));
    // k0sctl passes neither argument on a `single` host, so one that it built is left without.
    let applies = |arg: &str| {
        host.role.runs_pods()
            && (host.role != Role::Single || installed.is_none() || in_use(arg).is_some())
    };
    if let Some(name) = host
        .hostname
        .as_ref()
        .filter(|_| applies("--hostname-override"))
    {
        flags.set_kubelet_arg("--hostname-override", name);
    }
    if applies("--node-ip")
        && flags.kubelet_arg("--node-ip").is_none()
        && !flags.is_on("enable-cloud-provider")
    {
        let address =
            setting
                .addresses
                .node_ip(subject.index, installed.is_some(), in_use("--node-ip"));
        address
            .into_iter()
            .for_each(|address| flags.set_kubelet_arg("--node-ip", address));
    }
    flags
}

fn expand(url: &str, subject: &Subject) -> String {
    let version = subject
        .version
        .clone()
        .or_else(|| NO_VERSION.parse().ok())
        .expect("NO_VERSION is a version");
    release::expand(
        url,
        &version,
        subject
            .facts
            .map_or("amd64", |facts| release::architecture(&facts.machine)),
    )
}

fn local_source(path: &PathBuf, local: &Local) -> (Source, Option<Digest>) {
    let known = local.files.get(path);
    (
        Source::Local {
            path: path.clone(),
            size: known.map_or(0, |file| file.size),
        },
        known.map(|file| file.digest.clone()),
    )
}

fn upload(upload: &Upload, local: &Local, subject: &Subject) -> File {
    let (source, digest) = match &upload.content {
        Content::Inline(text) => (Source::Text(text.clone()), Some(Digest::of(&**text))),
        Content::Local(path) => local_source(path, local),
        Content::Url(url) => (
            Source::Url {
                url: expand(url, subject),
                via_operator: false,
            },
            upload.sha256.clone(),
        ),
    };
    let group = upload
        .group
        .as_ref()
        .map(|group| format!(":{group}"))
        .unwrap_or_default();
    let access = Access {
        // Inline data is as likely as not a secret.
        mode: upload
            .mode
            .unwrap_or(if matches!(upload.content, Content::Inline(_)) {
                0o600
            } else {
                0o644
            }),
        owner: format!("{}{group}", upload.user.as_deref().unwrap_or_default()),
        directory_mode: upload.directory_mode.unwrap_or(0o755),
    };
    File {
        kind: Kind::Upload,
        path: upload.path.clone(),
        source,
        digest,
        access,
        mode_matters: upload.mode.is_some(),
    }
}

fn binary(host: &Host, path: &str, local: &Local, subject: &Subject) -> Option<File> {
    let (source, digest) = match &host.binary {
        Binary::Existing => return None,
        Binary::Local(path) => local_source(path, local),
        Binary::Download { url, via_operator } => (
            Source::Url {
                url: expand(url, subject),
                via_operator: *via_operator,
            },
            None,
        ),
    };
    let access = Access {
        mode: 0o750,
        owner: String::new(),
        directory_mode: 0o755,
    };
    Some(File {
        kind: Kind::Binary,
        path: path.to_owned(),
        source,
        digest,
        access,
        mode_matters: false,
    })
}

fn service_files(wanted: &Wanted) -> [File; 3] {
    let service = wanted.site.service;
    let argv: Vec<String> = [wanted.binary_path(), wanted.role.command()]
        .map(str::to_owned)
        .into_iter()
        .chain(wanted.flags.argv())
        .collect();
    let unit = fill(
        "unit",
        context!(binary => systemd::escape_path(wanted.binary_path()), command => systemd::command_line(&argv)),
    );
    let drop_in = fill(
        "drop-in",
        context!(path => systemd::environment_path(service)),
    );
    let variables = wanted
        .environment
        .iter()
        .map(|(name, value)| systemd::assignment(name, value));
    let assignments: Vec<String> = variables
        .chain([systemd::assignment(
            revision::VARIABLE,
            &wanted.revision.to_string(),
        )])
        .collect();
    [
        File::text(Kind::Service, &systemd::unit_path(service), 0o644, unit),
        File::text(
            Kind::Service,
            &systemd::drop_in_path(service),
            0o644,
            drop_in,
        ),
        File::text(
            Kind::Service,
            &systemd::environment_path(service),
            0o600,
            fill(
                "environment",
                context!(assignments => assignments.join("\n")),
            ),
        ),
    ]
}

/// The token file of a joined host, unless the user supplies it or it is already in order.
pub fn spent_token(host: &Host, present: Option<&str>) -> Option<File> {
    let is_ours = !host.files.iter().any(|file| file.path == host.token_path());
    let spent = || token::spent(host.role.is_controller());
    is_ours.then(|| {
        File::text(
            Kind::Upkeep,
            host.token_path(),
            0o600,
            present
                .filter(|t| token::is_spent(t))
                .map_or_else(spent, str::to_owned),
        )
    })
}

fn upkeep_files(host: &Host, wanted: &Wanted, facts: &Facts) -> Vec<File> {
    let mut files = Vec::new();
    if facts.joined() && wanted.flags.text("token-file").is_some() {
        files.extend(spent_token(host, facts.text(host.token_path())));
    }
    if let (Some(server), Some(old)) = (&wanted.new_server, facts.kubelet_conf()) {
        let new = old.replace(
            &format!(
                "server: {}",
                token::field(old, "server").unwrap_or_default()
            ),
            &format!("server: {server}"),
        );
        files.push(File::text(
            Kind::Upkeep,
            &format!("{}/kubelet.conf", wanted.site.data_dir),
            0o600,
            new,
        ));
    }
    files
}

pub fn host(setting: &Setting, subject: &Subject) -> Wanted {
    let host = &setting.cluster.hosts[subject.index];
    let binary_path = host.binary_path(subject.facts.map_or("", |facts| &facts.os));
    let flags = flags(setting, subject);
    let mut environment = host.environment.clone();
    if host.role.is_controller()
        && subject
            .facts
            .is_some_and(|facts| release::architecture(&facts.machine) == "arm")
    {
        environment
            .entry("ETCD_UNSUPPORTED_ARCH".to_owned())
            .or_insert_with(|| "arm".to_owned());
    }
    let mut wanted = Wanted {
        site: Site {
            binary: Some(binary_path.to_owned()),
            ..observe::site(host)
        },
        role: host.role,
        version: subject.version.clone(),
        node: subject
            .facts
            .filter(|_| host.role.runs_pods())
            .map(|facts| facts.node_name(&flags)),
        k0s_yaml: host
            .role
            .is_controller()
            .then(|| K0sYaml::render(setting, subject)),
        new_server: subject
            .facts
            .and_then(|facts| setting.addresses.new_server(setting.cluster, facts)),
        flags,
        environment,
        revision: Revision::default(),
        files: binary(host, binary_path, setting.local, subject)
            .into_iter()
            .collect(),
    };
    wanted.files.extend(
        host.files
            .iter()
            .map(|file| upload(file, setting.local, subject)),
    );
    // The user may supply k0s.yaml as an upload, and it is then theirs alone.
    let uploaded: BTreeSet<&str> = host.files.iter().map(|file| file.path.as_str()).collect();
    wanted
        .k0s_yaml
        .take_if(|_| uploaded.contains(wanted.site.config.as_str()));
    if let Some(k0s_yaml) = &wanted.k0s_yaml {
        wanted.files.push(File::text(
            Kind::Config,
            &wanted.site.config,
            0o600,
            k0s_yaml.text.as_str(),
        ));
    }
    wanted.revision = Revision::of(&wanted, setting, subject);
    wanted.files.extend(service_files(&wanted));
    wanted.files.extend(
        subject
            .facts
            .map(|facts| upkeep_files(host, &wanted, facts))
            .unwrap_or_default(),
    );
    wanted
}
