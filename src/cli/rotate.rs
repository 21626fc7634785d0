//! `muster rotate`.

use super::options::{ConnectArgs, Draining, Force, Format, Rollout};
use super::session::Session;
use super::{Error, Global, confirmed};
use crate::plan::{Apply, Command, Rotation};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConnectArgs,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    draining: Draining,
    #[command(flatten)]
    rollout: Rollout,
}

#[derive(clap::Subcommand)]
pub enum RotateCommand {
    /// Replace the key that the Secrets are encrypted with
    #[command(after_help = "Example:\n  muster rotate secrets-key")]
    #[command(args = super::global::flags())]
    SecretsKey(Args),
    /// Replace the cluster's CA, etcd's and the service account key, or extend the CAs
    #[command(after_help = "Example:\n  muster rotate ca --pause")]
    #[command(args = super::global::flags())]
    Ca {
        #[command(flatten)]
        args: Args,
        /// Stop while old and new kubeconfigs both work, so that people can fetch new ones
        #[arg(long)]
        pause: bool,
        /// Only give the CAs later dates, so that old kubeconfigs go on working
        #[arg(long, conflicts_with = "pause")]
        keep_key: bool,
    },
}

/// What is asked before a rotation, and what is said after it.
fn words(rotation: Rotation) -> (&'static str, &'static str) {
    match rotation {
        Rotation::SecretsKey => (
            "Replace the key of the Secrets?",
            "The Secrets have a new key. Take a new backup, as older ones hold the old key.",
        ),
        Rotation::Cas { pauses: true } => (
            "Begin to replace the CAs, and restart every pod?",
            "The rotation is paused, and the old CAs are still trusted. What `muster kubeconfig` prints now \
             goes on working afterwards. `muster rotate ca` finishes the rotation.",
        ),
        Rotation::Cas { pauses: false } => (
            "Replace the CAs, so that older kubeconfigs and service account tokens stop working?",
            "The CAs are replaced. `muster kubeconfig` prints a new kubeconfig. Take a new backup, as older \
             ones hold the old keys.",
        ),
        Rotation::CaDates => (
            "Extend the CAs, and restart every pod?",
            "The CAs are extended. An older kubeconfig works until the old dates in it have passed.",
        ),
    }
}

pub async fn run(command: RotateCommand, global: &Global) -> Result<(), Error> {
    let (args, rotation) = match command {
        RotateCommand::SecretsKey(args) => (args, Rotation::SecretsKey),
        RotateCommand::Ca {
            args,
            keep_key: true,
            ..
        } => (args, Rotation::CaDates),
        RotateCommand::Ca { args, pause, .. } => (args, Rotation::Cas { pauses: pause }),
    };
    let ((question, outcome), rollout) = (words(rotation), &args.rollout);
    let cluster = rollout
        .load(&args.target)
        .map(|cluster| args.draining.laid_over(cluster));
    let command = Command::Apply(Apply {
        rotation: Some(rotation),
        ..Apply::default()
    });
    let work = async |session: &Session| {
        confirmed::carry_out(session, command, rollout, args.force, question).await
    };
    confirmed::in_session(cluster, rollout, global, work).await?;
    if !rollout.dry_run.is_on && rollout.output.format == Format::Text {
        report::prose(outcome);
    }
    Ok(())
}
