//! The systemd unit, its drop-in and its environment file.

use std::sync::LazyLock;

use minijinja::{Environment as Templates, context};

use super::revision::{self, Revision};
use super::{Desired, File, Kind};
use crate::config::Environment;
use crate::facts::HostFacts;
use crate::systemd;

static TEMPLATES: LazyLock<Templates<'static>> = LazyLock::new(|| {
    let mut templates = Templates::empty();
    for (name, text) in [
        ("unit", include_str!("../../templates/k0s.service")),
        ("drop-in", include_str!("../../templates/env.conf")),
        ("environment", include_str!("../../templates/k0s.env")),
    ] {
        templates
            .add_template(name, text)
            .expect("the templates are valid");
    }
    templates
});

fn fill(name: &str, values: minijinja::Value) -> String {
    let filled = TEMPLATES
        .get_template(name)
        .and_then(|template| template.render(values));
    filled.expect("the templates are valid") + "\n"
}

fn unit(desired: &Desired) -> String {
    let binary = desired.paths.binary();
    let mut argv = vec![binary.to_owned(), desired.role.command().to_owned()];
    argv.extend(desired.flags.argv());
    fill(
        "unit",
        context!(binary => systemd::escape_path(binary), command => systemd::command_line(&argv)),
    )
}

fn environment(variables: &Environment, stamp: &Revision) -> String {
    let mut lines: Vec<String> = variables
        .iter()
        .map(|(name, value)| systemd::assignment(name, value))
        .collect();
    lines.push(systemd::assignment(revision::VARIABLE, &stamp.to_string()));
    fill("environment", context!(assignments => lines.join("\n")))
}

/// The environment file that a host has now, with another stamp.
pub fn restamped(facts: &HostFacts, stamp: &Revision) -> Option<File> {
    let path = systemd::environment_path(facts.paths.service);
    let mut variables = systemd::parse_environment(facts.text(&path)?);
    variables.remove(revision::VARIABLE);
    Some(File::text(
        Kind::Service,
        &path,
        0o600,
        environment(&variables, stamp),
    ))
}

pub(super) fn files(desired: &Desired) -> [File; 3] {
    let service = desired.paths.service;
    let environment_path = systemd::environment_path(service);
    let drop_in = fill("drop-in", context!(path => environment_path.clone()));
    [
        File::text(
            Kind::Service,
            &systemd::unit_path(service),
            0o644,
            unit(desired),
        ),
        File::text(
            Kind::Service,
            &systemd::drop_in_path(service),
            0o644,
            drop_in,
        ),
        File::text(
            Kind::Service,
            &environment_path,
            0o600,
            environment(&desired.environment, &desired.revision),
        ),
    ]
}
