//! `muster version`.

use serde_json::Value;

use super::Error;
use crate::observe::releases;
use crate::report;

const K0SCTL_RELEASES: &str = "https://api.github.com/repos/k0sproject/k0sctl/releases";

#[derive(clap::Args)]
pub struct Args {
    /// Print the newest version of k0s
    #[arg(long)]
    k0s: bool,
    /// Print the newest version of k0sctl
    #[arg(long, conflicts_with = "k0s")]
    k0sctl: bool,
    /// Count pre-releases too
    #[arg(long)]
    pre: bool,
}

pub async fn run(args: &Args) -> Result<(), Error> {
    if args.k0s {
        report::out(releases::latest(args.pre).await?);
    } else if args.k0sctl {
        let releases: Vec<Value> =
            serde_json::from_str(&releases::get_text(K0SCTL_RELEASES).await?).unwrap_or_default();
        let newest = releases
            .iter()
            .find(|release| args.pre || release["prerelease"] == false)
            .and_then(|release| release["tag_name"].as_str());
        report::out(
            newest.ok_or_else(|| Error::failed(format!("{K0SCTL_RELEASES} lists no release")))?,
        );
    } else {
        report::out(concat!("version: v", env!("CARGO_PKG_VERSION")));
        report::out(format!(
            "commit: {}",
            option_env!("MUSTER_COMMIT").unwrap_or("unknown")
        ));
    }
    Ok(())
}
