//! `config edit`: storing an edited dynamic configuration.

use serde_json::Value;

use crate::facts::Known;
use crate::facts::objects::Comparison;
use crate::k0s::config as k0s_config;
use crate::k0s::dynamic_config;
use crate::k0s::effects;
use crate::k8s::objects::ObjectId;
use crate::plan::reason::differing_keys;
use crate::plan::{
    ClusterStep, Code, ConfigEdit, Findings, Inputs, ObjectAction, ObjectPlan, Phase, PhaseName,
    Plan,
};

/// The API takes any edit, whether or not the cluster can follow it.
fn check_effects(old: &Value, new: &Value, findings: &mut Findings) {
    let before = k0s_config::settings(old);
    for (path, value) in k0s_config::settings(new) {
        if dynamic_config::stays_in_the_file(&path) && before.get(&path) != Some(&value) {
            findings.add(
                Code::SettingInFile
                    .about_cluster(format!("k0s reads {path} from each controller's k0s.yaml")),
            );
        }
    }
    for change in effects::fixed_changes(old, new) {
        if !dynamic_config::stays_in_the_file(&change.path) {
            findings.add(change.into());
        }
    }
    let after = k0s_config::settings(new);
    let mut edited = differing_keys(&before, &after).into_iter();
    if edited.any(|path| dynamic_config::is_in_both(path)) {
        findings.add(
            Code::SettingInFile
                .about_cluster(format!(
                    "the controllers also read {} from k0s.yaml",
                    dynamic_config::IN_BOTH.join(", ")
                ))
                .into_warning(),
        );
    }
    let profiles = |config: &Value| config["spec"]["workerProfiles"].clone();
    if effects::worker_settings(old, false) != effects::worker_settings(new, false)
        || profiles(old) != profiles(new)
    {
        findings
            .add(Code::WorkersNeedRestart.about_cluster("workers read this only when they start"));
    }
}

pub fn plan(edit: &ConfigEdit, inputs: Inputs) -> Plan {
    let mut plan = Plan::empty(inputs.cluster);
    match &edit.comparison {
        Known::Is(Comparison::Same) => {}
        Known::Is(Comparison::Differs) => {
            check_effects(&edit.current, &edit.edited, &mut plan.findings);
            let id = ObjectId::of(&edit.edited);
            plan.objects
                .push(ObjectPlan::new(id, ObjectAction::Update, ""));
            let store = ClusterStep::StoreConfig(edit.edited.clone());
            plan.phases
                .extend(Phase::on_cluster(PhaseName::StoreConfig, vec![store]));
        }
        Known::Is(Comparison::Rejected(why)) => plan.findings.add(
            Code::ObjectRejected.about_cluster(format!("the API would refuse the edit: {why}")),
        ),
        Known::Absent => plan
            .findings
            .add(Code::ObjectRejected.about_cluster("the dynamic configuration no longer exists")),
        Known::Unknown(cause) => plan.findings.add(
            Code::ObjectRejected.about_cluster(format!("the edit cannot be checked: {cause}")),
        ),
    }
    plan
}
