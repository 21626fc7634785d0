//! Mirrors, CAs and credentials of image registries, as containerd and the kubelet read them.
//!
//! No password goes into the drop-in: up to v1.35, k0s copies drop-ins into a file that any user can
//! read. It is sent as a header instead, and the kubelet has it for a registry that wants a token.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

pub const DIRECTORY: &str = "/etc/k0s/registries";
pub const DROP_IN: &str = "/etc/k0s/containerd.d/muster-registries.toml";
/// Stands for every registry that has no mirrors of its own.
pub const ANY: &str = "*";

/// What is known of one registry, which may be the mirror of another.
#[derive(Clone, Default)]
pub struct Registry {
    pub mirrors: Vec<Mirror>,
    pub login: Option<(String, String)>,
    /// In PEM.
    pub ca: Option<String>,
    pub skips_verification: bool,
}

/// Where a registry's images are looked for first.
#[derive(Clone)]
pub struct Mirror {
    pub url: String,
    /// With its port, if the URL has one.
    pub host: String,
    /// Whether the URL leads to the API's root, so that containerd adds no `/v2`.
    pub has_api_path: bool,
}

/// By host, with its port if it has one.
pub type Registries = BTreeMap<String, Registry>;

impl Registry {
    pub fn basic_auth(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        Some(BASE64_STANDARD.encode(format!("{user}:{password}")))
    }
}

/// For containerd 1, or else for containerd 2.
pub fn drop_in(is_containerd_2: bool) -> String {
    let (version, plugin) = if is_containerd_2 {
        (3, "io.containerd.cri.v1.images")
    } else {
        (2, "io.containerd.grpc.v1.cri")
    };
    format!(
        "version = {version}\n\n[plugins.\"{plugin}\".registry]\nconfig_path = \"{DIRECTORY}\"\n"
    )
}

fn directory_of(host: &str) -> String {
    format!(
        "{DIRECTORY}/{}",
        if host == ANY { "_default" } else { host }
    )
}

fn tls_settings(host: &str, registry: &Registry) -> String {
    let mut lines = String::new();
    if registry.ca.is_some() {
        lines += &format!("ca = \"{}/ca.pem\"\n", directory_of(host));
    }
    if registry.skips_verification {
        lines += "skip_verify = true\n";
    }
    lines
}

/// A JSON string is a TOML string too.
fn host_section(mirror: &Mirror, all: &Registries) -> String {
    let url = json!(mirror.url);
    let mut text = format!("\n[host.{url}]\ncapabilities = [\"pull\", \"resolve\"]\n");
    if mirror.has_api_path {
        text += "override_path = true\n";
    }
    let names = [mirror.host.as_str(), mirror.host.trim_end_matches(":443")];
    let Some((host, registry)) = names.into_iter().find_map(|name| all.get_key_value(name)) else {
        return text;
    };
    text += &tls_settings(host, registry);
    if let Some(auth) = registry.basic_auth() {
        text += &format!("\n[host.{url}.header]\nAuthorization = \"Basic {auth}\"\n");
    }
    text
}

/// containerd tries the sections in order, and then the registry itself without a header.
fn hosts_toml(host: &str, registry: &Registry, all: &Registries) -> String {
    let mut mirrors = registry.mirrors.clone();
    if registry.login.is_some()
        && host != "docker.io"
        && !mirrors.iter().any(|mirror| mirror.host == host)
    {
        mirrors.push(Mirror {
            url: format!("https://{host}"),
            host: host.to_owned(),
            has_api_path: false,
        });
    }
    let sections: String = mirrors
        .iter()
        .map(|mirror| host_section(mirror, all))
        .collect();
    // containerd 1 reads no file without this table.
    format!("{}\n[host]\n{sections}", tls_settings(host, registry))
}

pub fn kubelet_credentials_path(kubelet_dir: &str) -> String {
    format!("{kubelet_dir}/config.json")
}

fn kubelet_credentials(all: &Registries) -> Option<String> {
    let mut logins = Map::new();
    for (host, registry) in all {
        let name = if host == "docker.io" {
            "https://index.docker.io/v1/"
        } else {
            host
        };
        logins.extend(
            registry
                .basic_auth()
                .map(|auth| (name.to_owned(), json!({"auth": auth}))),
        );
    }
    (!logins.is_empty()).then(|| format!("{}\n", json!({"auths": Value::from(logins)})))
}

/// The text of each file but the drop-in, by its path.
pub fn files(all: &Registries, kubelet_dir: &str) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for (host, registry) in all {
        let directory = directory_of(host);
        files.insert(
            format!("{directory}/hosts.toml"),
            hosts_toml(host, registry, all),
        );
        files.extend(
            registry
                .ca
                .clone()
                .map(|ca| (format!("{directory}/ca.pem"), ca)),
        );
    }
    files
        .extend(kubelet_credentials(all).map(|text| (kubelet_credentials_path(kubelet_dir), text)));
    files
}

/// Whether [`files`] or [`drop_in`] may have made the file at `path`.
pub fn owns(path: &str, kubelet_dir: &str) -> bool {
    path == DROP_IN
        || path.starts_with(&format!("{DIRECTORY}/"))
        || path == kubelet_credentials_path(kubelet_dir)
}
