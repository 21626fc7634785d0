//! Whether a machine has what the k0s that it is about to get needs. A file counts as it will be.

use std::collections::BTreeMap;

use serde_json::Value;

use super::host::{MIB, size};
use super::verdict::Problem;
use crate::config::PreflightCheck;
use crate::facts::{LocalFacts, PreflightFacts};
use crate::k0s::ports::{self, Port};
use crate::k0s::{Role, config as k0s_config, requirements};
use crate::plan::apply::{Draft, HostDraft, Target};
use crate::plan::{Action, Findings, Need, Requirement, requirement};
use crate::render::{Desired, Kind, Source, profile};

struct Machine<'a> {
    host: &'a HostDraft<'a>,
    target: &'a Target<'a>,
    facts: &'a PreflightFacts,
    /// Its worker profile; absent where that cannot be told.
    profile: Option<Value>,
}

impl Draft<'_> {
    fn worker_profile(&self, desired: &Desired) -> Option<Value> {
        let name = profile::name(&desired.flags);
        Some(k0s_config::worker_profile(self.cluster_settings()?, name).clone())
    }

    /// The settings that hold for the whole cluster; `None` where k0s.yaml is one of the `files`.
    pub(super) fn cluster_settings(&self) -> Option<&Value> {
        if let Some(live) = self.inputs.observed.cluster_config.value() {
            return Some(live);
        }
        let mut targets = self.hosts.iter().filter_map(|one| one.target.as_ref());
        let rendered = targets.find_map(|target| target.desired.k0s_yaml.as_ref());
        rendered
            .map(|k0s_yaml| &k0s_yaml.value)
            .or(self.served.configs().next())
    }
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
fn room(host: &HostDraft) -> u64 {
    match host.plan.action {
        Action::Install => requirements::room(host.host.role),
        // For the programs that the new version unpacks.
        _ => requirements::room(Role::Controller),
    }
}

/// What a host with hooks is asked again once they have run.
pub(super) fn rechecks(draft: &Draft, host: &HostDraft) -> Vec<Requirement> {
    let (Some(Target { facts, desired, .. }), true) = (&host.target, host.is_prepared_by_hook())
    else {
        return Vec::new();
    };
    let mut all = Vec::new();
    // The ports and the room of a k0s that is there already are its own.
    if facts.argv().is_none() {
        let profile = draft.worker_profile(desired).unwrap_or_default();
        all.extend(
            own_ports(desired, &profile)
                .into_iter()
                .map(Requirement::Port),
        );
    }
    if facts.argv().is_none() || host.plan.action == Action::Upgrade {
        all.push(Requirement::Room {
            paths: desired.paths.clone(),
            mebibytes: room(host),
        });
    }
    all
}

impl Machine<'_> {
    fn cgroups(&self) -> Option<Problem> {
        let desired = &self.target.desired;
        let version = desired.version.as_ref()?;
        let profile = self.profile.as_ref().unwrap_or_default();
        let lacking = requirements::lacks_for_cgroup_v1(version, &desired.flags, profile);
        if !self.facts.has_cgroup_v1 || !desired.role.runs_pods() || lacking.is_empty() {
            return None;
        }
        Some(Problem {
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

    fn containerd(&self, local: &LocalFacts, needs: &mut Vec<Need>) -> Option<Problem> {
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
            self.host.hook_doubt()
        };
        Some(Problem {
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

    fn port(&self, port: &Port) -> Option<Problem> {
        if self.facts.has_service {
            return None;
        }
        Some(Problem {
            check: PreflightCheck::Ports,
            problem: requirement::taken_port(port, self.facts)?,
            fix: "Stop that, or move it to another port".to_owned(),
            doubt: self.host.hook_doubt(),
        })
    }

    fn disk(&self, draft: &Draft) -> Option<Problem> {
        let id = self.host.host.id;
        let Target {
            facts,
            desired,
            files,
            ..
        } = self.target;
        // What an earlier install has used of the room cannot be told.
        if self.host.plan.action == Action::Install && self.facts.has_service {
            return None;
        }
        let data_dir = &desired.paths.data_dir;
        let space = facts.space_at(data_dir)?;
        let mut to_stage = 0;
        for file in &files.put {
            let disk = facts.space_at(&file.path).map(|other| &other.file_system);
            let is_staged =
                draft
                    .inputs
                    .history
                    .has_staged(id, &self.target.place(&file.path), file);
            if disk == Some(&space.file_system) && !is_staged {
                let hops = draft
                    .hops
                    .iter()
                    .filter(|hop| file.kind == Kind::Binary && hop.hosts.contains(&id));
                to_stage += size(file) * (1 + hops.count() as u64);
            }
        }
        Some(Problem {
            check: PreflightCheck::Disk,
            problem: requirement::lack_of_room(facts, data_dir, room(self.host) + to_stage / MIB)?,
            fix: "Make room there".to_owned(),
            doubt: self.host.hook_doubt(),
        })
    }
}

pub(super) fn check(
    draft: &Draft,
    host: &HostDraft,
    findings: &mut Findings,
    needs: &mut Vec<Need>,
) {
    let (Some(target), Some(facts)) = (&host.target, draft.preflight_of(host.host)) else {
        return;
    };

    let machine = Machine {
        host,
        target,
        facts,
        profile: draft.worker_profile(&target.desired),
    };
    let mut problems = Vec::from_iter(machine.cgroups());
    problems.extend(machine.containerd(&draft.inputs.observed.local, needs));
    problems.extend(
        own_ports(
            &target.desired,
            machine.profile.as_ref().unwrap_or_default(),
        )
        .iter()
        .filter_map(|port| machine.port(port)),
    );
    problems.extend(machine.disk(draft));
    for found in problems {
        draft.report(host.host, found, findings);
    }
}
