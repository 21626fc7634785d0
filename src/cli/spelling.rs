//! Accepts what k0sctl's argument parser does and clap does not: `-config`, `--c` and `--force=true`.

use std::ffi::OsString;

use clap::{Arg, Command};

fn all_arguments(command: &Command) -> Vec<&Arg> {
    command
        .get_arguments()
        .chain(command.get_subcommands().flat_map(all_arguments))
        .collect()
}

pub fn normalise(arguments: Vec<OsString>, command: &Command) -> Vec<OsString> {
    let known = all_arguments(command);
    let long = |name: &str| {
        known
            .iter()
            .find(|argument| argument.get_long() == Some(name))
    };
    let (mut result, mut is_value) = (Vec::new(), false);
    for argument in arguments {
        let Some(text) = argument
            .to_str()
            .filter(|text| text.starts_with('-') && !is_value)
        else {
            result.push(argument);
            is_value = false;
            continue;
        };
        let (name, value) = text
            .split_once('=')
            .map_or((text, None), |(name, value)| (name, Some(value)));
        let name = name.trim_start_matches('-');
        let is_switch = long(name).is_some_and(|argument| !argument.get_action().takes_values());
        is_value = long(name).is_some() && !is_switch && value.is_none();
        let rest = value.map(|value| format!("={value}")).unwrap_or_default();
        match value {
            Some("false" | "0") if is_switch => {}
            Some("true" | "1") if is_switch => result.push(format!("--{name}").into()),
            _ if long(name).is_some() => result.push(format!("--{name}{rest}").into()),
            _ if name.len() == 1 => result.push(format!("-{name}{rest}").into()),
            _ => result.push(argument),
        }
    }
    result
}
