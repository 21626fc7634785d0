//! Taking k0s off a host.

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::host::{Op, answer};
use crate::plan::{StepName, Wipe};

pub async fn run(context: &Context, host: HostId, wipe: &Wipe) -> Result<(), StepError> {
    context.step(host, StepName::Reset, "");
    context.api.forget(host);
    let remains = answer::remains(&context.run(host, Op::Reset(wipe.clone())).await?);
    for path in remains
        .kept
        .iter()
        .filter(|path| !wipe.keeps(path) && !wipe.staged.contains(path))
    {
        context.note(Some(host), format!("kept {path}"));
    }
    if remains.left.is_empty() {
        Ok(())
    } else {
        Err(StepError::NotRemoved(remains.left))
    }
}
