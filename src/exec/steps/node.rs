//! Holding a Node out of service, and putting it back with its labels and taints.

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::k8s::baseline::Baseline;
use crate::k8s::hold::{Hold, Holder};
use crate::k8s::marks;
use crate::k8s::resources::Node;
use crate::plan::{NodeUpdate, StepName};

/// Lifts muster's marks, and makes `edit` in the same patch.
pub async fn uncordon(
    context: &Context,
    host: HostId,
    name: &str,
    edit: impl Fn(&mut Node),
) -> Result<(), StepError> {
    let edited = context.api.edit_node(name, |node| {
        marks::release(node);
        edit(node);
    });
    match edited.await? {
        Some(before) if marks::has_foreign_cordon(&before) => {
            let why = match Hold::of(&before) {
                Some(hold) => format!("it is {}", hold.holder),
                None => "the cordon is someone else's".to_owned(),
            };
            context.note(Some(host), format!("it stays cordoned, as {why}"));
        }
        Some(before) if before.spec.unschedulable => context.step(host, StepName::Uncordon, ""),
        _ => {}
    }
    context.drains.ledger().release(host);
    Ok(())
}

pub async fn update(context: &Context, host: HostId, update: &NodeUpdate) -> Result<(), StepError> {
    let version = update.version.as_ref();
    uncordon(context, host, &update.name, |node| {
        update.desired.apply_to(node, &update.previous, version)
    })
    .await
}

pub async fn hold(
    context: &Context,
    name: &str,
    holder: &Holder,
    boot: Option<&String>,
) -> Result<(), StepError> {
    let edited = context.api.edit_node(name, |node| {
        marks::release(node);
        Hold::place(node, holder, boot);
    });
    edited.await?;
    Ok(())
}

pub async fn restore_baseline(context: &Context, name: &str, boot: &str) -> Result<(), StepError> {
    let edited = context
        .api
        .edit_node(name, |node| Hold::restore_baseline(node, boot));
    edited.await?;
    Ok(())
}

pub async fn lift_hold(context: &Context, host: HostId, name: &str) -> Result<(), StepError> {
    let edited = context.api.edit_node(name, |node| {
        marks::release(node);
        Hold::lift(node);
        Baseline::remove(node);
    });
    edited.await?;
    context.step(host, StepName::Uncordon, "");
    Ok(())
}
