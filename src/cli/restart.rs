//! `muster restart`: an apply in which the selected hosts restart whether or not they changed.

use super::options::{Hosts, Rollout, Target};
use super::{Error, Global, apply};
use crate::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    rollout: Rollout,
    /// Reboot each host, and not only k0s
    #[arg(long)]
    reboot: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let Args {
        target,
        hosts,
        rollout,
        reboot,
    } = args;
    let intent = Intent {
        restart: true,
        reboot,
        ..Intent::default()
    };
    apply::converge(
        apply::Args {
            target,
            hosts,
            rollout,
            ..apply::Args::default()
        },
        intent,
        global,
    )
    .await
}
