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
enum Kind {
    /// A long option that takes no value.
    Switch,
    /// A long option that takes one.
    Valued,
    Short,
    Unknown,
}

fn kind_of(name: &str, known: &[&Arg]) -> Kind {
    match known.iter().find(|option| option.get_long() == Some(name)) {
        Some(option) if option.get_action().takes_values() => Kind::Valued,
        Some(_) => Kind::Switch,
        None if name.len() == 1 => Kind::Short,
        None => Kind::Unknown,
    }
}

/// The same arguments, spelt as clap expects them.
pub fn normalise(arguments: Vec<OsString>, command: &Command) -> Vec<OsString> {
    let known = all_arguments(command);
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
        expects_value = kind == Kind::Valued && assignment.is_empty();
        match (kind, assignment) {
            (Kind::Switch, "=false" | "=0") => {}
            (Kind::Switch, "=true" | "=1") => result.push(format!("--{name}").into()),
            (Kind::Switch | Kind::Valued, _) => result.push(format!("--{name}{assignment}").into()),
            (Kind::Short, _) => result.push(format!("-{name}{assignment}").into()),
            (Kind::Unknown, _) => result.push(argument),
        }
    }
    result
}
