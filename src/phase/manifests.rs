//! Applies the file's manifests, and prunes what has left it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Outcome;
use super::keepsakes::{Keepsakes, Restorer};
use crate::kube::objects::{ObjectId, Objects, uid};
use crate::observe::manifests::{self, ObjectFacts};
use crate::plan::{ObjectAction, ObjectPlan};
use crate::rollout::turn::Rollout;
use crate::rollout::{Failure, Fault, Fleet, Left, POLL};

/// A kind, or a namespace, may come from a definition applied a moment ago or from a Helm chart.
const KIND_PATIENCE: Duration = Duration::from_secs(120);

/// Applies an object, waiting for its kind and its namespace to exist.
pub async fn apply(
    fleet: &Fleet,
    objects: &Objects<'_>,
    object: &Value,
) -> Result<(ObjectId, Value), Fault> {
    let (named, limit) = (
        ObjectId::of(object),
        KIND_PATIENCE.min(fleet.cluster.options.health_timeout),
    );
    let deadline = Instant::now() + limit;
    loop {
        fleet.may_proceed().await?;
        let last = match objects.locate(&named).await? {
            None => format!(
                "the API has no kind {} in {}",
                named.kind, named.api_version
            ),
            Some((id, path)) => match objects.apply(&path, object).await {
                Ok(applied) => return Ok((id, applied)),
                // A pod is forbidden until its new namespace has a service account.
                Err(error) if error.is(404) || (error.is(403) && named.kind == "Pod") => {
                    error.to_string()
                }
                Err(error) => return Err(Fault::Rejected(format!("{named}: {error}"))),
            },
        };
        if Instant::now() >= deadline {
            return Err(Fault::Deadline {
                after: limit,
                last: format!("{named}: {last}"),
            });
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn delete(objects: &Objects<'_>, facts: &ObjectFacts, id: &ObjectId) -> Result<(), Fault> {
    let Some(object) = facts
        .abandoned
        .iter()
        .find(|object| ObjectId::of(object).key() == id.key())
    else {
        return Ok(());
    };
    // The garbage collector would delete an orphan along with its owner.
    for orphan in &facts.orphans {
        let owners = orphan["metadata"]["ownerReferences"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let others: Vec<&Value> = owners
            .iter()
            .filter(|owner| owner["uid"] != uid(object))
            .collect();
        if let Some((_, path)) = objects
            .locate(&ObjectId::of(orphan))
            .await?
            .filter(|_| others.len() < owners.len())
        {
            crate::kube::found(
                objects
                    .api
                    .merge(&path, &json!({"metadata": {"ownerReferences": others}}))
                    .await,
            )?;
        }
    }
    if let Some((_, path)) = objects.locate(id).await? {
        objects.api.delete(&path, Some(uid(object))).await?;
    }
    Ok(())
}

async fn converge(fleet: &Fleet, objects: &Objects<'_>, plans: &[ObjectPlan]) -> Result<(), Fault> {
    let facts = manifests::observe(&fleet.api, &fleet.cluster.manifests).await?;
    // Listed before they are made, so that an interrupted run loses track of none.
    let mut inventory = facts.inventory.clone();
    let live: BTreeSet<_> = facts
        .abandoned
        .iter()
        .map(|object| ObjectId::of(object).key())
        .collect();
    inventory.retain(|id, _| {
        live.contains(&id.key()) || facts.wanted.iter().any(|(wanted, _)| wanted == id)
    });
    inventory.extend(
        plans
            .iter()
            .filter_map(|plan| plan.manifest)
            .map(|i| (facts.wanted[i].0.clone(), String::new())),
    );
    objects.store_inventory(&inventory).await?;
    for plan in plans.iter().filter(|plan| plan.is_change()) {
        if let Some(i) = plan.manifest {
            let (id, applied) = apply(fleet, objects, &fleet.cluster.manifests[i]).await?;
            inventory.remove(&facts.wanted[i].0);
            inventory.insert(id, uid(&applied).to_owned());
        } else {
            fleet.may_proceed().await?;
            delete(objects, &facts, &plan.id).await?;
            inventory.retain(|id, _| id.key() != plan.id.key());
        }
        fleet.note(
            None,
            format!(
                "{} {}",
                if plan.action == ObjectAction::Delete {
                    "deleted"
                } else {
                    "applied"
                },
                plan.id
            ),
        );
    }
    Ok(objects.store_inventory(&inventory).await?)
}

pub async fn run(rollout: Rollout<'_>, keepsakes: Option<&Keepsakes>) -> Outcome {
    let (fleet, plans) = (rollout.fleet, &rollout.plan.objects);
    let changes = plans.iter().filter(|plan| plan.is_change()).count();
    let objects = Objects::new(&fleet.api);
    let mut restorer = Restorer::new(fleet, &objects, keepsakes);
    if changes + restorer.remaining() == 0 {
        return Ok(());
    }
    fleet.phase("manifests", 0);
    let work = async {
        // A kept Secret has to be back before whatever would make a new one.
        restorer.put_back(false).await?;
        if changes > 0 {
            converge(fleet, &objects, plans).await?;
        }
        restorer.put_back(true).await
    };
    work.await
        .map_err(|fault| vec![*Failure::new(None, "manifests", fault, Left::Partway)])
}
