//! Certificates and kubeconfigs, under k0s's file names.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Result, exists, read, run, write};

/// What a joining controller gets from the cluster.
pub const SHARED: [&str; 6] = [
    "ca.crt",
    "ca.key",
    "sa.key",
    "sa.pub",
    "etcd/ca.crt",
    "etcd/ca.key",
];
pub const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

pub fn ensure_authorities(pki: &str) -> Result {
    std::fs::create_dir_all(format!("{pki}/etcd"))?;
    for ca in ["ca", "etcd/ca"]
        .into_iter()
        .filter(|ca| !exists(format!("{pki}/{ca}.key")))
    {
        run(&format!(
            "openssl req -x509 {NEW_KEY} -days 3650 -subj /CN=kubernetes-ca -keyout {pki}/{ca}.key -out {pki}/{ca}.crt"
        ))?;
    }
    if !exists(format!("{pki}/sa.key")) {
        run(&format!(
            "openssl ecparam -name prime256v1 -genkey -noout -out {pki}/sa.key"
        ))?;
        run(&format!(
            "openssl ec -in {pki}/sa.key -pubout -out {pki}/sa.pub"
        ))?;
    }
    Ok(())
}

pub fn issue(pki: &str, ca: &str, name: &str, subject: &str, sans: &[String]) -> Result {
    let san = |name: &String| {
        format!(
            "{}:{name}",
            if name.parse::<std::net::IpAddr>().is_ok() {
                "IP"
            } else {
                "DNS"
            }
        )
    };
    let sans: Vec<String> = sans
        .iter()
        .map(san)
        .chain(["DNS:localhost".to_owned(), "IP:127.0.0.1".to_owned()])
        .collect();
    let extensions = format!(
        "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth -addext subjectAltName={}",
        sans.join(",")
    );
    let files = format!(
        "-CA {pki}/{ca}.crt -CAkey {pki}/{ca}.key -keyout {pki}/{name}.key -out {pki}/{name}.crt"
    );
    run(&format!(
        "openssl req -x509 {NEW_KEY} -days 365 -subj {subject} {extensions} {files}"
    ))
    .map(drop)
}

/// `credentials` are the lines under `user:`.
pub fn kubeconfig(server: &str, ca: &str, user: &str, credentials: &[String]) -> String {
    format!(
        "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: {}\n    server: {server}\n  name: k0s\ncontexts:\n- context:\n    \
         cluster: k0s\n    user: {user}\n  name: k0s\ncurrent-context: k0s\nkind: Config\nusers:\n- name: {user}\n  user:\n    {}\n",
        BASE64_STANDARD.encode(ca),
        credentials.join("\n    ")
    )
}

pub fn issue_kubeconfig(pki: &str, name: &str, subject: &str) -> Result {
    issue(pki, "ca", name, subject, &[])?;
    let credentials = [
        format!("client-certificate: {pki}/{name}.crt"),
        format!("client-key: {pki}/{name}.key"),
    ];
    write(
        &format!("{pki}/{name}.conf"),
        kubeconfig(
            "https://localhost:6443",
            &read(&format!("{pki}/ca.crt"))?,
            "user",
            &credentials,
        ),
    )
}

/// The server, the CA and the bearer token of a kubeconfig.
pub fn parse(kubeconfig: &str) -> Result<(String, String, Option<String>)> {
    let config: serde_json::Value = serde_saphyr::from_str(kubeconfig)?;
    let cluster = &config["clusters"][0]["cluster"];
    let ca = String::from_utf8(
        BASE64_STANDARD.decode(
            cluster["certificate-authority-data"]
                .as_str()
                .ok_or("no CA")?,
        )?,
    )?;
    Ok((
        cluster["server"].as_str().ok_or("no server")?.to_owned(),
        ca,
        config["users"][0]["user"]["token"]
            .as_str()
            .map(str::to_owned),
    ))
}
