//! `muster completion`: what is generated from the command line's own definition.

use std::path::PathBuf;

use clap_complete::Shell;

use super::Error;
use crate::report;

/// The arguments of `muster completion`.
#[derive(clap::Args)]
pub struct Args {
    /// bash, zsh or fish, or a path to one
    #[arg(
        short,
        long,
        env = "SHELL",
        default_value = "bash",
        hide_env_values = true
    )]
    shell: PathBuf,
    /// Write the man pages into this directory instead
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn run(args: &Args, mut command: clap::Command) -> Result<(), Error> {
    if let Some(directory) = &args.man {
        return std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(command, directory))
            .map_err(Error::io(directory.display()));
    }
    let Some(shell) = Shell::from_shell_path(&args.shell) else {
        return Err(Error::usage(format!(
            "no completions for {}; there are for bash, zsh and fish",
            args.shell.display()
        )));
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "muster", &mut script);
    report::out_unmasked(&String::from_utf8_lossy(&script));
    Ok(())
}
