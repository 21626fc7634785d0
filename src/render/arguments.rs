//! The arguments that muster adds to k0s.yaml for encryption, the audit log and a rotation of the CAs.

use serde_json::Value;

use crate::facts::authority::{CA, CaRotation, ETCD_CA};
use crate::k0s::config as k0s_config;
use crate::k0s::{audit, encryption, keyring};

pub const API_SERVER: &str = "/spec/api";
const ETCD: &str = "/spec/storage/etcd";

/// The CAs of a rotation, with the file in `pki` that has both forms of each, as `ca.crt` cannot.
pub const BUNDLES: [(&str, &str); 2] = [(CA, "muster-cas.pem"), (ETCD_CA, "muster-etcd-cas.pem")];

/// The arguments that name a bundle during a rotation, by program, and the CA that each stands for.
/// An etcd member's only clients are on its own host.
pub const TRUSTING: [(&str, &str, &str); 3] = [
    (API_SERVER, "client-ca-file", CA),
    (API_SERVER, "kubelet-certificate-authority", CA),
    (ETCD, "peer-trusted-ca-file", ETCD_CA),
];

pub fn bundle_path(ca: &str, data_dir: &str) -> String {
    let name = BUNDLES.iter().find(|(own, _)| *own == ca);
    format!("{data_dir}/pki/{}", name.map_or("", |(_, bundle)| bundle))
}

/// An argument that the user has given stays.
fn add(config: &mut Value, program: &str, name: &str, value: String) {
    if k0s_config::argument(config, program, name).is_none() {
        k0s_config::set(config, &format!("{program}/extraArgs/{name}"), value.into());
    }
}

fn has(config: &Value, program: &str, name: &str, value: &str) -> bool {
    k0s_config::argument(config, program, name) == Some(value)
}

fn remove(config: &mut Value, program: &str, name: &str, value: &str) {
    if has(config, program, name, value) {
        k0s_config::remove(config, &format!("{program}/extraArgs/{name}"));
    }
}

pub fn add_encryption(config: &mut Value, data_dir: &str) {
    add(
        config,
        API_SERVER,
        encryption::ARGUMENT,
        keyring::path(data_dir),
    );
}

pub fn add_audit_log(config: &mut Value, data_dir: &str) {
    for (name, value) in audit::arguments(data_dir) {
        add(config, API_SERVER, name, value);
    }
}

pub fn add_bundles(config: &mut Value, rotation: &CaRotation, data_dir: &str) {
    for (program, name, ca) in TRUSTING {
        if rotation.new.contains_key(ca) {
            add(config, program, name, bundle_path(ca, data_dir));
        }
    }
}

/// Whether the settings name muster's audit policy, or its log.
pub fn has_audit_log(config: &Value, data_dir: &str) -> bool {
    let [policy, log, ..] = audit::arguments(data_dir);
    [policy, log]
        .iter()
        .any(|(name, value)| has(config, API_SERVER, name, value))
}

/// Takes all of them out of a controller's settings.
pub fn take_out(config: &mut Value, data_dir: &str) {
    remove(
        config,
        API_SERVER,
        encryption::ARGUMENT,
        &keyring::path(data_dir),
    );
    if has_audit_log(config, data_dir) {
        for (name, value) in audit::arguments(data_dir) {
            remove(config, API_SERVER, name, &value);
        }
    }
    for (program, name, ca) in TRUSTING {
        remove(config, program, name, &bundle_path(ca, data_dir));
    }
}
