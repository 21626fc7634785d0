//! The steps of a rehearsal, and how the copy's settings differ from the controller's.

use serde_json::{Value, json};

use super::check;
use crate::config::{HostId, tree};
use crate::digest::Digest;
use crate::facts::STATE_DIR;
use crate::k0s::config::{self as k0s_config, Database, PEER_ADDRESS};
use crate::k0s::{Flags, Role};
use crate::plan::diff::Target;
use crate::plan::scope::Scope;
use crate::plan::task::stage;
use crate::plan::{
    Component, HostTask, Phase, PhaseName, Rehearsal, Schedule, Stage, StagedFile, Step, Trial,
};
use crate::render::File;

/// The sections of k0s.yaml that have `extraArgs` and `rawArgs` for a program of the control plane.
const PROGRAMS: [&str; 4] = [
    "/spec/api",
    "/spec/controllerManager",
    "/spec/scheduler",
    "/spec/storage/etcd",
];

/// The arguments that say where a program writes, and what the copy gives them, as the host's disks
/// are read-only there. `None` leaves the place to k0s.
const OUTPUTS: [(&str, Option<&str>); 4] = [
    ("audit-log-path", Some("-")),
    ("log-outputs", Some("stderr")),
    ("data-dir", None),
    ("wal-dir", None),
];

/// The flags that start a worker, or name a file of the k0s that runs.
const LEFT_OUT: [&str; 5] = [
    "config",
    "enable-worker",
    "single",
    "status-socket",
    "token-file",
];

/// One version's part of a rehearsal.
pub struct Part {
    /// Stages its binary, which an apply has done already.
    pub binary: Option<Step>,
    /// Stages the new files that its arguments name.
    files: Vec<Step>,
    trial: Trial,
}

/// Makes a controller's settings those of the copy.
struct Adapter<'a> {
    target: &'a Target<'a>,
    named: Vec<(File, StagedFile)>,
}

impl Adapter<'_> {
    /// The copy's value for an argument; `None` if it goes without. A new file is not in its place yet.
    fn value(&mut self, name: &str, value: &str) -> Option<String> {
        if let Some((_, instead)) = OUTPUTS.iter().find(|(output, _)| *output == name) {
            return instead.map(str::to_owned);
        }
        let Some(file) = self.target.files.new_file(value) else {
            return Some(value.to_owned());
        };
        let place = StagedFile::beside(&format!("{STATE_DIR}/{}", Digest::of(value).short()));
        let data_dir = &self.target.desired.paths.data_dir;
        let copy = place
            .staged
            .replace(STATE_DIR, &format!("{data_dir}/muster"));
        self.named.push((file.clone(), place));
        Some(copy)
    }

    /// Replaces `text`, which is the value of the argument `name` after a `prefix`. Returns whether it stays.
    fn adapt(&mut self, text: &mut String, prefix: &str, name: &str) -> bool {
        let value = self.value(name, &text[prefix.len()..]);
        value
            .map(|value| *text = format!("{prefix}{value}"))
            .is_some()
    }

    fn arguments(&mut self, program: &mut Value) {
        if let Some(Value::Object(extra)) = program.get_mut("extraArgs") {
            extra.retain(|name, value| match value {
                Value::String(text) => self.adapt(text, "", name),
                _ => true,
            });
        }
        if let Some(Value::Array(raw)) = program.get_mut("rawArgs") {
            raw.retain_mut(|argument| match argument {
                Value::String(text) if text.contains('=') => {
                    let prefix = text
                        .split_inclusive('=')
                        .next()
                        .unwrap_or_default()
                        .to_owned();
                    self.adapt(text, &prefix, prefix.trim_matches(['-', '=']))
                }
                _ => true,
            });
        }
    }

    fn config(&mut self, mut config: Value) -> Value {
        for pointer in PROGRAMS {
            if let Some(program) = config.pointer_mut(pointer) {
                self.arguments(program);
            }
        }
        let without_keepalived = json!({"network": {"controlPlaneLoadBalancing": null}});
        k0s_config::merge(&mut config, &json!({"spec": without_keepalived}));
        if self.target.facts.database() == Some(Database::Sqlite) {
            let in_the_data_dir = json!({"type": "kine", "kine": {"dataSource": null}});
            k0s_config::merge(&mut config, &json!({"spec": {"storage": in_the_data_dir}}));
        }
        config
    }
}

/// Autopilot would replace binaries, and Helm's repositories are out of reach.
fn flags(target: &Target) -> Flags {
    let mut flags = target.desired.flags.clone();
    for name in LEFT_OUT {
        flags.take(name);
    }
    flags.disable("autopilot");
    flags.disable("helm");
    if target.desired.role == Role::Single {
        flags.disable("konnectivity-server");
    }
    flags
}

/// What a scope gives a controller, as a part of a rehearsal.
pub fn part(scope: &Scope, host: HostId) -> Option<Part> {
    let work = scope.host(host)?;
    let (target, inputs) = (work.planned_target()?, scope.inputs);
    let mut adapter = Adapter {
        target,
        named: Vec::new(),
    };
    let config = adapter.config(target.settings(&inputs.observed.local)?);
    let stored = scope.stored_edit().map(|edit| {
        let spec = &adapter.config(edit.after.clone())["spec"];
        json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string()
    });
    let flags = flags(target);
    let components = Component::all(Role::Controller, &flags, &config).into_iter();
    let leases = components.filter_map(|component| component.lease);
    let trial = Trial {
        version: target.desired.version.clone(),
        binary: target.candidate_binary(),
        flags: flags.argv(),
        environment: target.desired.environment.clone(),
        config: tree::to_yaml(&config),
        stored,
        files: adapter
            .named
            .iter()
            .map(|(_, place)| place.staged.clone())
            .collect(),
        leases: leases
            .map(|(namespace, name)| format!("{namespace}/{name}"))
            .collect(),
    };
    let binary = Vec::from_iter(target.files.new_binary().cloned());
    let files = adapter.named.into_iter().map(|(file, place)| {
        Step::Stage(Stage {
            environment: work.host.environment_for_downloads(),
            ..Stage::of_one(file, place)
        })
    });
    Some(Part {
        binary: stage::step(inputs, work.host, target, &binary),
        files: files.collect(),
        trial,
    })
}

/// The steps that try the `parts` in order, once their binaries are staged.
pub fn steps(target: &Target, parts: Vec<Part>) -> Vec<Step> {
    let facts = target.facts;
    let mut storage = k0s_config::empty();
    if facts.database() == Some(Database::Sqlite) {
        k0s_config::set(&mut storage, "/spec/storage/type", "kine".into());
    } else if let Some(address) = facts.peer_address() {
        k0s_config::set(&mut storage, PEER_ADDRESS, address.into());
    }
    let (files, trials): (Vec<Vec<Step>>, Vec<Trial>) = parts
        .into_iter()
        .map(|part| (part.files, part.trial))
        .unzip();
    let rehearsal = Rehearsal {
        paths: facts.paths.clone(),
        addresses: facts
            .addresses
            .iter()
            .map(|own| own.ip.to_string())
            .collect(),
        storage: tree::to_yaml(&storage),
        trials,
    };
    let mut steps = files.concat();
    steps.push(Step::Rehearse(Box::new(rehearsal)));
    steps
}

pub fn phase(host: HostId, steps: Vec<Step>) -> Option<Phase> {
    let task = HostTask::new(host, steps);
    Phase::on_hosts(PhaseName::Rehearse, Schedule::OneAtATime, vec![task])
}

/// The rehearsal of an apply, if one is due. `on_the_way` gives a host's parts for the hops.
pub fn before_upgrade(
    scope: &Scope,
    on_the_way: impl FnOnce(HostId) -> Vec<Part>,
) -> Option<Phase> {
    if !check::is_due(scope) {
        return None;
    }
    let work = check::host(scope).ok()?;
    let mut parts = on_the_way(work.host.id);
    parts.extend(part(scope, work.host.id));
    phase(work.host.id, steps(work.target?, parts))
}
