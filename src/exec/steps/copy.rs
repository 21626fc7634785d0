//! The steps that start a copy of the control plane: to verify a backup, and to rehearse an upgrade.

use super::restore;
use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::host::Op;
use crate::host::answer::{self, Rehearsed, Served};
use crate::k8s::resources::Generations;
use crate::plan::{Code, Rehearsal, StepName, Verification};
use crate::text::{count, file_name, some_of};
use crate::{observe, secret};

const NAMES_SHOWN: usize = 12;

/// Why kinds were not read, if that is no fault of the data's: one that needs a conversion webhook
/// cannot be read where no pod runs.
fn excused(served: &Served) -> Result<Vec<String>, StepError> {
    let errors = Vec::from_iter(served.errors.iter().map(|error| secret::scrub(error)));
    match errors
        .iter()
        .find(|error| !error.contains("conversion webhook"))
    {
        Some(error) => Err(StepError::UnreadableKind(error.clone())),
        None => Ok(errors),
    }
}

fn amounts(Served { objects, .. }: &Served) -> String {
    format!(
        "{} of {}, with {}",
        count(objects.values().sum(), "object"),
        count(objects.len(), "kind"),
        count(objects.get("secret").copied().unwrap_or_default(), "Secret")
    )
}

pub async fn verify(context: &Context, host: HostId, step: &Verification) -> Result<(), StepError> {
    context.step(host, StepName::Verify, file_name(&step.archive));
    let op = Op::Verify {
        paths: step.paths.clone(),
        archive: restore::send_copy(context, host, &step.archive, &step.changes).await?,
        address: step.address,
        disabled_components: step.disabled_components.clone(),
    };
    let served = answer::served(&context.run(host, op).await?);
    for error in excused(&served)? {
        context.warn(
            Some(host),
            Code::BackupIncomplete,
            format!("a kind is not read: {error}"),
        );
    }
    context.note(Some(host), format!("the copy serves {}", amounts(&served)));
    Ok(())
}

/// What one version has done. `before` is of the version before it.
fn summary(done: &Rehearsed, before: &Generations) -> Result<String, StepError> {
    let mut rewritten = done.generations.clone();
    rewritten.retain(|workload, generation| before.get(workload) != Some(generation));
    let rewritten = match rewritten.len() {
        0 => "none of its own workloads".to_owned(),
        _ => some_of(rewritten.into_keys(), NAMES_SHOWN),
    };
    let mut summary = format!(
        "on a copy of the data, k0s {} starts and leads with {}. It serves {}, and rewrites {rewritten}",
        done.version,
        some_of(&done.components, NAMES_SHOWN),
        amounts(&done.served),
    );
    for error in excused(&done.served)? {
        summary += &format!(". A kind is not read: {error}");
    }
    Ok(summary)
}

pub async fn rehearse(context: &Context, host: HostId, step: &Rehearsal) -> Result<(), StepError> {
    context.step(
        host,
        StepName::Rehearse,
        count(step.trials.len(), "version"),
    );
    let mut before = context.api.system_generations().await?;
    let op = Op::Rehearse(step.clone());
    for done in observe::ask(&*context.machines[&host], &op, answer::rehearsed).await? {
        context.report(host, Code::Rehearsed, summary(&done, &before)?);
        before = done.generations;
    }
    Ok(())
}
