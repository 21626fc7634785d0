//! The operator's hooks.

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::host::Op;
use crate::plan::{Hook, StepName};

pub async fn run(context: &Context, host: HostId, hook: &Hook) -> Result<(), StepError> {
    let point = hook.point;
    for (number, command) in (1..).zip(&hook.commands) {
        context.step(host, StepName::Hook, format!("{point}, command {number}"));
        let op = Op::Hook {
            command: command.clone(),
            environment: hook.environment.clone(),
        };
        let output = context
            .run(host, op)
            .await
            .map_err(|source| StepError::Hook { point, source })?;
        tracing::debug!(
            "{}: {point}: {}",
            context.name(host),
            String::from_utf8_lossy(&output).trim_end()
        );
    }
    if hook.is_owed {
        context.run(host, Op::HookPassed(point)).await?;
    }
    Ok(())
}
