//! Which of a process's variables are muster's to manage.

use std::collections::BTreeSet;

use super::stamp::{self, Stamp};
use crate::config::Environment;
use crate::facts::HostFacts;
use crate::systemd::{self, Unit};

/// Only a variable that we, k0sctl or `k0s install` gave the process can be ours to take away.
fn our_variables(facts: &HostFacts, service: &str) -> BTreeSet<String> {
    let mut names = Stamp::running(facts)
        .map(|stamp| stamp.variables)
        .unwrap_or_default();
    for path in [systemd::unit_path(service), systemd::drop_in_path(service)] {
        names.extend(
            Unit::parse(facts.text(&path).unwrap_or_default())
                .environment
                .into_keys(),
        );
    }
    let file = facts
        .text(&systemd::environment_path(service))
        .unwrap_or_default();
    names.extend(systemd::parse_environment(file).into_keys());
    names.remove(stamp::VARIABLE);
    names
}

fn foreign_variables(facts: &HostFacts) -> Environment {
    let mut variables = Environment::new();
    for (_, text) in &facts.drop_ins {
        variables.extend(Unit::parse(text).environment);
    }
    for (_, text) in &facts.environment_files {
        variables.extend(systemd::parse_environment(text));
    }
    variables
}

/// The running process's values for the variables in `desired`, and for those that have left it.
pub fn running(facts: &HostFacts, desired: &Environment) -> Environment {
    let Some(process) = &facts.process else {
        return Environment::new();
    };
    let ours = our_variables(facts, facts.paths.service);
    let foreign = foreign_variables(facts);
    let mut running = process.environment.clone();
    running.retain(|name, value| {
        desired.contains_key(name) || (ours.contains(name) && foreign.get(name) != Some(value))
    });
    running
}
