//! `config edit`: storing an edited dynamic configuration.

use super::{ClusterStep, ConfigEdit, Inputs, ObjectAction, ObjectPlan, Phase, PhaseName, Plan};
use crate::facts::Known;
use crate::facts::objects::{Comparison, ObjectId};

pub(super) fn plan(edit: &ConfigEdit, inputs: Inputs) -> Plan {
    let mut plan = Plan::empty(inputs.cluster);
    match &edit.comparison {
        Known::Is(Comparison::Same) => {}
        Known::Is(Comparison::Differs) => {
            let id = ObjectId::of(&edit.edited);
            plan.objects.push(ObjectPlan {
                id,
                action: ObjectAction::Update,
                why: String::new(),
            });
            let store = ClusterStep::StoreConfig(edit.edited.clone());
            plan.phases
                .extend(Phase::on_cluster(PhaseName::StoreConfig, vec![store]));
        }
        Known::Is(Comparison::Rejected(why)) => plan
            .notes
            .refuse_all(format!("the API would refuse the edit: {why}")),
        Known::Absent => plan
            .notes
            .refuse_all("the dynamic configuration no longer exists"),
        Known::Unknown(cause) => plan
            .notes
            .refuse_all(format!("the edit cannot be checked: {cause}")),
    }
    plan
}
