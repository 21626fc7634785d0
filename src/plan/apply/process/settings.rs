//! Whether a running process has k0s.yaml's settings, and its worker the right profile.

use super::Running;
use crate::config::Host;
use crate::k0s::dynamic;
use crate::plan::apply::Target;
use crate::plan::reason::setting_changes;
use crate::plan::{Code, Findings, Reason, ReasonKind};
use crate::render::profile::{self, Served};
use crate::render::{ClusterInputs, DynamicEdit, ServedMarks, revision};

/// Whether it adds a setting that k0s reads from both k0s.yaml and the API.
fn adds_shared_setting(reason: &Reason) -> bool {
    dynamic::is_in_both(&reason.subject) && reason.from.is_none()
}

impl Running<'_> {
    /// With a dynamic configuration, only some settings of k0s.yaml reach the process. `None` unless
    /// it is known to have those that are on disk.
    fn settings_read_at_start(
        &self,
        host: &Host,
        shared: &ClusterInputs,
        findings: &mut Findings,
    ) -> Option<Vec<Reason>> {
        let Target { facts, desired, .. } = self.target;
        let (k0s_yaml, file) = (
            desired.k0s_yaml.as_ref()?,
            facts.files.get(&desired.paths.config),
        );
        let mark = revision::mark(k0s_yaml.on_disk.as_ref()?);
        if !shared.dynamic_config || self.lacks(self.stamped(revision::CONFIG), &mark, file, true) {
            return None;
        }
        let mut reasons = setting_changes(k0s_yaml.whole_on_disk.as_ref()?, &k0s_yaml.whole);
        reasons.retain(|reason| dynamic::is_read_at_start(&reason.subject));
        let is_edited = shared
            .dynamic
            .as_ref()
            .is_some_and(DynamicEdit::changes_settings_in_both);
        if is_edited && reasons.is_empty() && !self.has_read(file) {
            let statement =
                "it may have started without the file's feature gates or konnectivity settings";
            reasons.push(Reason::new(ReasonKind::Config, statement));
        } else if !is_edited && self.stamp.is_none() && reasons.iter().any(adds_shared_setting) {
            findings.add(Code::OldReading.about(host, "k0sctl left `featureGates` or `konnectivity` out of its k0s.yaml; it gets them at its next restart"));
            reasons.retain(|reason| !adds_shared_setting(reason));
        }
        Some(reasons)
    }

    fn dynamic_profile(&self, shared: &ClusterInputs) -> Option<Reason> {
        let (edit, flags) = (shared.dynamic.as_ref()?, &self.target.desired.flags);
        let ServedMarks { now, desired } = edit.marks(flags);
        let had = self.stamped(revision::SERVED).unwrap_or(&now);
        if had == desired || edit.before.is_null() {
            return None;
        }
        let name = profile::name(flags);
        let statement = format!("the worker profile `{name}` changes in the dynamic configuration");
        Some(Reason::new(ReasonKind::Profile, statement).toward(desired))
    }

    fn config(&self) -> Vec<Reason> {
        let Target { facts, desired, .. } = self.target;
        let Some(k0s_yaml) = &desired.k0s_yaml else {
            return Vec::new();
        };
        let mark = revision::mark(&k0s_yaml.meaning);
        let disk_is_right = k0s_yaml.on_disk.as_ref() == Some(&k0s_yaml.meaning);
        if !self.lacks(
            self.stamped(revision::CONFIG),
            &mark,
            facts.files.get(&desired.paths.config),
            disk_is_right,
        ) {
            return Vec::new();
        }
        match &k0s_yaml.on_disk {
            Some(old) if !disk_is_right => setting_changes(old, &k0s_yaml.meaning),
            _ => vec![
                Reason::new(
                    ReasonKind::Config,
                    "the process started with another k0s.yaml",
                )
                .toward(&mark),
            ],
        }
    }

    /// A process without a stamp is taken to have the profile that the controllers serve.
    fn profile(&self, shared: &ClusterInputs) -> Option<Reason> {
        let desired = &self.target.desired;
        let name = profile::name(&desired.flags);
        let mark = desired.revision.input(revision::PROFILE)?;
        let had = match self.stamped(revision::PROFILE) {
            Some(stamped) => stamped.to_owned(),
            None => {
                let config = shared.joined_controller?.k0s_config()?;
                Served::in_full(&config, &desired.flags).values?
            }
        };
        let statement = format!("the worker profile `{name}` changed");
        (had != mark).then(|| Reason::new(ReasonKind::Profile, statement).toward(mark))
    }

    fn worker_settings(&self, shared: &ClusterInputs) -> Option<Reason> {
        let desired = &self.target.desired;
        let assumed = shared.profiles.assumed.as_deref();
        let had = self.stamped(revision::SETTINGS).or(assumed)?;
        let mark = Served::by(
            shared.cluster.config(),
            &desired.flags,
            shared.dynamic_config,
        )
        .settings;
        let statement = match had {
            revision::NONE if desired.starts_early => return None,
            revision::NONE => "it may have started with another worker profile",
            _ if had == mark => return None,
            _ => "settings of k0s.yaml that workers read have changed",
        };
        Some(Reason::new(ReasonKind::Profile, statement).toward(mark))
    }

    pub(super) fn settings(
        &self,
        host: &Host,
        shared: &ClusterInputs,
        findings: &mut Findings,
    ) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let settings = self.settings_read_at_start(host, shared, findings);
        reasons.extend(settings.unwrap_or_else(|| self.config()));
        if host.role.runs_pods() && shared.cluster.k0s_config.is_some() {
            reasons.extend(self.profile(shared));
            reasons.extend(
                self.dynamic_profile(shared)
                    .or_else(|| self.worker_settings(shared)),
            );
        }
        reasons
    }
}
