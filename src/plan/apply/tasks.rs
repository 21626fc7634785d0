//! The steps that carry out one host's action; a restart's are in `restart`.
//! An install and a restart are the same kind of task:
//! both commit files in a transaction, start k0s, and prove it healthy.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Draft, HostDraft, Target};
use crate::config::{HookPoint, Host};
use crate::facts::InstallPaths;
use crate::facts::kept::CA_FILES;
use crate::facts::marks::Registration;
use crate::k0s::{Version, config as k0s_config};
use crate::plan::quorum::{Disruption, Gate};
use crate::plan::{
    Action, Change, Code, Commit, HealthCheck, HostTask, Inputs, JoinToken, MoveBackups,
    NodeUpdate, ReasonKind, RevisionNote, Rollback, RollbackSteps, Shortfall, Step, hooks,
    membership,
};
use crate::render::{self, File, Kind};

/// A token is handed out for this long, and then lives on for one host's time to join.
const TOKEN_SHARED_FOR: Duration = Duration::from_secs(300);
const LONGEST_JOIN: Duration = Duration::from_secs(1500);

impl Target<'_> {
    pub(super) fn commit(&self) -> Commit {
        let files = &self.files;
        let put = files
            .put
            .iter()
            .map(|file| Change::Put(self.place(&file.path)));
        let fix = files
            .fix
            .iter()
            .map(|file| Change::Access(file.path.clone(), file.access.clone()));
        let prune = files
            .prune
            .iter()
            .map(|path| Change::Remove(self.place(path)));
        let mut commit = Commit::new(&self.desired.paths, put.chain(fix).chain(prune).collect());
        commit.digests.clone_from(&files.digests);
        if self.desired.role.is_controller() {
            let config = self
                .desired
                .k0s_yaml
                .as_ref()
                .map_or(&serde_json::Value::Null, |k0s_yaml| &k0s_yaml.value);
            commit.users.extend(k0s_config::system_users(config));
        }
        commit
    }

    pub(super) fn update_node(&self) -> Option<Step> {
        Some(Step::UpdateNode(Box::new(NodeUpdate {
            name: self.desired.node.clone()?,
            desired: Registration::of(&self.desired.flags, self.desired.role),
            previous: self.registered.clone(),
            version: self.desired.version.clone(),
        })))
    }

    /// The hooks that the host owes already, and those of `now_due` that it has.
    pub(super) fn owed_hooks(&self, host: &Host, now_due: &[HookPoint]) -> Vec<Step> {
        let mut points = self.facts.owed_hooks.clone();
        points.extend(
            now_due
                .iter()
                .filter(|point| host.hooks.contains_key(point)),
        );
        points
            .into_iter()
            .map(|point| hooks::owed_step(host, point))
            .collect()
    }

    pub(super) fn changes_minor_version(&self) -> bool {
        self.facts.version().as_ref().map(Version::line)
            != self.desired.version.as_ref().map(Version::line)
    }
}

impl HostDraft<'_> {
    /// Whether `apply.before` waits for the host's own task. It may run a file that the task commits.
    pub(super) fn defers_hook(&self) -> bool {
        let mut new_files = self.target.iter().flat_map(|target| &target.files.put);
        self.plan.action == Action::Install
            || (self.plan.action.restarts() && new_files.any(|file| file.kind == Kind::Upload))
    }

    pub(super) fn task(&self, steps: Vec<Step>, rollback: Rollback) -> HostTask {
        HostTask {
            host: self.host.id,
            action: Some(self.plan.action),
            steps,
            rollback,
            rollback_steps: RollbackSteps::default(),
        }
    }
}

impl Draft<'_> {
    fn gate(&self, disruption: Disruption) -> Step {
        Step::Gate(Gate {
            disruption,
            topology: self.topology,
        })
    }

    /// A drain or a hook can take minutes, so the gate is asked before them and after.
    pub(super) fn between_gates(&self, mut steps: Vec<Step>, disruption: Disruption) -> Vec<Step> {
        if !steps.is_empty() {
            steps.insert(0, self.gate(disruption));
        }
        steps.push(self.gate(disruption));
        steps
    }

    fn leave_etcd(&self, draft: &HostDraft) -> Vec<Step> {
        match &draft.old_member {
            Some(member) => vec![
                self.gate(Disruption::RemoveVoter),
                Step::LeaveEtcd {
                    member: member.clone(),
                },
            ],
            None => Vec::new(),
        }
    }

    /// For a host whose process is right already.
    fn write(&self, draft: &HostDraft, target: &Target) -> HostTask {
        let mut steps = Vec::new();
        if draft.plan.has_reason(ReasonKind::Disk) {
            let note = target.facts.process.as_ref().map(|process| RevisionNote {
                instance: process.instance.clone(),
                revision: target.desired.revision.to_string(),
            });
            steps.push(Step::Write {
                commit: target.commit(),
                note,
            });
        }
        if self.inputs.observed.nodes.value().is_some() {
            steps.extend(target.update_node());
        }
        steps.extend(target.owed_hooks(draft.host, &[]));
        steps.extend(self.await_leftovers(draft));
        draft.task(steps, Rollback::Nothing)
    }

    fn join_token(&self, host: &Host, target: &Target) -> JoinToken {
        let cluster = self.inputs.cluster;
        // Without an external address, workers stay with the controller that made their token.
        let staying = cluster.serving_controllers();
        JoinToken {
            role: host.role,
            place: target.place(&target.desired.paths.token),
            issuers: staying
                .map(|controller| (controller.id, InstallPaths::of(controller)))
                .collect(),
            shared_for: TOKEN_SHARED_FOR,
            expiry: TOKEN_SHARED_FOR + cluster.options.health_timeout.min(LONGEST_JOIN),
        }
    }

    /// The CA that a rebuild kept, for the bootstrap controller.
    fn kept_ca(&self, paths: &InstallPaths) -> Vec<File> {
        let Some(kept) = self.inputs.observed.local.kept.value() else {
            return Vec::new();
        };
        let mut files = Vec::new();
        for (name, text) in kept
            .ca
            .iter()
            .filter(|(name, _)| CA_FILES.contains(&name.as_str()))
        {
            let mode = if name.ends_with(".key") { 0o640 } else { 0o644 };
            files.push(File::text(
                Kind::Upkeep,
                &format!("{}/pki/{name}", paths.data_dir),
                mode,
                text.as_str(),
            ));
        }
        files
    }

    fn install(&self, draft: &HostDraft, target: &Target) -> HostTask {
        let host = draft.host;
        let paths = &target.desired.paths;
        let is_bootstrap = self.bootstrap == Some(host.id);
        // Absent where the user supplies the token.
        let spent_token = if is_bootstrap {
            None
        } else {
            render::spent_token(host, None)
        };
        let (owed_before, owed_after): (Vec<Step>, Vec<Step>) = target
            .owed_hooks(host, &[HookPoint::AfterInstall])
            .into_iter()
            .partition(
                |step| matches!(step, Step::Hook(hook) if hook.point == HookPoint::AfterReset),
            );

        let mut steps = owed_before;
        steps.extend(self.leave_etcd(draft));
        let mut commit = target.commit();
        if is_bootstrap {
            let ca = self.kept_ca(paths);
            commit
                .changes
                .extend(ca.iter().map(|file| Change::Put(target.place(&file.path))));
            steps.extend(self.stage_step(host, target, &ca));
        } else if spent_token.is_some() {
            commit.changes.push(Change::Put(target.place(&paths.token)));
            steps.push(Step::StageToken(self.join_token(host, target)));
        }
        steps.push(Step::Commit {
            commit,
            timer: None,
        });
        steps.extend(hooks::step(host, HookPoint::BeforeApply));
        steps.extend(hooks::step(host, HookPoint::BeforeInstall));
        steps.extend(self.preflight_when_committed(draft));
        if is_bootstrap && let Some(archive) = &self.request.restore {
            steps.push(Step::Restore {
                paths: paths.clone(),
                archive: archive.clone(),
                config: target.config_for_restore(),
            });
        }
        // A new Node may need a network plugin from the manifests before it can be Ready.
        let mut check = HealthCheck::of_desired(&target.desired, &self.inputs.cluster.options);
        if let Some(node) = &mut check.node {
            node.joining = true;
        }
        steps.extend([
            Step::Restart(paths.clone()),
            Step::AwaitHealth(check),
            Step::Confirm,
        ]);
        if let Some(spent) = spent_token {
            let commit = Commit::new(paths, vec![Change::Put(target.place(&spent.path))]);
            steps.extend(self.stage_step(host, target, &[spent]));
            steps.push(Step::Write { commit, note: None });
        }
        steps.extend(target.update_node());
        steps.extend(owed_after);
        steps.extend(self.await_leftovers(draft));
        draft.task(steps, Rollback::KeepInstalled)
    }

    /// Each gets the name of the host that it comes from, so that it replaces none.
    fn move_backups(&self, draft: &HostDraft) -> Option<MoveBackups> {
        let Inputs {
            cluster, observed, ..
        } = self.inputs;
        let from = observed.facts(draft.host.id)?.hostname.replace('/', "-");
        let backups = observed.backups_on(draft.host.id);
        let archives = Vec::from_iter(backups.map(|path| {
            (
                path.clone(),
                path.replace(".tar.gz", &format!(".from-{from}.tar.gz")),
            )
        }));
        let mut staying = cluster.serving_controllers();
        let (to, facts) = staying.find_map(|host| {
            let facts = observed
                .facts(host.id)
                .filter(|facts| facts.joined() || self.inputs.works_on(host.id))?;
            Some((host.id, facts))
        })?;
        (!archives.is_empty()).then(|| MoveBackups {
            to,
            paths: facts.paths.clone(),
            archives,
        })
    }

    /// Each step can be repeated, and what is left to do shows the next time the host is observed.
    fn remove(&self, draft: &HostDraft) -> HostTask {
        let host = draft.host;
        let facts = self.inputs.observed.facts(host.id);
        let mut steps = Vec::from_iter(self.checks(draft));
        steps.extend(self.drain(draft));
        if draft.plan.drain {
            let losses = [Code::DeleteVolumes, Code::StrandData, Code::StrandPods];
            let may_strand = losses
                .iter()
                .any(|code| self.inputs.consents.contains(code));
            let shortfall = if may_strand {
                Shortfall::FailsIfScheduled
            } else {
                Shortfall::Fails
            };
            steps.extend(self.await_workloads(draft, shortfall));
        }
        steps.extend(self.await_detach(draft));
        let backups = self.move_backups(draft);
        let mut wipe = draft.wipe.clone();
        if let (Some(backups), Some(wipe)) = (backups, &mut wipe) {
            wipe.files
                .extend(backups.archives.iter().map(|(here, _)| here.clone()));
            steps.push(Step::MoveBackups(backups));
        }
        if draft.wipe.is_some() {
            steps.extend(hooks::step(host, HookPoint::BeforeReset));
        }
        if host.role.is_controller() {
            let votes = draft.old_member.is_some() || !self.topology.has_etcd;
            let disruption = if votes {
                Disruption::RemoveVoter
            } else {
                Disruption::RemoveNonVoter
            };
            steps = self.between_gates(steps, disruption);
        }
        steps.extend(
            draft
                .old_member
                .clone()
                .map(|member| Step::LeaveEtcd { member }),
        );
        steps.extend(wipe.map(Step::Reset));
        // After the kubelet has stopped, or it would register again.
        steps.extend(draft.plan.node.clone().map(Step::DeleteNode));
        if host.role.is_controller() {
            // It is named after the Node, or else the host, as etcd's member is.
            let member =
                membership::member_of(host, self.inputs.observed).map(|member| &member.name);
            let names = [
                draft.plan.node.as_ref(),
                facts.map(|facts| &facts.hostname).or(member),
            ];
            let names: BTreeSet<String> = names
                .into_iter()
                .flatten()
                .map(|name| name.to_lowercase())
                .collect();
            // A member that never started has no name.
            steps.extend(
                names
                    .into_iter()
                    .filter(|name| !name.is_empty())
                    .map(Step::DeleteControlNode),
            );
        }
        if let Some(facts) = facts {
            let will_owe = draft.wipe.as_ref().is_some_and(|wipe| wipe.owes_hook);
            if will_owe || facts.owed_hooks.contains(&HookPoint::AfterReset) {
                steps.push(hooks::owed_step(host, HookPoint::AfterReset));
            }
        }
        draft.task(steps, Rollback::Nothing)
    }

    pub(super) fn task(&self, draft: &HostDraft) -> Option<HostTask> {
        match (draft.plan.action, &draft.target) {
            (Action::Write, Some(target)) => Some(self.write(draft, target)),
            (Action::Restart | Action::Upgrade, Some(target)) => Some(self.restart(draft, target)),
            (Action::Install, Some(target)) => Some(self.install(draft, target)),
            (Action::Remove, _) => Some(self.remove(draft)),
            (Action::None, _) | (_, None) => None,
        }
    }
}
