//! `muster kubeconfig`.

pub mod file;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::options::Target;
use super::{Error, Global, session};
use crate::config::{Host, tree};
use crate::event::RunError;
use crate::exec::Driver;
use crate::facts::{Endpoint, HostFacts, InstallPaths};
use crate::k0s::config as k0s_config;
use crate::{observe, report};

#[derive(clap::Args)]
pub struct Names {
    /// The server URL, as it is to be written
    #[arg(long, value_name = "URL")]
    pub address: Option<String>,
    /// The user's name [default: metadata.user]
    #[arg(short, long, value_name = "NAME")]
    pub user: Option<String>,
    /// The cluster's name [default: metadata.name]
    #[arg(short = 'n', long, value_name = "NAME")]
    pub cluster: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    names: Names,
}

/// A controller with the administrator's credentials.
struct Issuer<'a> {
    host: &'a Host,
    facts: HostFacts,
    admin: Endpoint,
}

/// The first controller that runs, or else the first that ever has.
async fn find_issuer(driver: &Driver) -> Result<Issuer<'_>, RunError> {
    let mut reasons = Vec::new();
    let mut stopped = None;
    for host in driver.cluster.controllers().filter(|host| !host.reset) {
        let facts =
            match observe::host(driver.machine(host.id), &InstallPaths::of(host), Vec::new()).await
            {
                Ok(facts) => facts,
                Err(error) => {
                    reasons.push(format!("{}: {error}", host.name));
                    continue;
                }
            };
        match facts.api_endpoint() {
            Some(admin) if facts.process.is_some() => return Ok(Issuer { host, facts, admin }),
            Some(admin) => stopped = stopped.or(Some(Issuer { host, facts, admin })),
            None => reasons.push(format!(
                "{}: k0s has never run here; `muster apply` creates the cluster",
                host.name
            )),
        }
    }
    stopped.ok_or(RunError::Refused {
        reasons,
        unreached: false,
    })
}

fn server(Issuer { host, facts, .. }: &Issuer) -> String {
    let config = facts.k0s_config().unwrap_or_default();
    if let Some(external) = k0s_config::external_url(&config) {
        return external;
    }
    // An address that only forwards the SSH port, as Vagrant's does, does not lead to the API.
    let is_forwarded = host.port().is_some()
        && host
            .address()
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback());
    let own = match k0s_config::text(&config, k0s_config::API_ADDRESS) {
        Some(address) if is_forwarded => address,
        _ => host.address(),
    };
    k0s_config::url(
        k0s_config::virtual_servers(&config).next().unwrap_or(own),
        k0s_config::api_port(&config),
    )
}

pub async fn fetch(driver: &Driver, names: &Names) -> Result<Value, Error> {
    let issuer = find_issuer(driver).await?;
    let name = names.cluster.as_ref().unwrap_or(&driver.cluster.name);
    let user = names.user.as_ref().unwrap_or(&driver.cluster.user);
    let cluster = json!({
        "server": names.address.clone().unwrap_or_else(|| server(&issuer)),
        "certificate-authority-data": BASE64_STANDARD.encode(&issuer.admin.ca),
    });
    let credentials = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&issuer.admin.certificate),
        "client-key-data": BASE64_STANDARD.encode(&issuer.admin.key),
    });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    }))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let config = session::look(args.target.load()?, global, async |session| {
        fetch(&session.driver, &args.names).await
    })
    .await?;
    report::out_unmasked(&tree::to_yaml(&config));
    Ok(())
}
