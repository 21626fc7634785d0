//! Which of a process's variables are muster's to manage.

use std::collections::BTreeSet;

use super::stamp::{self, Stamp};
use crate::config::Environment;
use crate::facts::HostFacts;
use crate::systemd::{self, Unit};

/// The variables that we, k0sctl or `k0s install` have written for the service.
pub fn installed(facts: &HostFacts) -> Environment {
    let (service, mut variables) = (facts.paths.service, Environment::new());
    for path in [systemd::unit_path(service), systemd::drop_in_path(service)] {
        variables.extend(Unit::parse(facts.text(&path).unwrap_or_default()).environment);
    }
    let file = facts.text(&systemd::environment_path(service));
    variables.extend(systemd::parse_environment(file.unwrap_or_default()));
    variables.remove(stamp::VARIABLE);
    variables
}

/// Only a variable that one of those gave the process can be ours to take away.
fn our_variables(facts: &HostFacts) -> BTreeSet<String> {
    let mut names = Stamp::running(facts)
        .map(|stamp| stamp.variables)
        .unwrap_or_default();
    names.extend(installed(facts).into_keys());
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
    let ours = our_variables(facts);
    let foreign = foreign_variables(facts);
    let mut running = process.environment.clone();
    running.retain(|name, value| {
        desired.contains_key(name) || (ours.contains(name) && foreign.get(name) != Some(value))
    });
    running
}
