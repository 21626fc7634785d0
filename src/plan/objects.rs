//! What happens to the manifests' objects, and to those that have left the file.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Notes, ObjectAction, ObjectPlan};
use crate::config::Cluster;
use crate::kube::objects::{ObjectId, is_orphan, uid};
use crate::observe::Survey;
use crate::observe::manifests::{ObjectFacts, Standing};

/// Whether deleting `object` would take `other` with it, as a namespace or a definition does.
fn contains(object: &Value, other: &ObjectId) -> bool {
    let id = ObjectId::of(object);
    match id.kind.as_str() {
        "Namespace" => other.namespace == id.name,
        "CustomResourceDefinition" => {
            object["spec"]["group"] == other.group()
                && object["spec"]["names"]["kind"] == other.kind
        }
        _ => false,
    }
}

fn owns(owner: &Value, child: &Value) -> bool {
    child["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|reference| reference["uid"] == uid(owner))
}

fn abandoned(facts: &ObjectFacts, prune: bool) -> Vec<ObjectPlan> {
    let entry = |object: &Value, action: ObjectAction, why: String| ObjectPlan {
        id: ObjectId::of(object),
        action,
        why,
        manifest: None,
    };
    let staying: Vec<ObjectId> = facts
        .orphans
        .iter()
        .map(ObjectId::of)
        .chain(facts.wanted.iter().map(|(id, _)| id.clone()))
        .collect();
    let mut listed: BTreeSet<&str> = facts.abandoned.iter().map(uid).collect();
    let mut plans = Vec::new();
    for object in &facts.abandoned {
        plans.push(match staying.iter().find(|other| contains(object, other)) {
            _ if is_orphan(object) => entry(
                object,
                ObjectAction::Keep,
                "it is annotated orphan".to_owned(),
            ),
            Some(other) => entry(object, ObjectAction::Keep, format!("it holds {other}")),
            None if prune => entry(object, ObjectAction::Delete, String::new()),
            None => entry(
                object,
                ObjectAction::Abandoned,
                "it has left the file; --prune deletes it".to_owned(),
            ),
        });
        let mut parents = vec![object];
        while let Some(parent) = parents.pop() {
            for child in facts
                .orphans
                .iter()
                .filter(|child| owns(parent, child) && listed.insert(uid(child)))
            {
                plans.push(entry(
                    child,
                    ObjectAction::Keep,
                    format!("a child of {}, annotated orphan", ObjectId::of(parent)),
                ));
                parents.push(child);
            }
        }
    }
    plans.sort_by_key(|plan| std::cmp::Reverse(plan.id.rank()));
    plans
}

pub(super) fn plan(
    cluster: &Cluster,
    survey: &Survey,
    prune: bool,
    notes: &mut Notes,
) -> Vec<ObjectPlan> {
    // Objects belong to no host, so a run that is narrowed to some leaves them alone.
    if !survey.selected.iter().all(|selected| *selected) {
        return Vec::new();
    }
    let facts = match survey.api.as_ref().map(|api| &api.objects) {
        Ok(Ok(facts)) => Some(facts),
        Ok(Err(error)) => {
            notes.warn_all(format!("no object is applied or pruned: {error}"));
            return Vec::new();
        }
        Err(_) => None,
    };
    let mut plans = Vec::new();
    for (i, manifest) in cluster.manifests.iter().enumerate() {
        let (id, standing) = facts.map_or_else(
            || (ObjectId::of(manifest), Standing::Absent),
            |facts| facts.wanted[i].clone(),
        );
        let (action, why) = match standing {
            Standing::Absent => (ObjectAction::Create, ""),
            Standing::Differs => (ObjectAction::Update, ""),
            Standing::Same if facts.is_some_and(|facts| facts.inventory.contains_key(&id)) => {
                continue;
            }
            Standing::Same => (
                ObjectAction::Update,
                "it is right, and is taken into muster's inventory",
            ),
            Standing::Rejected(why) => {
                notes
                    .refusals
                    .add(None, format!("the API would refuse {id}: {why}"));
                continue;
            }
        };
        plans.push(ObjectPlan {
            id,
            action,
            why: why.to_owned(),
            manifest: Some(i),
        });
    }
    plans.sort_by_key(|plan| plan.id.rank());
    plans.extend(
        facts
            .map(|facts| abandoned(facts, prune))
            .unwrap_or_default(),
    );
    plans
}
