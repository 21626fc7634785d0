//! The file's mistakes: a new one is refused, and one that the cluster runs with is only pointed out.

use serde_json::Value;

use super::{Code, Findings, Inputs};
use crate::config::Host;
use crate::config::mistakes::Subject;
use crate::facts::HostFacts;
use crate::k0s::{Flags, config as k0s_config, schema};

fn workers(inputs: Inputs<'_>) -> impl Iterator<Item = &Host> {
    let hosts = inputs.cluster.hosts.iter();
    hosts.filter(|host| host.role.runs_pods() && !host.reset)
}

/// Whether a worker runs with such flags, or none is to get them from this run.
fn is_no_new_flag(inputs: Inputs, has: impl Fn(&Flags) -> bool) -> bool {
    let joined = workers(inputs).filter_map(|host| {
        inputs
            .observed
            .facts(host.id)
            .filter(|facts| facts.joined())
    });
    joined.filter_map(HostFacts::flags).any(|flags| has(&flags))
        || !workers(inputs).any(|host| inputs.works_on(host.id) && has(&host.flags))
}

fn is_in_use(subject: &Subject, inputs: Inputs, configs: &[Value]) -> bool {
    let mut configs = configs.iter();
    match subject {
        Subject::Setting(problem) => configs.any(|config| {
            let problems = schema::problems(config, inputs.cluster.schema_target());
            problems.iter().any(|old| old.is_like(problem))
        }),
        Subject::ChartValues(values) => configs
            .flat_map(|config| k0s_config::items(config, k0s_config::CHARTS))
            .any(|chart| chart["values"] == **values),
        Subject::HostInRange(host, range) => {
            inputs.observed.facts(*host).is_none_or(HostFacts::joined)
                && configs.any(|config| schema::ranges(config).contains(range))
        }
        Subject::Label(key, value) => is_no_new_flag(inputs, |flags| {
            flags
                .node_labels()
                .contains(&(key.as_str(), value.as_str()))
        }),
        Subject::Layout => false,
        Subject::Profile(name) => {
            is_no_new_flag(inputs, |flags| flags.text("profile") == Some(name))
                && !configs.any(|config| k0s_config::profile_names(config).contains(&name.as_str()))
        }
    }
}

pub(super) fn check(inputs: Inputs, findings: &mut Findings) {
    let (mistakes, observed) = (&inputs.cluster.mistakes, inputs.observed);
    if mistakes.is_empty() {
        return;
    }
    let on_disk = observed
        .joined_controllers()
        .map(|(_, facts)| facts.k0s_config().unwrap_or_default());
    let in_backup = observed
        .local
        .archive
        .as_ref()
        .and_then(|archive| archive.config.as_ref());
    let mut configs: Vec<Value> = on_disk.collect();
    configs.extend(observed.cluster_config.value().cloned());
    configs.extend(in_backup.map(schema::normalised));
    for mistake in mistakes {
        let (place, message) = (&mistake.place, &mistake.message);
        if is_in_use(&mistake.subject, inputs, &configs) {
            findings.add(Code::MistakeInUse.about_cluster(format!(
                "{place}: the cluster runs with this already, but {message}"
            )));
        } else {
            findings.add(Code::Mistake.about_cluster(format!("{place}: {message}")));
        }
    }
}
