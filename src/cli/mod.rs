//! The command line: arguments in, an exit status out. Each command has a file.

mod apply;
mod archive;
mod backup;
mod completion;
mod config;
mod confirmed;
mod drain;
mod error;
mod etcd;
mod exec;
mod fetch;
mod fleet;
mod global;
mod history;
mod init;
mod kubeconfig;
mod logs;
mod new_cluster;
mod options;
mod origin;
mod patch;
mod plan;
mod private_file;
mod rebuild;
mod render;
mod reset;
mod restart;
mod restore;
mod rotate;
mod session;
mod spelling;
mod status;
mod until;
mod validate;
mod version;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::report;
use error::Error;
use global::Global;
use options::{k0sctl_duration, k0sctl_switch};

/// Builds and maintains k0s clusters over SSH, from a k0sctl.yaml
#[derive(Parser)]
#[command(
    name = "muster",
    version,
    args = global::flags(),
    after_help = "Example:\n  muster init 10.0.0.1 10.0.0.2 > k0sctl.yaml && muster apply"
)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Create the cluster, or bring it in line with the file
    #[command(after_help = "Example:\n  muster apply -c k0sctl.yaml --kubeconfig-out kubeconfig")]
    #[command(args = global::flags(), args = [k0sctl_switch("force"), k0sctl_duration("retry-interval")])]
    Apply(apply::Args),
    /// Show what apply would do, and why
    #[command(after_help = "Example:\n  muster plan --detailed-exitcode --out reviewed.json")]
    #[command(args = global::flags())]
    Plan(plan::Args),
    /// Check the file, offline
    #[command(after_help = "Example:\n  muster validate --k0s-version v1.34.3+k0s.0")]
    #[command(arg = global::no_redact())]
    Validate(validate::Args),
    /// Write each host's files, or the file for k0sctl, offline
    #[command(after_help = "Example:\n  muster render --out rendered")]
    #[command(arg = global::no_redact())]
    Render(render::Args),
    /// Download k0s and its images, for a site without internet
    #[command(after_help = "Example:\n  muster fetch --arch amd64,arm64")]
    #[command(args = global::flags())]
    Fetch(fetch::Args),
    /// Say whether the cluster is healthy and if not why, with each host's version and drift
    #[command(after_help = "Example:\n  muster status --check")]
    #[command(args = global::flags())]
    Status(status::Args),
    /// Restart, patch or reboot hosts in rollout order
    #[command(
        after_help = "Example:\n  muster restart --run 'apt-get -y dist-upgrade' --reboot-if-needed"
    )]
    #[command(args = global::flags())]
    Restart(restart::Args),
    /// Move a node's pods away without a gap, and hold it out of service
    #[command(after_help = "Example:\n  muster drain --hosts web-3 --reason 'new disk'")]
    #[command(args = global::flags())]
    Drain(drain::DrainArgs),
    /// Check that held nodes run pods, and put them back into service
    #[command(after_help = "Example:\n  muster uncordon --hosts web-3")]
    #[command(args = global::flags())]
    Uncordon(drain::CommonArgs),
    /// Run a shell command as root on many hosts at once
    #[command(after_help = "Example:\n  muster exec --hosts worker -- uname -r")]
    #[command(args = global::flags())]
    Exec(exec::Args),
    /// Show k0s's journal from many hosts, merged by time
    #[command(
        after_help = "Example:\n  muster logs --hosts worker --component kubelet --since 10m"
    )]
    #[command(args = global::flags())]
    Logs(logs::Args),
    /// Show who ran what, when, and how it ended
    #[command(after_help = "Example:\n  muster history --last 5")]
    #[command(args = global::flags())]
    History(history::Args),
    /// Edit the file in place, keeping its comments and layout
    #[command(after_help = "Example:\n  muster patch --hosts worker --add-flag=--debug --apply")]
    #[command(args = global::flags())]
    Patch(patch::Args),
    /// Remove k0s and its data from the hosts
    #[command(after_help = "Example:\n  muster reset --keep /var/lib/k0s/images")]
    #[command(args = global::flags(), args = [k0sctl_duration("default-timeout"), k0sctl_duration("retry-interval")])]
    Reset(reset::Args),
    /// Reset and apply, keeping the objects and files that are marked orphan
    #[command(after_help = "Example:\n  muster rebuild --keep-ca --force")]
    #[command(args = global::flags())]
    Rebuild(rebuild::Args),
    /// Save a backup of the cluster's state, list the stored ones, or prove that one restores
    #[command(
        after_help = "Example:\n  muster backup -o cluster.tar.gz\n  muster backup --verify latest"
    )]
    #[command(args = global::flags(), args = [k0sctl_switch("force"), k0sctl_duration("default-timeout"), k0sctl_duration("retry-interval")])]
    Backup(backup::Args),
    /// Put the cluster back to a backup, with its workers and pods left running
    #[command(after_help = "Example:\n  muster restore latest")]
    #[command(args = global::flags())]
    Restore(restore::RestoreArgs),
    /// Bring back a lost quorum, or a site with new addresses, from the best survivor
    #[command(after_help = "Example:\n  muster recover --lost 10.0.0.2,10.0.0.3")]
    #[command(args = global::flags())]
    Recover(restore::RecoverArgs),
    /// Look after the cluster's etcd
    #[command(subcommand, after_help = "Example:\n  muster etcd defrag")]
    #[command(args = global::flags())]
    Etcd(etcd::EtcdCommand),
    /// Replace the key of the Secrets, or the cluster's CAs, in rolling restarts
    #[command(subcommand, after_help = "Example:\n  muster rotate secrets-key")]
    #[command(args = global::flags())]
    Rotate(rotate::RotateCommand),
    /// Print or merge a kubeconfig, the administrator's or a short-lived one
    #[command(
        after_help = "Example:\n  muster kubeconfig --merge\n  muster kubeconfig --issue ann --group dev --expires 8h --merge ann.yaml"
    )]
    #[command(args = global::flags(), args = [k0sctl_switch("force"), k0sctl_duration("default-timeout"), k0sctl_duration("retry-interval")])]
    Kubeconfig(kubeconfig::Args),
    /// Print a k0sctl.yaml for new hosts, or for a running cluster
    #[command(
        after_help = "Example:\n  muster init -C 1 root@10.0.0.1 root@10.0.0.2 > k0sctl.yaml"
    )]
    #[command(args = global::flags())]
    Init(init::Args),
    /// Work with a cluster's dynamic configuration
    #[command(subcommand, after_help = "Example:\n  muster config edit")]
    #[command(args = global::flags())]
    Config(config::ConfigCommand),
    /// Print the file's JSON Schema, for editors
    #[command(after_help = "Example:\n  muster schema > k0sctl.schema.json")]
    Schema,
    /// Print muster's version, or the newest of k0s
    #[command(after_help = "Example:\n  muster version --k0s")]
    Version(version::Args),
    /// Print shell completions, or write the man pages
    #[command(after_help = "Example:\n  muster completion --shell zsh > _muster")]
    Completion(completion::Args),
}

async fn run(command: CliCommand, global: &Global) -> Result<ExitCode, Error> {
    let done = match command {
        CliCommand::Plan(args) => return plan::run(args, global).await,
        CliCommand::Apply(args) => apply::run(args, global).await,
        CliCommand::Validate(args) => validate::run(&args),
        CliCommand::Render(args) => render::run(&args),
        CliCommand::Fetch(args) => fetch::run(&args, global).await,
        CliCommand::Status(args) => status::run(args, global).await,
        CliCommand::Restart(args) => restart::run(args, global).await,
        CliCommand::Exec(args) => exec::run(args, global).await,
        CliCommand::Logs(args) => logs::run(args, global).await,
        CliCommand::History(args) => history::run(args, global).await,
        CliCommand::Patch(args) => patch::run(args, global).await,
        CliCommand::Drain(args) => drain::drain(args, global).await,
        CliCommand::Uncordon(args) => drain::uncordon(args, global).await,
        CliCommand::Reset(args) => reset::run(args, global).await,
        CliCommand::Rebuild(args) => rebuild::run(args, global).await,
        CliCommand::Backup(args) => backup::run(args, global).await,
        CliCommand::Restore(args) => restore::restore(args, global).await,
        CliCommand::Recover(args) => restore::recover(args, global).await,
        CliCommand::Etcd(command) => etcd::run(command, global).await,
        CliCommand::Rotate(command) => rotate::run(command, global).await,
        CliCommand::Kubeconfig(args) => kubeconfig::run(args, global).await,
        CliCommand::Init(args) => init::run(&args, global).await,
        CliCommand::Config(command) => config::run(command, global).await,
        CliCommand::Version(args) => version::run(&args).await,
        CliCommand::Completion(args) => completion::run(&args, Cli::command()),
        CliCommand::Schema => {
            report::out(format!("{:#}", crate::config::file::whole_schema()));
            Ok(())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn parse() -> Result<(CliCommand, Global), clap::Error> {
    let (arguments, command) = spelling::normalise(std::env::args_os().collect(), Cli::command());
    let matches = command.clone().try_get_matches_from(arguments)?;
    let global = Global::of(&matches, origin::of(&command, &matches));
    Ok((Cli::from_arg_matches(&matches)?.command, global))
}

pub fn main() -> ExitCode {
    let (command, global) = match parse() {
        Ok(parsed) => parsed,
        Err(error) => {
            let _ = error.print();
            // clap would give 2, which is `plan --detailed-exitcode`'s word for changes.
            return if error.use_stderr() {
                ExitCode::FAILURE
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    report::choose_colours();
    report::log::init(global.debug);
    if global.no_redact {
        crate::secret::reveal();
    }
    // This fails only if a provider is installed already.
    let _ = crate::host::crypto().install_default();
    let result = tokio::runtime::Runtime::new()
        .map_err(Error::io("the runtime"))
        .and_then(|runtime| {
            let result = runtime.block_on(run(command, &global));
            // A question may still be waiting for its answer.
            runtime.shutdown_background();
            result
        });
    let result = result.and_then(|status| match report::output_error() {
        Some(error) => Err(Error::failed(format!("standard output: {error}"))),
        None => Ok(status),
    });
    result.unwrap_or_else(|error| {
        report::err(error.explain());
        ExitCode::FAILURE
    })
}
