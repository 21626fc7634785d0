//! Whether a machine has what the k0s that it is about to get needs. A file counts as it will be.

use std::collections::BTreeMap;

use serde_json::Value;

use super::host::{MIB, size};
use super::network::{self, RouteProbe};
use super::preflight::{self, PreflightProblem, hook_doubt};
use crate::config::{HostId, PreflightCheck};
use crate::facts::{Destination, LocalFacts, PreflightFacts};
use crate::k0s::ports::{self, Port};
use crate::k0s::{Role, config as k0s_config, requirements};
use crate::plan::diff::Target;
use crate::plan::policy::requirement::{self, Requirement};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Findings, Need, Replan};
use crate::render::{Desired, File, FileKind, Source, worker_profiles};

struct CheckedMachine<'a> {
    host: &'a HostWork<'a>,
    target: &'a Target<'a>,
    facts: &'a PreflightFacts,
    /// Its worker profile; absent where that cannot be told.
    profile: Option<Value>,
}

/// What the machines have, and have yet to be asked.
#[derive(Default)]
pub struct MachineFindings {
    pub findings: Findings,
    pub needs: Vec<Need>,
    /// What each host has to meet once its hooks have run.
    pub rechecks: BTreeMap<HostId, Vec<Requirement>>,
}

/// The settings that hold for the whole cluster; `None` where k0s.yaml is one of the `files`.
fn cluster_settings<'s>(scope: &'s Scope) -> Option<&'s Value> {
    if let Some(live) = scope.inputs.observed.cluster_config.value() {
        return Some(live);
    }
    let mut targets = scope.hosts.iter().filter_map(|work| work.target);
    targets
        .find_map(|target| target.desired.config())
        .or(scope.diff.served.configs().next())
}

fn worker_profile(settings: Option<&Value>, desired: &Desired) -> Option<Value> {
    Some(k0s_config::worker_profile(settings?, worker_profiles::name(&desired.flags)).clone())
}

/// The ports that k0s is going to listen on.
fn own_ports(desired: &Desired, profile: &Value) -> Vec<Port> {
    let mut ports = Vec::new();
    if let Some(k0s_yaml) = &desired.k0s_yaml {
        ports = ports::of_controller(desired.role, &desired.flags, &k0s_yaml.value);
    }
    if desired.role.runs_pods() {
        ports.push(ports::of_kubelet(&desired.flags, profile));
    }
    ports
}

/// The MiB that k0s needs, beside its staged files.
fn room(host: &HostWork) -> u64 {
    match host.action {
        Action::Install => requirements::room(host.host.role),
        // For the programs that the new version unpacks.
        _ => requirements::room(Role::Controller),
    }
}

/// What a host with hooks is asked again once they have run.
fn rechecks_of(host: &HostWork, settings: Option<&Value>) -> Vec<Requirement> {
    let (Some(Target { facts, desired, .. }), true) = (host.target, host.is_prepared_by_hook())
    else {
        return Vec::new();
    };
    let mut all = Vec::new();
    // The ports and the room of a k0s that is there already are its own.
    if facts.argv().is_none() {
        let profile = worker_profile(settings, desired).unwrap_or_default();
        all.extend(
            own_ports(desired, &profile)
                .into_iter()
                .map(Requirement::Port),
        );
    }
    if facts.argv().is_none() || host.action == Action::Upgrade {
        all.push(Requirement::Room {
            paths: desired.paths.clone(),
            mebibytes: room(host),
        });
    }
    all
}

impl CheckedMachine<'_> {
    fn cgroups(&self) -> Option<PreflightProblem> {
        let desired = &self.target.desired;
        let version = desired.version.as_ref()?;
        let profile = self.profile.as_ref().unwrap_or_default();
        let lacking = requirements::lacks_for_cgroup_v1(version, &desired.flags, profile);
        if !self.facts.has_cgroup_v1 || !desired.role.runs_pods() || lacking.is_empty() {
            return None;
        }
        Some(PreflightProblem {
            check: PreflightCheck::Cgroups,
            problem: format!("k0s {version} runs no worker on cgroup v1"),
            fix: format!(
                "Boot the host with systemd.unified_cgroup_hierarchy=1, or give it {}",
                lacking.join(" and ")
            ),
            doubt: self
                .profile
                .is_none()
                .then_some("its worker profile is not known"),
        })
    }

    /// The text of each drop-in after the commit, but for downloads.
    fn drop_ins<'t>(
        &'t self,
        local: &'t LocalFacts,
        needs: &mut Vec<Need>,
    ) -> BTreeMap<&'t str, &'t str> {
        let files = &self.target.files;
        let mut texts: BTreeMap<&str, &str> = BTreeMap::new();
        for (path, text) in &self.facts.drop_ins {
            if !files.prune.contains(path) && files.new_file(path).is_none() {
                texts.insert(path, text);
            }
        }
        for file in &files.put {
            match &file.source {
                _ if !requirements::is_containerd_drop_in(&file.path) => {}
                Source::Text(text) => {
                    texts.insert(&file.path, text);
                }
                Source::Local { path, .. } => match local.texts.get(path) {
                    Some(text) => {
                        texts.insert(&file.path, text);
                    }
                    None => needs.push(Need::LocalText(path.clone())),
                },
                Source::Url { .. } => {}
            }
        }
        texts
    }

    fn containerd(&self, local: &LocalFacts, needs: &mut Vec<Need>) -> Option<PreflightProblem> {
        let desired = &self.target.desired;
        let version = desired.version.as_ref()?;
        if !desired.role.runs_pods() || !requirements::has_containerd_2(version) {
            return None;
        }
        let mut old = self.drop_ins(local, needs);
        old.retain(|_, text| requirements::is_for_containerd_1(text));
        if old.is_empty() {
            return None;
        }
        let doubt = if desired.flags.is_on(requirements::IGNORE_FLAG) {
            Some("it has --ignore-pre-flight-checks")
        } else {
            hook_doubt(self.host)
        };
        Some(PreflightProblem {
            check: PreflightCheck::Containerd,
            problem: format!(
                "k0s {version} has containerd 2, and accepts no drop-in for containerd 1"
            ),
            fix: format!(
                "Put a version 3 of {} under `files`, without the plugin io.containerd.grpc.v1.cri",
                Vec::from_iter(old.into_keys()).join(" and ")
            ),
            doubt,
        })
    }

    fn port(&self, port: &Port) -> Option<PreflightProblem> {
        if self.facts.has_service {
            return None;
        }
        Some(PreflightProblem {
            check: PreflightCheck::Ports,
            problem: requirement::taken_port(port, self.facts)?,
            fix: "Stop that, or move it to another port".to_owned(),
            doubt: hook_doubt(self.host),
        })
    }

    /// How often a file's size is taken from the disk. Each hop has a binary and bundles of about
    /// the size of the last version's, and containerd keeps what it imports.
    fn copies(&self, scope: &Scope, file: &File) -> u64 {
        let hops = scope.hops.iter();
        let more = if file.kind == FileKind::Binary {
            hops.filter(|hop| hop.hosts.contains(&self.host.host.id))
                .count()
        } else if self.target.is_bundle(&file.path) && self.host.action == Action::Upgrade {
            1 + hops.filter(|hop| hop.moves_controllers).count()
        } else {
            0
        };
        1 + more as u64
    }

    fn disk(&self, scope: &Scope) -> Option<PreflightProblem> {
        let id = self.host.host.id;
        let Target { facts, desired, .. } = self.target;
        // What an earlier install has used of the room cannot be told.
        if self.host.action == Action::Install && self.facts.has_service {
            return None;
        }
        let data_dir = &desired.paths.data_dir;
        let space = facts.space_at(data_dir)?;
        let mut to_stage = 0;
        for file in &self.target.files.put {
            let disk = facts.space_at(&file.path).map(|other| &other.file_system);
            let is_staged = scope
                .inputs
                .done
                .has_staged(id, &self.target.place(&file.path), file);
            if disk == Some(&space.file_system) && !is_staged {
                to_stage += size(file) * self.copies(scope, file);
            }
        }
        Some(PreflightProblem {
            check: PreflightCheck::Disk,
            problem: requirement::lack_of_room(facts, data_dir, room(self.host) + to_stage / MIB)?,
            fix: "Make room there".to_owned(),
            doubt: hook_doubt(self.host),
        })
    }
}

fn check_machine(
    scope: &Scope,
    host: &HostWork,
    settings: Option<&Value>,
    found: &mut MachineFindings,
) {
    let (Some(target), Some(facts)) = (host.target, preflight::answer(scope.inputs, host.host))
    else {
        return;
    };

    let machine = CheckedMachine {
        host,
        target,
        facts,
        profile: worker_profile(settings, &target.desired),
    };
    let mut problems = Vec::from_iter(machine.cgroups());
    problems.extend(machine.containerd(&scope.inputs.observed.local, &mut found.needs));
    problems.extend(
        own_ports(
            &target.desired,
            machine.profile.as_ref().unwrap_or_default(),
        )
        .iter()
        .filter_map(|port| machine.port(port)),
    );
    problems.extend(machine.disk(scope));
    for problem in problems {
        found
            .findings
            .extend(problem.finding(scope.inputs, host.host));
    }
}

fn rechecks(
    scope: &Scope,
    settings: Option<&Value>,
    probes: &[RouteProbe],
) -> BTreeMap<HostId, Vec<Requirement>> {
    let hosts = scope.hosts.iter().filter(|work| work.gets_version());
    let mut all: BTreeMap<HostId, Vec<Requirement>> = hosts
        .map(|work| (work.host.id, rechecks_of(work, settings)))
        .collect();
    for probe in probes {
        if let Some(host) = probe.is_asked_again_by {
            all.entry(host)
                .or_default()
                .push(Requirement::Route(probe.route.clone()));
        }
    }
    for requirements in all.values_mut() {
        requirements.retain(|requirement| !scope.inputs.skips(requirement.check()));
    }
    all.retain(|_, requirements| !requirements.is_empty());
    all
}

/// Asks the hosts that are about to get a version, and those that have to reach them.
pub fn check(scope: &Scope) -> MachineFindings {
    let (settings, probes) = (cluster_settings(scope), network::probes(scope));
    let mut found = MachineFindings {
        rechecks: rechecks(scope, settings, &probes),
        ..MachineFindings::default()
    };
    // A rebuild has asked before its first deletion, and a refusal now would leave no cluster.
    if scope.inputs.done.has(Replan::HostsReset) {
        return found;
    }
    let mut asked: BTreeMap<HostId, Vec<Destination>> = BTreeMap::new();
    for work in scope.hosts.iter().filter(|work| work.gets_version()) {
        asked.insert(work.host.id, Vec::new());
        check_machine(scope, work, settings, &mut found);
    }
    for probe in &probes {
        asked
            .entry(probe.route.from)
            .or_default()
            .push(probe.route.to.clone());
        found.findings.extend(network::check(scope, probe));
    }
    let answers = &scope.inputs.observed.preflight;
    for id in asked.keys() {
        if let Some(cause) = answers.get(id).and_then(|answer| answer.cause()) {
            let host = &scope.inputs.cluster[*id];
            found
                .findings
                .add(Code::HostUnreachable.about(host, cause.to_string()));
        }
    }
    asked.retain(|id, _| !answers.contains_key(id));
    if !asked.is_empty() {
        found.needs.push(Need::Preflight(asked));
    }
    found
}
