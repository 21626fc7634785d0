//! The slow and fallible work, which is done on every host before the first is disturbed: files are
//! put beside their destinations, and k0s is asked whether it accepts what it will be given.

use std::collections::BTreeSet;

use super::{Draft, HostDraft, Target};
use crate::config::Host;
use crate::plan::{
    HostTask, Phase, PhaseName, Plan, ReasonKind, Replan, Schedule, Stage, StagedFile, Staging,
    Step, Validation,
};
use crate::render::{File, Source};

impl Target<'_> {
    pub(super) fn place(&self, path: &str) -> StagedFile {
        let mut place = StagedFile::on_host(path, self.facts);
        // The binaries of all the hops wait side by side.
        if let Some(minor) = self.hop
            && path == self.desired.paths.binary()
        {
            place.staged += &format!(".{minor}");
        }
        place
    }

    /// Where the file at `path` is while it is validated; `None` if the host will not have one.
    fn candidate(&self, path: &str) -> Option<String> {
        if self.files.new_file(path).is_some() {
            return Some(self.place(path).staged);
        }
        self.facts.files.contains_key(path).then(|| path.to_owned())
    }

    fn binary_mark(&self) -> Option<String> {
        if let Some(file) = self.files.new_binary() {
            return Some(file.mark());
        }
        let present = self.facts.files.get(self.desired.paths.binary())?;
        Some(present.digest.as_ref()?.short().to_owned())
    }

    /// Where the k0s that is going to run is, until it is committed.
    pub(super) fn candidate_binary(&self) -> String {
        let binary = self.desired.paths.binary();
        self.candidate(binary).unwrap_or_else(|| binary.to_owned())
    }

    fn validation(&self) -> Step {
        let desired = &self.desired;
        let mut validation = Validation {
            binary: self.candidate_binary(),
            role: desired.role,
            config: None,
            feature_gates: None,
            flags: desired.flags.clone(),
            version: desired.version.clone(),
            shared_as: None,
        };
        if desired.role.is_controller() {
            validation.config = self.candidate(&desired.paths.config);
        } else {
            validation.shared_as = self.binary_mark();
        }
        // `k0s config validate` takes this flag from v1.34.2.
        if desired
            .version
            .as_ref()
            .is_none_or(|version| version.has(&[(34, 2)]))
        {
            validation.feature_gates = desired
                .flags
                .argv()
                .into_iter()
                .find(|flag| flag.starts_with("--feature-gates="));
        }
        Step::Validate(Box::new(validation))
    }
}

impl Draft<'_> {
    /// `None` if there is no file.
    pub(super) fn stage_step(&self, host: &Host, target: &Target, files: &[File]) -> Option<Step> {
        if files.is_empty() {
            return None;
        }
        let mut stagings = Vec::new();
        for file in files {
            let place = target.place(&file.path);
            let is_staged = self.inputs.history.has_staged(host.id, &place, file);
            stagings.push(Staging {
                file: file.clone(),
                place,
                is_staged,
            });
        }
        Some(Step::Stage(Stage {
            files: stagings,
            version: target.desired.version.clone(),
            environment: host.environment_for_downloads(),
        }))
    }

    /// For a version that a later round brings: only as much as k0s needs to give its verdict now.
    pub(super) fn early_validation(&self) -> Vec<HostTask> {
        let mut tasks = Vec::new();
        for one in self.changed().filter(|one| one.plan.action.is_disruptive()) {
            let Some(target) = &one.target else { continue };
            let config = target.files.new_file(&target.desired.paths.config);
            let files = [target.files.new_binary(), config];
            let files: Vec<File> = files.into_iter().flatten().cloned().collect();
            let mut steps = Vec::from_iter(self.stage_step(one.host, target, &files));
            steps.push(target.validation());
            steps.extend(self.sysinfo_when_staged(one));
            tasks.push(HostTask::new(one.host.id, steps));
        }
        tasks
    }

    fn stage_task(&self, draft: &HostDraft) -> Option<HostTask> {
        let target = draft.target.as_ref()?;
        let mut steps = Vec::new();
        if draft.held.is_none() {
            steps.extend(self.stage_step(draft.host, target, &target.files.put));
        }
        if draft.plan.action.is_disruptive() {
            steps.push(target.validation());
            steps.extend(self.sysinfo_when_staged(draft));
        } else if self.dynamic_config
            && draft.held.is_none()
            && target
                .files
                .new_file(&target.desired.paths.config)
                .is_some()
        {
            steps.push(target.validation());
        }
        if draft
            .held
            .as_ref()
            .unwrap_or(&draft.plan)
            .has_reason(ReasonKind::Profile)
        {
            steps.extend(target.note_old_profile(self.dynamic.as_ref()));
        }
        (!steps.is_empty()).then(|| HostTask::new(draft.host.id, steps))
    }

    pub(super) fn stage_phase_for<'d>(
        &'d self,
        hosts: impl Iterator<Item = &'d HostDraft<'d>>,
    ) -> Option<Phase> {
        let tasks = hosts.filter_map(|one| self.stage_task(one)).collect();
        Phase::on_hosts(PhaseName::Stage, self.parallel(), tasks)
    }

    pub(in crate::plan) fn stage_phase(&self) -> Option<Phase> {
        let held = self.hosts.iter().filter(|one| one.held.is_some());
        self.stage_phase_for(self.changed().chain(held))
    }

    /// Where nothing pins the version of a local binary, one host runs it before the rest is planned.
    pub(in crate::plan) fn read_versions_first(&self, plan: &mut Plan) {
        if self.inputs.history.has(Replan::VersionsRead) {
            return;
        }
        let mut asked = BTreeSet::new();
        let mut tasks = Vec::new();
        for one in self.changed() {
            let Some(target) = &one.target else { continue };
            let Some(
                file @ File {
                    source: Source::Local { .. },
                    digest: Some(digest),
                    ..
                },
            ) = target.files.new_binary()
            else {
                continue;
            };
            if target.desired.version.is_none() && asked.insert(digest) {
                let mut steps =
                    Vec::from_iter(self.stage_step(one.host, target, std::slice::from_ref(file)));
                steps.push(Step::ReadVersion {
                    binary: target.place(&file.path).staged,
                    digest: digest.clone(),
                });
                tasks.push(HostTask::new(one.host.id, steps));
            }
        }
        if let Some(phase) = Phase::on_hosts(PhaseName::Stage, Schedule::OneAtATime, tasks) {
            plan.precede_with(vec![phase], Replan::VersionsRead);
        }
    }
}
