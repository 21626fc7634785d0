//! Keeps out of each command's help the flags that it accepts, as k0sctl does, and does not heed.

use clap::{Arg, Command};

const OFFLINE: &str = "debug timeout";
const WITHOUT_A_FILE: &str = "debug timeout no_redact";

/// By the names of the fields.
fn unheeded(command: &str) -> &'static str {
    match command {
        "apply" | "restart" | "patch" => "force",
        "plan" | "status" => "force dry_run",
        "validate" | "render" => OFFLINE,
        "reset" => "k0s_version",
        "rebuild" => "no_drain evict_taint",
        "backup" | "exec" => "force k0s_version",
        "logs" => "force dry_run k0s_version",
        "kubeconfig" | "config edit" => "force k0s_version concurrency",
        "history" | "config status" => "force dry_run k0s_version concurrency",
        "init" | "schema" | "version" | "completion" => WITHOUT_A_FILE,
        _ => "",
    }
}

fn trim(mut command: Command, path: &str, globals: &[Arg]) -> Command {
    let is_unheeded = |arg: &Arg| unheeded(path).split(' ').any(|id| arg.get_id() == id);
    // A command's own copy of a global flag takes the place of the one that it would inherit.
    command = command
        .args(globals.iter().filter(|arg| is_unheeded(arg)))
        .mut_args(|arg| {
            if is_unheeded(&arg) {
                arg.hide(true)
            } else {
                arg
            }
        });
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        trim(inner, path.trim_start(), globals)
    })
}

pub fn trimmed(command: Command) -> Command {
    let globals: Vec<Arg> = command.get_arguments().cloned().collect();
    trim(command, "", &globals)
}
