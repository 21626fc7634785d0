//! `muster restart`: an apply in which the selected hosts restart whether or not they changed.

use super::options::{ConnectArgs, Draining, Hosts, Rollout, Window};
use super::{Error, Global, apply};
use crate::plan::Intent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConnectArgs,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    draining: Draining,
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    window: Window,
    /// Run this shell command as root on each host, while it is fully drained
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    run: Option<String>,
    /// Reboot each host, and not only k0s
    #[arg(long)]
    reboot: bool,
    /// Reboot only a host that needs it, as for a new kernel, or that cannot tell
    #[arg(long, conflicts_with = "reboot")]
    reboot_if_needed: bool,
    /// Skip the hosts that an unfinished run has done, or with =false do them again; needed after six hours
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    resume: Option<bool>,
}

/// An empty one is most likely a variable that was not set.
fn command(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("the command is empty"),
        _ => Ok(text.to_owned()),
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let intent = Intent {
        restart: true,
        reboot: args.reboot,
        reboot_if_needed: args.reboot_if_needed,
        resume: args.resume,
        ..Intent::default()
    };
    let args = apply::Args {
        target: args.target,
        hosts: args.hosts,
        draining: args.draining,
        rollout: args.rollout,
        window: args.window,
        run: args.run,
        ..apply::Args::default()
    };
    apply::converge(args, intent, global).await
}
