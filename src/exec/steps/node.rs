//! Putting a Node back into service, with its labels and taints.

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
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
            context.note(
                Some(host),
                "it stays cordoned, as the cordon is someone else's",
            );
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
