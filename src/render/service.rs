//! The systemd unit, its drop-in and its environment file.

use super::stamp::{self, Stamp};
use super::{Desired, File, FileKind, arguments};
use crate::config::Environment;
use crate::facts::HostFacts;
use crate::k0s::audit;
use crate::systemd;

fn unit(desired: &Desired) -> String {
    let binary = desired.paths.binary();
    let mut argv = vec![binary.to_owned(), desired.role.command().to_owned()];
    argv.extend(desired.flags.argv());
    format!(
        include_str!("../../templates/k0s.service"),
        binary = systemd::escape_path(binary),
        command = systemd::command_line(&argv)
    )
}

fn environment(variables: &Environment, stamp: &Stamp) -> String {
    let mut lines: Vec<String> = variables
        .iter()
        .map(|(name, value)| systemd::assignment(name, value))
        .collect();
    lines.push(systemd::assignment(stamp::VARIABLE, &stamp.to_string()));
    format!(
        include_str!("../../templates/k0s.env"),
        assignments = lines.join("\n")
    )
}

/// The environment file that a host has now, with another stamp.
pub fn restamped(facts: &HostFacts, stamp: &Stamp) -> Option<File> {
    let path = systemd::environment_path(facts.paths.service);
    let mut variables = systemd::parse_environment(facts.text(&path)?);
    variables.remove(stamp::VARIABLE);
    Some(File::text(
        FileKind::Service,
        &path,
        0o600,
        environment(&variables, stamp),
    ))
}

pub(super) fn files(desired: &Desired) -> [File; 3] {
    let service = desired.paths.service;
    let environment_path = systemd::environment_path(service);
    let mut drop_in = format!(
        include_str!("../../templates/env.conf"),
        path = environment_path
    );
    if arguments::has_audit_log(
        desired.config().unwrap_or_default(),
        &desired.paths.data_dir,
    ) {
        drop_in += &format!(
            include_str!("../../templates/audit.conf"),
            directory = audit::DIRECTORY
        );
    }
    [
        File::text(
            FileKind::Service,
            &systemd::unit_path(service),
            0o644,
            unit(desired),
        ),
        File::text(
            FileKind::Service,
            &systemd::drop_in_path(service),
            0o644,
            drop_in,
        ),
        File::text(
            FileKind::Service,
            &environment_path,
            0o600,
            environment(&desired.environment, &desired.stamp),
        ),
    ]
}
