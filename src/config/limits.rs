//! What the kernel lets a program be started with. Past these limits `execve` fails, and k0s would
//! find that out only at its restart.

use super::Environment;
use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use crate::k0s::Flags;

const KIB: usize = 1024;
/// `MAX_ARG_STRLEN`: one argument, or one `NAME=value`, with the NUL that ends it.
const ONE_STRING: usize = 128 * KIB;
/// All of them get a quarter of an 8 MiB stack. The stamp and systemd's own variables share that.
const ALL_STRINGS: usize = 2048 * KIB - ONE_STRING - 16 * KIB;
/// Each string also takes its NUL and a pointer.
const OVERHEAD: usize = 9;
/// The stamp is one string, and lists the variables' names beside the marks of the files.
const ALL_NAMES: usize = 96 * KIB;
/// systemd reads lines of up to 1 MiB, and an escape makes four bytes of one.
const COMMAND_LINE: usize = 250 * KIB;

/// Checks one argument, or one `NAME=value`, of this many bytes.
pub fn check_string(what: &str, length: usize, node: &YamlNode, found: &mut Diagnostics) {
    if length >= ONE_STRING {
        let problem = format!(
            "{what} takes {length} bytes, and Linux starts no program with more than {}; put it under `files`",
            ONE_STRING - 1
        );
        found.error(&node.place, problem);
    }
}

/// Checks a list of commands, each of which is one argument of a shell.
pub fn check_commands(commands: &[String], list: &YamlNode, found: &mut Diagnostics) {
    for (position, command) in commands.iter().enumerate() {
        check_string("this command", command.len(), list.item(position), found);
    }
}

/// Checks all that a host's k0s is started with.
pub fn check_service(
    flags: &Flags,
    environment: &Environment,
    host: &YamlNode,
    found: &mut Diagnostics,
) {
    let (flags_at, variables_at) = (host.at("installFlags"), host.at("environment"));
    let mut arguments = 0;
    for argument in flags.argv() {
        let name = argument.split('=').next().unwrap_or_default();
        check_string(&format!("`{name}`"), argument.len(), flags_at, found);
        arguments += argument.len() + OVERHEAD;
    }
    let names: usize = environment.keys().map(|name| name.len() + 2).sum();
    let values: usize = environment
        .values()
        .map(|value| value.len() + OVERHEAD)
        .sum();
    for (what, size, limit, node) in [
        ("the flags", arguments, COMMAND_LINE, flags_at),
        ("the variables' names", names, ALL_NAMES, variables_at),
        (
            "the flags and variables",
            arguments + names + values,
            ALL_STRINGS,
            variables_at,
        ),
    ] {
        if size > limit {
            let problem = format!("{what} take {size} bytes, and k0s can be started with {limit}");
            found.error(&node.place, problem);
        }
    }
}
