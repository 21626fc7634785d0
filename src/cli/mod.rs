//! The command line: arguments in, an exit status out. Each command has a file.

mod apply;
mod backup;
mod completion;
mod config;
mod error;
mod exec;
mod fetch;
mod fleet;
mod help;
mod history;
mod init;
mod kubeconfig;
mod logs;
mod options;
mod origin;
mod patch;
mod plan;
mod rebuild;
mod render;
mod reset;
mod restart;
mod session;
mod spelling;
mod status;
mod validate;
mod version;

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::history::Origin;
use crate::report;
use error::Error;

/// Builds and maintains k0s clusters over SSH, from a k0sctl.yaml
#[derive(Parser)]
#[command(
    name = "muster",
    version,
    after_help = "Example:\n  muster init 10.0.0.1 10.0.0.2 > k0sctl.yaml && muster apply"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// Log every operation to standard error
    #[arg(short, long, global = true, env = "DEBUG", value_parser = FalseyValueParser::new(), hide_env_values = true)]
    debug: bool,
    /// The same as --debug
    #[arg(long, global = true, env = "TRACE", value_parser = FalseyValueParser::new(), hide = true)]
    trace: bool,
    /// Show values that are otherwise masked
    #[arg(long, global = true)]
    no_redact: bool,
    /// Stop after this long, as on Ctrl-C; 0 means no limit
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[arg(skip)]
    origin: Origin,
}

#[derive(Subcommand)]
enum Command {
    /// Create the cluster, or bring it in line with the file
    #[command(after_help = "Example:\n  muster apply -c k0sctl.yaml --kubeconfig-out kubeconfig")]
    Apply(apply::Args),
    /// Show what apply would do, and why
    #[command(after_help = "Example:\n  muster plan --detailed-exitcode --out reviewed.json")]
    Plan(plan::Args),
    /// Check the file, offline
    #[command(after_help = "Example:\n  muster validate --k0s-version v1.34.3+k0s.0")]
    Validate(validate::Args),
    /// Write each host's files, or the file for k0sctl, offline
    #[command(after_help = "Example:\n  muster render --out rendered")]
    Render(render::Args),
    /// Download k0s and its images, for a site without internet
    #[command(after_help = "Example:\n  muster fetch --arch amd64,arm64")]
    Fetch(fetch::Args),
    /// Show each host's health, version, drift, certificate expiry and pending reboot
    #[command(after_help = "Example:\n  muster status -o json")]
    Status(status::Args),
    /// Restart, patch or reboot hosts in rollout order
    #[command(
        after_help = "Example:\n  muster restart --run 'apt-get -y dist-upgrade' --reboot-if-needed"
    )]
    Restart(restart::Args),
    /// Run a shell command as root on many hosts at once
    #[command(after_help = "Example:\n  muster exec --hosts worker -- uname -r")]
    Exec(exec::Args),
    /// Show k0s's journal from many hosts, merged by time
    #[command(
        after_help = "Example:\n  muster logs --hosts worker --component kubelet --since 10m"
    )]
    Logs(logs::Args),
    /// Show who ran what, when, and how it ended
    #[command(after_help = "Example:\n  muster history --last 5")]
    History(history::Args),
    /// Edit the file in place, keeping its comments and layout
    #[command(after_help = "Example:\n  muster patch --hosts worker --add-flag=--debug --apply")]
    Patch(patch::Args),
    /// Remove k0s and its data from the hosts
    #[command(after_help = "Example:\n  muster reset --keep /var/lib/k0s/images")]
    Reset(reset::Args),
    /// Reset and apply, keeping the objects and files that are marked orphan
    #[command(after_help = "Example:\n  muster rebuild --keep-ca --force")]
    Rebuild(rebuild::Args),
    /// Save a backup of the cluster's state
    #[command(after_help = "Example:\n  muster backup -o cluster.tar.gz")]
    Backup(backup::Args),
    /// Print or merge a kubeconfig, the administrator's or a short-lived one
    #[command(
        after_help = "Example:\n  muster kubeconfig --merge\n  muster kubeconfig --issue ann --group dev --expires 8h > ann.yaml"
    )]
    Kubeconfig(kubeconfig::Args),
    /// Print a new k0sctl.yaml
    #[command(
        after_help = "Example:\n  muster init -C 1 root@10.0.0.1 root@10.0.0.2 > k0sctl.yaml"
    )]
    Init(init::Args),
    /// Work with a cluster's dynamic configuration
    #[command(subcommand, after_help = "Example:\n  muster config edit")]
    Config(config::Command),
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

async fn run(command: Command, global: &Global) -> Result<ExitCode, Error> {
    let done = match command {
        Command::Plan(args) => return plan::run(args, global).await,
        Command::Apply(args) => apply::run(args, global).await,
        Command::Validate(args) => validate::run(&args),
        Command::Render(args) => render::run(&args),
        Command::Fetch(args) => fetch::run(&args).await,
        Command::Status(args) => status::run(args, global).await,
        Command::Restart(args) => restart::run(args, global).await,
        Command::Exec(args) => exec::run(args, global).await,
        Command::Logs(args) => logs::run(args, global).await,
        Command::History(args) => history::run(args, global).await,
        Command::Patch(args) => patch::run(args, global).await,
        Command::Reset(args) => reset::run(args, global).await,
        Command::Rebuild(args) => rebuild::run(args, global).await,
        Command::Backup(args) => backup::run(args, global).await,
        Command::Kubeconfig(args) => kubeconfig::run(args, global).await,
        Command::Init(args) => init::run(&args),
        Command::Config(command) => config::run(command, global).await,
        Command::Version(args) => version::run(&args).await,
        Command::Completion(args) => completion::run(&args, self::command()),
        Command::Schema => {
            report::out(format!("{:#}", crate::config::schema()));
            Ok(())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn command() -> clap::Command {
    help::trimmed(Cli::command())
}

fn parse() -> Result<Cli, clap::Error> {
    let command = command();
    let arguments = spelling::normalise(std::env::args_os().collect(), &command);
    let matches = command.clone().try_get_matches_from(arguments)?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.global.origin = origin::of(&command, &matches);
    Ok(cli)
}

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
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
    report::log::init(cli.global.debug || cli.global.trace);
    if cli.global.no_redact {
        crate::secret::reveal();
    }
    // This fails only if a provider is installed already.
    let _ = crate::host::crypto().install_default();
    let result = tokio::runtime::Runtime::new()
        .map_err(Error::io("the runtime"))
        .and_then(|runtime| {
            let result = runtime.block_on(run(cli.command, &cli.global));
            // A question may still be waiting for its answer.
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(|error| {
        report::err(error.explain());
        ExitCode::FAILURE
    })
}
