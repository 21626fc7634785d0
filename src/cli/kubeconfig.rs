//! `muster kubeconfig`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::session::{self, Target};
use super::{Error, Global};
use crate::k0s::config as k0s_config;
use crate::observe;
use crate::phase::RunError;
use crate::report;
use crate::rollout::Fleet;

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

/// The kubeconfig from the first controller that runs, or else from the first that has one.
pub async fn fetch(fleet: &Fleet, names: &Names) -> Result<String, Error> {
    let (cluster, mut reasons, mut found) = (&fleet.cluster, Vec::new(), None);
    for (host, machine) in cluster
        .hosts
        .iter()
        .zip(&fleet.machines)
        .filter(|(host, _)| host.role.is_controller() && !host.reset)
    {
        match observe::host(host, &**machine)
            .await
            .map(|facts| (facts.api_endpoint(), facts))
        {
            Ok((Some(admin), facts)) if facts.process.is_some() => {
                found = Some((host, admin, facts));
                break;
            }
            Ok((Some(admin), facts)) => found = found.or(Some((host, admin, facts))),
            Ok((None, _)) => reasons.push(format!(
                "{}: k0s has never run here; `muster apply` creates the cluster",
                host.name
            )),
            Err(error) => reasons.push(format!("{}: {error}", host.name)),
        }
    }
    let (host, admin, facts) = found.ok_or(RunError::Refused {
        reasons,
        unreached: false,
    })?;
    let config = facts.k0s_config().unwrap_or_default();
    // An address that only forwards the SSH port, as Vagrant's does, does not lead to the API.
    let is_forwarded = host.port().is_some()
        && host
            .address()
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback());
    let own = k0s_config::text(&config, k0s_config::API_ADDRESS)
        .filter(|_| is_forwarded)
        .unwrap_or(host.address());
    let direct = k0s_config::url(
        k0s_config::virtual_servers(&config).next().unwrap_or(own),
        k0s_config::api_port(&config),
    );
    let server = names
        .address
        .clone()
        .or_else(|| k0s_config::external_url(&config))
        .unwrap_or(direct);
    let (name, user) = (
        names.cluster.as_ref().unwrap_or(&cluster.name),
        names.user.as_ref().unwrap_or(&cluster.user),
    );
    let data = |pem: &str| BASE64_STANDARD.encode(pem);
    Ok(crate::config::tree::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": data(&admin.ca)}}],
        "users": [{"name": user, "user": {"client-certificate-data": data(&admin.certificate), "client-key-data": data(&admin.key)}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    })))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    session::look(args.target.load()?, global, async |fleet| {
        fetch(fleet, &args.names).await
    })
    .await
    .map(report::out)
}
