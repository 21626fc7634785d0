//! What happens to the manifests' objects, and to those that are no longer in the config.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::facts::objects::{Comparison, Inventory, ObjectFacts, Provenance};
use crate::facts::{Cause, Known};
use crate::k8s::objects::{ObjectId, is_orphan, owns, uid};
use crate::plan::{
    Code, Findings, Inputs, Intent, Need, ObjectAction, ObjectPlan, Prunable, mistyped_mark,
};
use crate::text::some_of;

/// The decisions about objects.
#[derive(Default)]
pub struct ObjectWork<'a> {
    pub plans: Vec<ObjectPlan>,
    pub apply: Vec<(ObjectId, &'a Value)>,
    /// With the UID that each has to have.
    pub prune: Vec<(ObjectId, String)>,
    /// Entries of the inventory whose objects no longer exist.
    pub forget: BTreeSet<ObjectId>,
}

/// Whether deleting `object` would take `other` with it, as a namespace or a definition does.
fn contains(object: &Value, other: &ObjectId) -> bool {
    match object["kind"].as_str() {
        Some("Namespace") => object["metadata"]["name"] == other.namespace,
        Some("CustomResourceDefinition") => {
            object["spec"]["group"] == other.group()
                && object["spec"]["names"]["kind"] == other.kind
        }
        _ => false,
    }
}

/// Why an object that has left the file is never pruned, if it is not.
fn reason_to_keep(object: &Value, origin: Provenance) -> Option<&'static str> {
    match origin {
        _ if is_orphan(object) => Some("it is annotated orphan"),
        Provenance::Adopted => Some("the cluster had it before muster"),
        Provenance::Unknown if ObjectId::of(object).holds_data() => {
            Some("it holds data, and muster may only have adopted it")
        }
        Provenance::Created | Provenance::Unknown => None,
    }
}

fn fate(object: &Value, origin: Provenance, staying: &[ObjectId], intent: Intent) -> ObjectPlan {
    let id = ObjectId::of(object);
    if let Some(why) = reason_to_keep(object, origin) {
        ObjectPlan::new(id, ObjectAction::Keep, why)
    } else if let Some(other) = staying.iter().find(|other| contains(object, other)) {
        ObjectPlan::new(id, ObjectAction::Keep, format!("it holds {other}"))
    } else if intent.prunes(Prunable::Objects) {
        ObjectPlan::new(id, ObjectAction::Delete, "")
    } else {
        ObjectPlan::new(
            id,
            ObjectAction::Abandoned,
            "it is no longer in the config; --prune deletes it",
        )
    }
}

/// The descendants of `object` that are annotated orphan, and not yet in `listed`.
fn kept_children<'a>(
    object: &'a Value,
    orphans: &'a [Value],
    listed: &mut BTreeSet<&'a str>,
) -> Vec<ObjectPlan> {
    let mut plans = Vec::new();
    let mut parents = vec![object];
    while let Some(parent) = parents.pop() {
        for child in orphans {
            if owns(parent, child) && listed.insert(uid(child)) {
                let why = format!("a child of {}, annotated orphan", ObjectId::of(parent));
                plans.push(ObjectPlan::new(
                    ObjectId::of(child),
                    ObjectAction::Keep,
                    why,
                ));
                parents.push(child);
            }
        }
    }
    plans
}

/// Whether deleting `object` deletes `other`.
fn takes_along(object: &Value, other: &Value) -> bool {
    uid(object) == uid(other) || owns(object, other) || contains(object, &ObjectId::of(other))
}

/// Objects that cannot be dealt with, by the cause.
#[derive(Default)]
struct Unknowns(BTreeMap<String, Vec<String>>);

impl Unknowns {
    fn add(&mut self, id: &ObjectId, cause: &Cause) {
        self.0
            .entry(cause.to_string())
            .or_default()
            .push(id.to_string());
    }

    fn lines(self, what: &str) -> Vec<String> {
        self.0
            .into_iter()
            .map(|(cause, ids)| format!("{what} {}: {cause}", some_of(ids, 4)))
            .collect()
    }
}

impl<'a> ObjectWork<'a> {
    fn manifests(&mut self, manifests: &'a [Value], facts: &ObjectFacts, findings: &mut Findings) {
        let empty = Inventory::new();
        let inventory = facts.inventory.value().unwrap_or(&empty);
        let mut unknowns = Unknowns::default();
        for (manifest, (id, known)) in manifests.iter().zip(&facts.manifests) {
            let (action, why) = match (known, facts.inventory.cause()) {
                (Known::Is(Comparison::Rejected(why)), _) => {
                    findings.add(
                        Code::ObjectRejected.about(id, format!("the API would refuse {id}: {why}")),
                    );
                    continue;
                }
                (Known::Is(Comparison::Same), Some(_)) => continue,
                (Known::Is(Comparison::Same), None) if inventory.contains_key(id) => continue,
                // Applying an object without listing it would lose track of it.
                (Known::Unknown(cause), _) | (_, Some(cause)) => {
                    unknowns.add(id, cause);
                    continue;
                }
                (Known::Absent, None) => (ObjectAction::Create, ""),
                (Known::Is(Comparison::Differs), None) => (ObjectAction::Update, ""),
                (Known::Is(Comparison::Same), None) => (
                    ObjectAction::Update,
                    "it is right, and is taken into muster's inventory",
                ),
            };
            self.plans.push(ObjectPlan::new(id.clone(), action, why));
            self.apply.push((id.clone(), manifest));
        }
        self.plans.sort_by_key(|plan| plan.id.rank());
        self.apply.sort_by_key(|(id, _)| id.rank());
        for line in unknowns.lines("cannot apply") {
            findings.add(Code::ObjectsUnknown.about_cluster(line));
        }
    }

    /// Returns what cannot be told about the objects that are no longer in the config.
    fn abandoned(
        &mut self,
        facts: &ObjectFacts,
        intent: Intent,
        findings: &mut Findings,
    ) -> Vec<String> {
        let marked = facts.orphans.value().into_iter().flatten().cloned();
        let (orphans, mismarked): (Vec<Value>, Vec<Value>) = marked.partition(is_orphan);
        let origin = |id: &ObjectId| {
            let listing = facts
                .inventory
                .value()
                .and_then(|inventory| inventory.get(id));
            listing.map(|listing| listing.origin).unwrap_or_default()
        };
        let mut staying: Vec<ObjectId> = orphans.iter().map(ObjectId::of).collect();
        staying.extend(facts.manifests.iter().map(|(id, _)| id.clone()));
        for (id, live) in &facts.abandoned {
            if live
                .value()
                .is_some_and(|object| reason_to_keep(object, origin(id)).is_some())
            {
                staying.push(id.clone());
            }
        }
        let mut listed: BTreeSet<&str> = facts
            .abandoned
            .iter()
            .filter_map(|(_, live)| live.value())
            .map(uid)
            .collect();
        // An object may own or hold one that has to be kept, and a manifest that cannot be applied
        // may leave one in use.
        let mut obstacle = None;
        if intent.prunes(Prunable::Objects) {
            obstacle = facts
                .orphans
                .cause()
                .or(facts.manifests.iter().find_map(|(_, known)| known.cause()));
        }
        let mut unknowns = Unknowns::default();
        let mut plans = Vec::new();
        for (id, live) in &facts.abandoned {
            match (live, obstacle) {
                (Known::Absent, _) => {
                    self.forget.insert(id.clone());
                }
                (Known::Unknown(cause), _) | (_, Some(cause)) => unknowns.add(id, cause),
                (Known::Is(object), None) => {
                    let plan = fate(object, origin(id), &staying, intent);
                    if plan.action == ObjectAction::Delete {
                        let lost = mismarked.iter().filter(|other| takes_along(object, other));
                        findings.extend(lost.map(|other| mistyped_mark(&ObjectId::of(other))));
                        self.prune.push((plan.id.clone(), uid(object).to_owned()));
                    }
                    plans.push(plan);
                    plans.extend(kept_children(object, &orphans, &mut listed));
                }
            }
        }
        plans.sort_by_key(|plan| Reverse(plan.id.rank()));
        self.plans.extend(plans);
        self.prune.sort_by_key(|(id, _)| Reverse(id.rank()));
        unknowns.lines("cannot tell whether it is safe to prune")
    }
}

pub fn decide<'a>(
    inputs: Inputs<'a>,
    intent: Intent,
    findings: &mut Findings,
    needs: &mut Vec<Need>,
) -> ObjectWork<'a> {
    let observed = inputs.observed;
    let mut work = ObjectWork::default();
    // Objects belong to no host, so a run that is narrowed to some leaves them alone.
    if inputs.is_narrowed() {
        return work;
    }
    work.manifests(&inputs.cluster.manifests, &observed.objects, findings);
    // Finding the marks takes a list of every kind, so it is left for a run that deletes something.
    let deletes = intent.prunes(Prunable::Objects)
        && observed
            .objects
            .abandoned
            .iter()
            .any(|(_, live)| live.value().is_some());
    if deletes && !observed.objects.orphans.was_asked() {
        needs.push(Need::Marks);
    }
    let mut unknown = work.abandoned(&observed.objects, intent, findings);
    if let Some(cause) = observed.objects.inventory.cause()
        && (intent.prunes(Prunable::Objects) || observed.control_plane.has_ready_api())
    {
        unknown.push(format!(
            "cannot tell which objects are no longer in the config: {cause}"
        ));
    }
    for line in unknown {
        let finding = Code::ObjectsUnknown.about_cluster(line);
        findings.add(finding.warning_unless(intent.prunes(Prunable::Objects)));
    }
    work
}
