//! Whether a machine has what the k0s that it is about to get needs. A file counts as it will be.

use std::collections::BTreeMap;

use serde_json::Value;

use super::host::{MIB, size};
use super::verdict::Problem;
use crate::config::PreflightCheck;
use crate::facts::{Listener, LocalFacts, PreflightFacts};
use crate::k0s::ports::{self, Port};
use crate::k0s::{Role, config as k0s_config, requirements};
use crate::plan::apply::{Draft, HostDraft, Target};
use crate::plan::{Action, Findings, Need};
use crate::render::{Kind, Source, profile};

struct Machine<'a> {
    host: &'a HostDraft<'a>,
    target: &'a Target<'a>,
    facts: &'a PreflightFacts,
    /// Its worker profile; absent where that cannot be told.
    profile: Option<Value>,
}

impl Draft<'_> {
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

fn is_in_the_way(listener: &Listener, port: &Port) -> bool {
    let overlaps = match (listener.address, port.address) {
        (Some(theirs), Some(ours)) => theirs == ours || ours.is_unspecified(),
        _ => true,
    };
    listener.port == port.number && overlaps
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

    fn own_ports(&self) -> Vec<Port> {
        let desired = &self.target.desired;
        let mut ports = Vec::new();
        if let Some(k0s_yaml) = &desired.k0s_yaml {
            ports = ports::of_controller(desired.role, &desired.flags, &k0s_yaml.value);
        }
        if desired.role.runs_pods() {
            ports.push(ports::of_kubelet(
                &desired.flags,
                self.profile.as_ref().unwrap_or_default(),
            ));
        }
        ports
    }

    fn port(&self, port: &Port) -> Option<Problem> {
        let mut listeners = self.facts.listeners.iter();
        let listener = listeners.find(|listener| is_in_the_way(listener, port))?;
        Some(Problem {
            check: PreflightCheck::Ports,
            problem: format!(
                "{} needs port {}, and {} listens on it",
                port.server.name(),
                port.number,
                listener.program.as_deref().unwrap_or("another program")
            ),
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
        let room = match self.host.plan.action {
            // What an earlier install has used of the room cannot be told.
            Action::Install if self.facts.has_service => return None,
            Action::Install => requirements::room(desired.role),
            // For the programs that the new version unpacks.
            _ => requirements::room(Role::Controller),
        };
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
        let needed = room + to_stage / MIB;
        let free = space.free / MIB;
        (free < needed).then(|| Problem {
            check: PreflightCheck::Disk,
            problem: format!(
                "the disk under {data_dir} has {free} MiB free, and k0s needs {needed} MiB"
            ),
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
    let name = profile::name(&target.desired.flags);
    let machine = Machine {
        host,
        target,
        facts,
        profile: draft
            .cluster_settings()
            .map(|config| k0s_config::worker_profile(config, name).clone()),
    };
    let mut problems = Vec::from_iter(machine.cgroups());
    problems.extend(machine.containerd(&draft.inputs.observed.local, needs));
    problems.extend(
        machine
            .own_ports()
            .iter()
            .filter_map(|port| machine.port(port)),
    );
    problems.extend(machine.disk(draft));
    for found in problems {
        draft.report(host.host, found, findings);
    }
}
