//! `muster kubeconfig`.

pub mod file;
mod issue;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::file::Current;
use self::issue::{Credentials, Identity};
use super::options::{ConfigPaths, DryRun};
use super::{Error, Global, fleet, session};
use crate::config::{Host, tree};
use crate::event::RunError;
use crate::exec::Driver;
use crate::facts::authority::{CA, CaPhase, CaRotation, key_of};
use crate::facts::{Endpoint, HostFacts, Observed};
use crate::k0s::config as k0s_config;
use crate::pki::{self, Key};
use crate::report;

#[derive(clap::Args)]
pub struct Names {
    /// The server URL, as it is to be written
    #[arg(long, value_name = "URL")]
    pub address: Option<String>,
    /// Only names the user's entry; it grants nothing, and changes no certificate [default: metadata.user]
    #[arg(short, long, value_name = "NAME")]
    pub user: Option<String>,
    /// The cluster's name [default: metadata.name]
    #[arg(short = 'n', long, value_name = "NAME")]
    pub cluster: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConfigPaths,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    names: Names,
    /// Add it to this kubeconfig, and keep the rest [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    merge: Option<Option<PathBuf>>,
    #[command(flatten)]
    identity: Identity,
}

/// A controller with the administrator's credentials.
struct Issuer<'a> {
    host: &'a Host,
    facts: HostFacts,
    admin: Endpoint,
    /// A rotation whose new CA every controller trusts, and that has yet to sign anything.
    coming: Option<CaRotation>,
}

impl Issuer<'_> {
    /// The CAs that a client has to trust until a rotation has ended.
    fn trusted(&self) -> String {
        let rotation = self.facts.keys().record.rotation.as_ref();
        let both = rotation.filter(|rotation| rotation.phase.trusts_both());
        both.and_then(|rotation| rotation.both(CA))
            .unwrap_or_else(|| self.admin.ca.clone())
    }

    /// A certificate of the present CA, as one that outlasts a rotation.
    fn lasting(&self, certificate: &str) -> Result<String, Error> {
        let Some(rotation) = &self.coming else {
            return Ok(certificate.to_owned());
        };
        let key = rotation.new.get(&key_of(CA)).map_or("", String::as_str);
        Key::parse(key)
            .and_then(|key| pki::reissue(certificate, rotation.new_ca(), &key))
            .map_err(|error| Error::failed(format!("the new CA cannot sign: {error}")))
    }
}

fn coming_ca(observed: &Observed) -> Option<CaRotation> {
    let records = observed
        .joined_controllers()
        .map(|(_, facts)| &facts.keys().record);
    let behind = records.min_by_key(|record| record.phase())?;
    behind
        .rotation
        .clone()
        .filter(|rotation| rotation.phase < CaPhase::SignAll)
}

/// The first controller that is ready, or else one that runs, or else one that ever has.
async fn find_issuer(driver: &Driver) -> Result<Issuer<'_>, RunError> {
    let observed = driver.observe_one_cluster(&fleet::controllers()).await?;
    let (mut issuers, mut reasons) = (Vec::new(), Vec::new());
    for host in driver.cluster.serving_controllers() {
        let answer = &observed.hosts[&host.id];
        let facts = answer.value().cloned();
        match (
            facts.as_ref().and_then(HostFacts::api_endpoint).zip(facts),
            answer.cause(),
        ) {
            (Some((admin, facts)), _) => issuers.push(Issuer {
                host,
                facts,
                admin,
                coming: coming_ca(&observed),
            }),
            (None, Some(cause)) => reasons.push(format!("{}: {cause}", host.name)),
            (None, None) => reasons.push(format!(
                "{}: k0s has never run here; `muster apply` creates the cluster",
                host.name
            )),
        }
    }
    let best = issuers
        .into_iter()
        .min_by_key(|Issuer { host, facts, .. }| {
            (
                !observed.control_plane.is_ready(host.id),
                facts.process.is_none(),
            )
        });
    best.ok_or(RunError::NotBegun(reasons.join("\n")))
}

fn server(Issuer { host, facts, .. }: &Issuer) -> String {
    let config = facts.k0s_config().unwrap_or_default();
    if let Some(external) = k0s_config::external_url(config) {
        return external;
    }
    // An address that only forwards the SSH port, as Vagrant's does, does not lead to the API.
    let is_forwarded = host.port().is_some()
        && host
            .address()
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback());
    let own = match k0s_config::text(config, k0s_config::API_ADDRESS) {
        Some(address) if is_forwarded => address,
        _ => host.address(),
    };
    k0s_config::url(
        k0s_config::virtual_ip_for_clients(config).unwrap_or(own),
        k0s_config::api_port(config),
    )
}

/// One context of a kubeconfig, and who logs in with it.
struct KubeLogin {
    context: String,
    user: String,
    credentials: Credentials,
}

fn document(issuer: &Issuer, names: &Names, name: &str, login: &KubeLogin) -> Value {
    let cluster = json!({
        "server": names.address.clone().unwrap_or_else(|| server(issuer)),
        "certificate-authority-data": BASE64_STANDARD.encode(issuer.trusted()),
    });
    let credentials = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&login.credentials.certificate),
        "client-key-data": BASE64_STANDARD.encode(&login.credentials.key),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": login.user, "user": credentials}],
        "contexts": [{"name": login.context, "context": {"cluster": name, "user": login.user}}],
        "current-context": login.context,
    })
}

/// The administrator's kubeconfig.
pub async fn fetch(driver: &Driver, names: &Names) -> Result<Value, Error> {
    let issuer = find_issuer(driver).await?;
    let name = names.cluster.as_ref().unwrap_or(&driver.cluster.name);
    let login = KubeLogin {
        context: name.clone(),
        user: names.user.as_ref().unwrap_or(&driver.cluster.user).clone(),
        credentials: Credentials {
            certificate: issuer.lasting(&issuer.admin.certificate)?,
            key: issuer.admin.key.clone(),
        },
    };
    Ok(document(&issuer, names, name, &login))
}

/// Its context has a name of its own, so that merging it leaves the administrator's.
async fn issue(driver: &Driver, args: &Args, user: &str) -> Result<Value, Error> {
    let issuer = find_issuer(driver).await?;
    let name = args.names.cluster.as_ref().unwrap_or(&driver.cluster.name);
    let context = format!("{user}@{name}");
    let Credentials { certificate, key } = args.identity.issue_to(driver, user).await?;
    let certificate = issuer.lasting(&certificate)?;
    let login = KubeLogin {
        user: args.names.user.clone().unwrap_or_else(|| context.clone()),
        context,
        credentials: Credentials { certificate, key },
    };
    Ok(document(&issuer, &args.names, name, &login))
}

fn merge(path: &Path, config: &Value) -> Result<(), Error> {
    let context = config["current-context"].as_str().unwrap_or_default();
    let advice = if file::write(path, config, Current::Keep)? == context {
        "It is the current one.".to_owned()
    } else {
        format!("`kubectl config use-context {context}` switches to it.")
    };
    report::prose(format!(
        "{} has the context {context}. {advice}",
        path.display()
    ));
    Ok(())
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let cluster = args.target.load()?;
    let path = match &args.merge {
        Some(Some(path)) => Some(path.clone()),
        Some(None) => Some(file::usual_path()?),
        None => None,
    };
    // A certificate cannot be taken back, so none is made for a file that would then be refused.
    if let Some(path) = &path {
        file::read(path)?;
    }
    if args.dry_run.is_on && (path.is_some() || args.identity.issue.is_some()) {
        report::out("Nothing is issued or merged on a dry run.");
        return Ok(());
    }
    let config = session::look(cluster, global, async |session| {
        match &args.identity.issue {
            Some(user) => issue(&session.driver, &args, user).await,
            None => fetch(&session.driver, &args.names).await,
        }
    })
    .await?;
    match path {
        Some(path) => merge(&path, &config)?,
        None => report::out_unmasked(&tree::to_yaml(&config)),
    }
    Ok(())
}
