//! `muster fetch`: fills the cache with the downloads that an apply sends to the hosts.

use std::collections::BTreeMap;

use super::options::Files;
use super::{Error, Global};
use crate::config::{Binary, Cluster, Content, Via};
use crate::k0s::{Version, release};
use crate::observe::releases;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The hosts' architectures; may be repeated or comma-separated
    #[arg(long, value_name = "ARCH", value_delimiter = ',', default_value = "amd64", value_parser = architecture)]
    arch: Vec<String>,
}

fn architecture(name: &str) -> Result<String, &'static str> {
    match release::architecture(name) {
        known @ ("amd64" | "arm64" | "arm" | "riscv64") => Ok(known.to_owned()),
        _ => Err("k0s is built for amd64, arm64, arm and riscv64"),
    }
}

/// What the hosts are sent of one version. `via` may name a local binary for it.
fn downloads(
    cluster: &Cluster,
    version: &Version,
    via: Option<&Via>,
    architecture: &str,
) -> Vec<String> {
    let mut urls = Vec::new();
    for host in &cluster.hosts {
        if let Binary::Download {
            url,
            via_operator: true,
        } = &host.binary
            && via.is_none_or(|via| via.binary.is_none() && host.binary.names_the_version())
        {
            urls.push(release::expand(url, version, architecture));
        }
        for file in &host.files {
            if let Content::Bundle(site) = &file.content {
                urls.push(release::bundle(site, version, architecture));
            }
        }
    }
    urls
}

pub async fn run(args: &Args, global: &Global) -> Result<(), Error> {
    let Some(limit) = global.timeout.filter(|limit| !limit.is_zero()) else {
        return fill_cache(args).await;
    };
    let ended = tokio::time::timeout(limit, fill_cache(args)).await;
    ended.map_err(|_| Error::failed("the --timeout has passed"))?
}

async fn fill_cache(args: &Args) -> Result<(), Error> {
    let cluster = args.files.load()?;
    let Some(last) = &cluster.version else {
        return Err(Error::usage(
            "fetch needs a version; set `spec.k0s.version`, or give --k0s-version",
        ));
    };
    let on_the_way = cluster
        .options
        .via
        .iter()
        .map(|via| (&via.version, Some(via)));
    let mut versions_by_url: BTreeMap<String, &Version> = BTreeMap::new();
    for (version, via) in on_the_way.chain([(last, None)]) {
        for architecture in &args.arch {
            let urls = downloads(&cluster, version, via, architecture);
            versions_by_url.extend(urls.into_iter().map(|url| (url, version)));
        }
    }
    if versions_by_url.is_empty() {
        return Err(Error::usage(
            "no host is sent a download from here; set `spec.options.airgap: true`",
        ));
    }
    for (url, version) in versions_by_url {
        report::out(releases::cached(&url, version).await?.display());
    }
    Ok(())
}
