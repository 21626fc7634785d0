//! `spec.options.registries`, as files on every host that runs pods.

use std::collections::BTreeMap;
use std::path::Path;

use http::Uri;

use super::diagnostic::Diagnostics;
use super::source::SourceText;
use super::tree::YamlNode;
use super::uploads::given;
use super::{Content, Host, Upload, expand_home, file};
use crate::k0s::CONTAINERD_CONFIG;
use crate::k0s::registries::{self, ANY, Mirror, Registries, Registry};
use crate::secret;

fn is_host(text: &str) -> bool {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
    is_plain && !text.starts_with('.') && text.parse::<http::uri::Authority>().is_ok()
}

fn mirror(text: &str, node: &YamlNode, found: &mut Diagnostics) -> Option<Mirror> {
    let text = text.trim().trim_end_matches('/');
    let url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("https://{text}")
    };
    let parsed = url.parse::<Uri>().ok().filter(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.query().is_none()
            && uri
                .authority()
                .is_some_and(|authority| is_host(authority.as_str()))
    });
    let Some(uri) = parsed else {
        let problem = "a mirror is a URL such as https://mirror.example.com:5000; its password goes \
                       in an entry of its own under `registries`";
        found.error(&node.place, problem);
        return None;
    };
    Some(Mirror {
        host: uri.authority()?.as_str().to_lowercase(),
        has_api_path: uri.path().starts_with("/v2/"),
        url,
    })
}

fn ca(text: &str, directory: &Path, node: &YamlNode, found: &mut Diagnostics) -> Option<String> {
    const PEM: &str = "-----BEGIN CERTIFICATE-----";
    let pem = if text.contains("-----BEGIN") {
        text.to_owned()
    } else {
        let source = SourceText::read(&directory.join(expand_home(text)));
        source
            .inspect_err(|error| found.error(&node.place, error.to_string()))
            .ok()?
            .text
    };
    if !pem.contains(PEM) || pem.contains("PRIVATE KEY") {
        found.error(
            &node.place,
            "`ca` is certificates in PEM, or a file of them, and holds no key",
        );
    }
    Some(format!("{}\n", pem.replace("\r\n", "\n").trim()))
}

fn login(
    raw: &file::Registry,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> Option<(String, String)> {
    match (given(&raw.username), given(&raw.password)) {
        (Some(user), Some(password)) if !user.contains(':') => {
            secret::remember(password);
            return Some((user.to_owned(), password.to_owned()));
        }
        (None, None) => {}
        _ => found.error(
            &node.place,
            "a login takes a `username`, without a colon, and a `password`",
        ),
    }
    None
}

fn registry(
    raw: &file::Registry,
    directory: &Path,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> Registry {
    let mut mirrors: Vec<Mirror> = Vec::new();
    for (position, text) in raw.mirrors.iter().flatten().enumerate() {
        let parsed = mirror(text, node.at("mirrors").item(position), found);
        let new = parsed.filter(|new| mirrors.iter().all(|known| known.url != new.url));
        mirrors.extend(new);
    }
    let registry = Registry {
        mirrors,
        login: login(raw, node, found),
        ca: given(&raw.ca).and_then(|text| ca(text, directory, node.at("ca"), found)),
        skips_verification: raw.insecure_skip_verify == Some(true),
    };
    secret::remember(&registry.basic_auth().unwrap_or_default());
    registry
}

pub fn build(
    raw: BTreeMap<String, Option<file::Registry>>,
    directory: &Path,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> Registries {
    let mut all = Registries::new();
    let mut without_mirrors = Vec::new();
    for (name, raw) in raw {
        let (at, raw) = (node.at(&name), raw.unwrap_or_default());
        let registry = registry(&raw, directory, at, found);
        // containerd offers a registry's password to each of its mirrors.
        if raw.mirrors.is_none() && registry.login.is_none() {
            without_mirrors.push(name.to_lowercase());
        }
        if name == ANY && registry.login.is_some() {
            found.error(
                &at.place,
                "a password for `*` would go to every registry; name the one that takes it",
            );
        } else if name != ANY && !is_host(&name) {
            let problem = "a registry is named as in an image, such as docker.io or registry.example.com:5000";
            found.error(&at.place, problem);
        }
        all.insert(name.to_lowercase(), registry);
    }
    let of_any = all
        .get(ANY)
        .map(|any| any.mirrors.clone())
        .unwrap_or_default();
    for name in without_mirrors {
        all.entry(name).or_default().mirrors.clone_from(&of_any);
    }
    all
}

/// The files that the registries come to, made once for all the hosts that get the same.
pub struct RegistryFiles<'a> {
    all: &'a Registries,
    by_kubelet_dir: BTreeMap<String, Vec<(String, Content)>>,
}

impl<'a> RegistryFiles<'a> {
    pub fn new(all: &'a Registries) -> Self {
        Self {
            all,
            by_kubelet_dir: BTreeMap::new(),
        }
    }

    fn of(&mut self, host: &Host) -> Vec<(String, Content)> {
        let files = self
            .by_kubelet_dir
            .entry(host.flags.kubelet_dir())
            .or_insert_with_key(|directory| {
                let texts = registries::files(self.all, directory).into_iter();
                let files = texts.map(|(path, text)| (path, Content::Inline(text.into())));
                files
                    .chain([(registries::DROP_IN.to_owned(), Content::RegistriesDropIn)])
                    .collect()
            });
        files.clone()
    }

    pub fn add_to(&mut self, host: &mut Host, node: &YamlNode, found: &mut Diagnostics) {
        if self.all.is_empty() || !host.role.runs_pods() {
            return;
        }
        if host.flags.text("cri-socket").is_some() {
            return found.warn(
                &node.place,
                "`registries` does not reach this host's own container runtime",
            );
        }
        if host.uploads(CONTAINERD_CONFIG) {
            let problem = format!(
                "`registries` holds here only if {CONTAINERD_CONFIG} imports {}",
                registries::DROP_IN
            );
            found.warn(&node.place, problem);
        }
        for (path, content) in self.of(host) {
            if host.uploads(&path) {
                found.error(
                    &node.at("files").place,
                    format!("`registries` writes {path} too; keep one of the two"),
                );
            }
            host.files.push(Upload::derived(path, content));
        }
    }
}
