//! Join tokens: base64 of a gzipped kubeconfig.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Role;

/// The first line inside the token that stays on a host after it has joined.
const SPENT: &str = "# This node has joined. The token below opens nothing.";

/// Fills the token file of a joined node. Some releases decode that file at every start, so it has
/// to hold a token, though not one that works.
pub fn spent(role: Role) -> String {
    let user = if role.is_controller() {
        "controller-bootstrap"
    } else {
        "kubelet-bootstrap"
    };
    let kubeconfig = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "k0s", "cluster": {"server": "https://127.0.0.1:1"}}],
        "contexts": [{"name": "k0s", "context": {"cluster": "k0s", "user": user}}],
        "current-context": "k0s",
        "users": [{"name": user, "user": {"token": "000000.0000000000000000"}}],
    });
    encode(&format!("{SPENT}\n{kubeconfig}\n"))
}

pub fn encode(kubeconfig: &str) -> String {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    let packed = gzip
        .write_all(kubeconfig.as_bytes())
        .and_then(|()| gzip.finish());
    BASE64_STANDARD.encode(packed.expect("writing to memory succeeds"))
}

pub fn decode(token: &str) -> Option<String> {
    let packed = BASE64_STANDARD.decode(token.trim()).ok()?;
    let mut kubeconfig = String::new();
    flate2::read::GzDecoder::new(&packed[..])
        .take(1 << 20)
        .read_to_string(&mut kubeconfig)
        .ok()?;
    Some(kubeconfig)
}

pub fn is_spent(token: &str) -> bool {
    decode(token).is_some_and(|kubeconfig| kubeconfig.starts_with(SPENT))
}
