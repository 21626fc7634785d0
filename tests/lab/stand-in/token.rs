//! Join tokens: real bootstrap tokens, so the API server decides whether one is still good.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::Api;
use crate::flags::Flags;
use crate::{Result, config, pki, read, run};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

fn user(role: &str) -> &'static str {
    if role == "controller" {
        "controller-bootstrap"
    } else {
        "kubelet-bootstrap"
    }
}

/// A kubeconfig with a new bootstrap token.
pub fn issue(
    data_dir: &str,
    server: &str,
    role: &str,
    lifetime: std::time::Duration,
) -> Result<String> {
    let random = run("openssl rand -hex 11")?;
    let (id, secret) = random.trim().split_at(6);
    let expiry =
        humantime::format_rfc3339_seconds(std::time::SystemTime::now() + lifetime).to_string();
    let groups = format!("system:bootstrappers:{role}");
    let data = json!({"token-id": id, "token-secret": secret, "expiration": expiry, "usage-bootstrap-authentication": "true", "auth-extra-groups": groups});
    Api::admin(data_dir)?.apply(
        SECRETS,
        "Secret",
        &format!("bootstrap-token-{id}"),
        json!({"type": "bootstrap.kubernetes.io/token", "stringData": data}),
    )?;
    Ok(pki::kubeconfig(
        server,
        &read(&format!("{data_dir}/pki/ca.crt"))?,
        user(role),
        &[format!("token: {id}.{secret}")],
    ))
}

pub fn create(flags: &Flags) -> Result<String> {
    let running = config::running()?;
    if running["single"] == true {
        return Err("refusing to create token: cannot join into a single node cluster".into());
    }
    let external = running["spec"]["api"]["externalAddress"]
        .as_str()
        .map(str::to_owned);
    let server = format!(
        "https://{}:6443",
        external.map_or_else(|| config::address(&running, "/spec/api/address"), Ok)?
    );
    let lifetime = humantime::parse_duration(flags.get("expiry").unwrap_or("10y"))?;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(
        issue(
            flags.data_dir(),
            &server,
            flags.get("role").unwrap_or("worker"),
            lifetime,
        )?
        .as_bytes(),
    )?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}

pub fn invalidate(id: &str, flags: &Flags) -> Result {
    match Api::admin(flags.data_dir())?.call(
        "DELETE",
        &format!("{SECRETS}/bootstrap-token-{id}"),
        "",
        &Value::Null,
    ) {
        Err(error) if !error.to_string().starts_with("404") => Err(error),
        _ => Ok(()),
    }
}

/// The kubeconfig in `--token-file`, which must be one for `role`.
pub fn load(flags: &Flags, role: &str) -> Result<String> {
    let text = read(
        flags
            .get("token-file")
            .ok_or("normal kubelet kubeconfig does not exist and no join-token given")?,
    )?;
    let mut kubeconfig = String::new();
    flate2::read::GzDecoder::new(&BASE64_STANDARD.decode(text.trim())?[..])
        .read_to_string(&mut kubeconfig)?;
    if kubeconfig.contains(user(role)) {
        Ok(kubeconfig)
    } else {
        Err("wrong token type".into())
    }
}

pub fn client(kubeconfig: &str) -> Result<Api> {
    let (server, ca, bearer) = pki::parse(kubeconfig)?;
    Api::new(&server, &ca, None, bearer.as_deref())
}
