//! `--restore-from`: onto any host, and under workers that have kept running.

use serde_json::json;

use super::{Draft, HostDraft, Target};
use crate::config::tree;
use crate::facts::HostFacts;
use crate::k0s::config::{self as k0s_config, DATA_SOURCE, Storage};
use crate::plan::{Code, HostTask, Phase, PhaseName, Plan, Replan, Wave};
use crate::render::revision;

impl Target<'_> {
    /// k0s restores by the k0s.yaml in the archive. That has the old etcd peer address, and does not
    /// say that a `single` host runs kine. `None` where the user uploads k0s.yaml.
    pub(super) fn config_for_restore(&self) -> Option<String> {
        let own = &self.desired.k0s_yaml.as_ref()?.value;
        let mut config = json!({"apiVersion": own["apiVersion"], "kind": own["kind"], "spec": {}});
        k0s_config::merge(
            &mut config["spec"],
            &json!({"storage": own["spec"]["storage"]}),
        );
        if Storage::of(own, self.desired.role) == Storage::Kine {
            k0s_config::set(&mut config, "/spec/storage/type", "kine".into());
            let source = k0s_config::data_source(own, &self.desired.paths.data_dir);
            k0s_config::set(&mut config, DATA_SOURCE, source.into());
        }
        Some(tree::to_yaml(&config))
    }
}

impl<'a> Draft<'a> {
    /// The workers that have outlived their controllers.
    pub(super) fn joined_workers(&self) -> Vec<&HostDraft<'a>> {
        if self.request.restore.is_none() || self.bootstrap.is_none() {
            return Vec::new();
        }
        let observed = self.inputs.observed;
        let hosts = self.hosts.iter();
        hosts
            .filter(|one| observed.facts(one.host.id).is_some_and(HostFacts::joined))
            .collect()
    }

    /// What the workers run is known only once the backup is served. That they have to connect again
    /// is noted on them first, so that a run which is cut short does not lose it.
    pub(super) fn restore_first(&self, plan: &mut Plan) {
        let workers = self.joined_workers();
        if workers.is_empty() {
            return;
        }
        let mut stamps = Vec::new();
        for one in workers {
            let steps = one
                .target
                .as_ref()
                .map(|target| target.mark_as_lacking(revision::RESTORED));
            stamps.extend(steps.map(|steps| HostTask::new(one.host.id, steps)));
            plan.findings.add(Code::RestartsAgain.about(
                one.host,
                "once the controllers are restored, k0s restarts here with no drain, and its pods keep running",
            ));
        }
        let creation = [PhaseName::Stage, PhaseName::Bootstrap, PhaseName::Join];
        plan.phases.retain(|phase| !creation.contains(&phase.name));
        let mut first = vec![
            self.stage_phase_for(self.in_wave(Wave::JoinControllers)),
            Phase::on_hosts(PhaseName::Write, self.parallel(), stamps),
        ];
        first.extend(self.create(Vec::new()).into_iter().map(Some));
        plan.precede_with(first.into_iter().flatten().collect(), Replan::Restored);
    }
}
