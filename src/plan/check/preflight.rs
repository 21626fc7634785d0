//! What a failed check of a machine comes to: a refusal, a warning, or with `--skip-preflight` nothing.

use crate::config::{Host, PreflightCheck};
use crate::facts::PreflightFacts;
use crate::plan::scope::HostWork;
use crate::plan::{Code, Finding, Inputs};

/// What one check found wrong with one host.
pub struct PreflightProblem {
    pub check: PreflightCheck,
    pub problem: String,
    pub fix: String,
    /// Why it may do no harm, if so.
    pub doubt: Option<&'static str>,
}

impl PreflightProblem {
    pub fn finding(self, inputs: Inputs, host: &Host) -> Option<Finding> {
        let Self {
            check,
            problem,
            fix,
            doubt,
        } = self;
        if inputs.skips(check) {
            return None;
        }
        Some(match doubt {
            Some(doubt) => Code::PreflightDoubt
                .about(host, format!("{problem}. The run continues, as {doubt}"))
                .with_fix(fix),
            None => Code::PreflightFailed
                .about(host, problem)
                .with_fix(format!("{fix} (--skip-preflight={check})")),
        })
    }
}

/// Hooks often open a firewall, mount a disk or stop a service.
pub fn hook_doubt(work: &HostWork) -> Option<&'static str> {
    work.is_prepared_by_hook()
        .then_some("a hook may fix that, and it is asked again after the hook")
}

/// What the host has answered, if it has.
pub fn answer<'a>(inputs: Inputs<'a>, host: &Host) -> Option<&'a PreflightFacts> {
    inputs.observed.preflight.get(&host.id)?.value()
}
