//! The phase that gives the API the file's settings.

use serde_json::json;

use super::diff::changes;
use crate::config::PreflightCheck;
use crate::k8s::objects::ObjectId;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::task::leadership;
use crate::plan::{ClusterStep, Lead, ObjectAction, ObjectPlan, Phase, PhaseName, backup};
use crate::render::{DynamicEdit, Timing};

/// The edit, as the plan lists it among its objects.
pub fn object_plan(scope: &Scope) -> Option<ObjectPlan> {
    let edit = scope.stored_edit().filter(|edit| !edit.is_new)?;
    let metadata = json!({"namespace": "kube-system", "name": "k0s"});
    let object = json!({"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "metadata": metadata});
    Some(ObjectPlan {
        settings: changes(edit),
        ..ObjectPlan::new(ObjectId::of(&object), ObjectAction::Update, "")
    })
}

/// The proof that components can lead with the new settings. Those reach every controller at once,
/// so one that is ready stands for all.
fn proof(scope: &Scope, edit: &DynamicEdit) -> Option<Lead> {
    let inputs = scope.inputs;
    if edit.is_new
        || inputs.skips(PreflightCheck::Leadership)
        || !changes(edit).iter().any(leadership::concerns_leaders)
    {
        return None;
    }
    let (id, facts) = backup::take::ready_controller(inputs.cluster, inputs.observed)?;
    let mut config = edit.after.clone();
    config["spec"]["storage"] = facts.k0s_config().unwrap_or_default()["spec"]["storage"].clone();
    leadership::proof(
        scope,
        scope.host(id)?,
        &facts.paths,
        facts.flags()?,
        &config,
    )
}

fn starts_controller(work: &HostWork) -> bool {
    work.host.role.is_controller() && work.action.is_disruptive()
}

/// Stores the settings, if this is when they are due.
pub fn store(scope: &Scope, timing: Timing) -> Option<Phase> {
    let edit = scope.stored_edit().filter(|edit| edit.timing == timing)?;
    if edit.is_new && !scope.hosts.iter().any(starts_controller) {
        return None;
    }
    let step = ClusterStep::StoreSettings {
        overlay: edit.overlay.clone(),
        lead: proof(scope, edit).map(Box::new),
        patience: (!edit.is_new).then_some(scope.inputs.options().health_timeout),
    };
    Phase::on_cluster(PhaseName::StoreConfig, vec![step])
}
