//! Accepts what k0sctl's argument parser does and clap does not: `-config`, `--c` and `--force=true`.

use std::ffi::OsString;

use clap::{Arg, Command};

fn all_arguments(command: &Command) -> Vec<&Arg> {
    command
        .get_arguments()
        .chain(command.get_subcommands().flat_map(all_arguments))
        .collect()
}

/// What the name in an argument stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ArgumentKind {
    /// A long option that takes no value.
    Switch,
    /// A long option that takes one, and only after `=`.
    OptionallyValued,
    /// A long option that needs a value.
    Valued,
    Short,
    Unknown,
}

fn kind_of(name: &str, known: &[&Arg]) -> ArgumentKind {
    match known.iter().find(|option| option.get_long() == Some(name)) {
        Some(option) if option.is_require_equals_set() => ArgumentKind::OptionallyValued,
        Some(option) if option.get_action().takes_values() => ArgumentKind::Valued,
        Some(_) => ArgumentKind::Switch,
        None if name.len() == 1 => ArgumentKind::Short,
        None => ArgumentKind::Unknown,
    }
}

/// Keeps the environment from turning these switches on.
fn without_variables(command: Command, switches: &[String]) -> Command {
    let is_off = |arg: &Arg| switches.iter().any(|name| arg.get_long() == Some(name));
    command
        .mut_args(|arg| if is_off(&arg) { arg.env(None) } else { arg })
        .mut_subcommands(|inner| without_variables(inner, switches))
}

/// The arguments as clap expects them, and the command that reads them so.
pub fn normalise(arguments: Vec<OsString>, command: Command) -> (Vec<OsString>, Command) {
    let known = all_arguments(&command);
    let mut turned_off = Vec::new();
    let mut result = Vec::new();
    let mut expects_value = false;
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        // What follows is another program's.
        if text == "--" {
            result.push(argument);
            result.extend(arguments);
            break;
        }
        if expects_value || !text.starts_with('-') {
            result.push(argument);
            expects_value = false;
            continue;
        }
        let (name, assignment) = text.split_at(text.find('=').unwrap_or(text.len()));
        let name = name.trim_start_matches('-');
        let kind = kind_of(name, &known);
        expects_value = kind == ArgumentKind::Valued && assignment.is_empty();
        match (kind, assignment) {
            (ArgumentKind::Switch, "=false" | "=False" | "=FALSE" | "=f" | "=F" | "=0") => {
                turned_off.push(name.to_owned())
            }
            (ArgumentKind::Switch, "=true" | "=True" | "=TRUE" | "=t" | "=T" | "=1") => {
                result.push(format!("--{name}").into())
            }
            (ArgumentKind::Switch | ArgumentKind::OptionallyValued | ArgumentKind::Valued, _) => {
                result.push(format!("--{name}{assignment}").into())
            }
            (ArgumentKind::Short, _) => result.push(format!("-{name}{assignment}").into()),
            (ArgumentKind::Unknown, _) => result.push(argument),
        }
    }
    (result, without_variables(command, &turned_off))
}
