//! `muster restart`: an apply in which the selected hosts take a turn whether or not they changed.

use super::apply::{self, Manner};
use super::session::{Hosts, Target};
use super::{Error, Global};
use crate::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    manner: Manner,
    /// Reboot each host in its turn
    #[arg(long)]
    reboot: bool,
}

pub async fn run(
    Args {
        target,
        hosts,
        manner,
        reboot,
    }: Args,
    global: &Global,
) -> Result<(), Error> {
    apply::converge(
        apply::Args {
            target,
            hosts,
            manner,
            ..apply::Args::default()
        },
        Intent {
            restart: true,
            reboot,
            ..Intent::default()
        },
        global,
    )
    .await
}
