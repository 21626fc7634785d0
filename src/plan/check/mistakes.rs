//! The file's mistakes: a new one is refused, and one that the cluster runs with is only pointed out.

use serde_json::Value;

use crate::config::{Cluster, Host, Mistake, MistakeSubject, Place};
use crate::facts::HostFacts;
use crate::k0s::{Flags, Role, Version, config as k0s_config, refusals, schema, table};
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings, Inputs};

/// Whether a host runs with such flags, or none is to get them from this run.
fn is_no_new_flag(inputs: Inputs, has: impl Fn(&Flags, Role) -> bool) -> bool {
    let hosts = || inputs.cluster.hosts.iter().filter(|host| !host.reset);
    let runs_with = |host: &Host| {
        let flags = inputs.observed.joined(host.id).and_then(HostFacts::flags);
        flags.is_some_and(|flags| has(flags, host.role))
    };
    hosts().any(runs_with)
        || !hosts().any(|host| inputs.works_on(host.id) && has(&host.flags, host.role))
}

fn is_in_use(
    subject: &MistakeSubject,
    inputs: Inputs,
    version: Option<&Version>,
    configs: &[Value],
) -> bool {
    let mut configs = configs.iter();
    match subject {
        MistakeSubject::Setting(problem) => configs.any(|config| {
            let problems = schema::problems(
                config,
                schema::SchemaTarget {
                    version,
                    ..inputs.cluster.schema_target()
                },
            );
            problems.iter().any(|old| old.is_like(problem))
        }),
        MistakeSubject::ChartValues(values) => configs
            .flat_map(|config| k0s_config::items(config, k0s_config::CHARTS))
            .any(|chart| chart["values"] == **values),
        MistakeSubject::HostInRange(host, range) => {
            inputs.observed.facts(*host).is_none_or(HostFacts::joined)
                && configs.any(|config| schema::ranges(config).contains(range))
        }
        MistakeSubject::Flag(refusal) => is_no_new_flag(inputs, |flags, role| {
            refusals::of(flags, role, inputs.cluster.version.as_ref()).contains(refusal)
        }),
        MistakeSubject::Layout => false,
        MistakeSubject::UnicastSource => {
            let mut instances =
                configs.flat_map(|config| k0s_config::items(config, k0s_config::VRRP_INSTANCES));
            inputs.observed.joined_controllers().count() > 1
                && instances.clone().next().is_some()
                && instances.all(|instance| {
                    k0s_config::items(inputs.cluster.config(), k0s_config::VRRP_INSTANCES)
                        .contains(instance)
                })
        }
        MistakeSubject::Profile(name) => {
            is_no_new_flag(inputs, |flags, role| {
                role.runs_pods() && flags.text("profile") == Some(name)
            }) && !configs.any(|config| k0s_config::profile_names(config).contains(&name.as_str()))
        }
    }
}

/// The file's mistakes on `version`. Where the file names none, its k0s.yaml was read with no version in mind.
fn on_version(cluster: &Cluster, version: Option<&Version>) -> Vec<Mistake> {
    let mut mistakes = cluster.mistakes.clone();
    if cluster.version.is_some() || version.is_none() || !cluster.gives_settings() {
        return mistakes;
    }
    let mut problems = schema::problems(
        cluster.config(),
        schema::SchemaTarget {
            version,
            ..cluster.schema_target()
        },
    );
    mistakes.retain(|mistake| match &mistake.subject {
        MistakeSubject::Setting(known) => {
            problems
                .extract_if(.., |problem| problem.path == known.path)
                .count()
                > 0
        }
        _ => true,
    });
    mistakes.extend(problems.into_iter().map(|problem| Mistake {
        place: Place::file(&problem.path.join(".")),
        message: problem.message.clone(),
        subject: MistakeSubject::Setting(problem),
    }));
    mistakes
}

/// A rebuild has the file judged by the cluster that it replaces, and a hop by the whole upgrade.
pub fn check(scope: &Scope) -> Findings {
    if !scope.diff.purpose.is_apply() {
        return Findings::default();
    }
    judge(scope.inputs, scope.version())
}

/// `version` is the one that the controllers are going to run.
pub fn judge(inputs: Inputs, version: Option<&Version>) -> Findings {
    let (mistakes, observed) = (&on_version(inputs.cluster, version), inputs.observed);
    let mut findings = Findings::default();
    if mistakes.is_empty() {
        return findings;
    }
    let on_disk = observed
        .joined_controllers()
        .map(|(_, facts)| facts.k0s_config().unwrap_or_default());
    let in_backup = observed
        .local
        .archive
        .as_ref()
        .and_then(|archive| archive.config.as_ref());
    let mut configs: Vec<Value> = on_disk.cloned().collect();
    configs.extend(observed.cluster_config.value().cloned());
    configs.extend(in_backup.map(schema::normalised));
    for mistake in mistakes {
        let (place, message) = (&mistake.place, &mistake.message);
        if is_in_use(&mistake.subject, inputs, version, &configs) {
            findings.add(Code::MistakeInUse.about_cluster(format!(
                "{place}: the cluster runs with this already, but {message}"
            )));
        } else {
            // A version that the table lacks may have settings that muster does not know.
            let is_sure = version.is_none_or(table::describes)
                || matches!(mistake.subject, MistakeSubject::Layout);
            findings.add(
                Code::Mistake
                    .about_cluster(format!("{place}: {message}"))
                    .warning_unless(is_sure),
            );
        }
    }
    findings
}
