//! What a failed check of a machine comes to: a refusal, a warning, or with `--skip-preflight` nothing.

use crate::config::{HookPoint, Host, PreflightCheck};
use crate::facts::PreflightFacts;
use crate::plan::apply::{Draft, HostDraft};
use crate::plan::{Action, Code, Findings};

/// What one check found wrong with one host.
pub(super) struct Problem {
    pub check: PreflightCheck,
    pub problem: String,
    pub fix: String,
    /// Why it may do no harm, if so.
    pub doubt: Option<&'static str>,
}

impl HostDraft<'_> {
    /// Whether it is installed, or changes its version.
    pub(super) fn gets_version(&self) -> bool {
        matches!(self.plan.action, Action::Install | Action::Upgrade)
    }

    /// Whether a command of the operator's runs on it before k0s starts.
    pub(super) fn is_prepared_by_hook(&self) -> bool {
        let points: &[HookPoint] = match self.plan.action {
            Action::Install => &[HookPoint::BeforeInstall],
            Action::Upgrade => &[HookPoint::BeforeUpgrade],
            _ => &[],
        };
        let mut points = points.iter().chain([&HookPoint::BeforeApply]);
        points.any(|point| self.host.hooks.contains_key(point))
    }

    /// Hooks often open a firewall, mount a disk or stop a service.
    pub(super) fn hook_doubt(&self) -> Option<&'static str> {
        self.is_prepared_by_hook()
            .then_some("a hook may fix that, and it is asked again after the hook")
    }
}

impl Draft<'_> {
    pub(super) fn preflight_of(&self, host: &Host) -> Option<&PreflightFacts> {
        self.inputs.observed.preflight.get(&host.id)?.value()
    }

    pub(in crate::plan::apply) fn skips(&self, check: PreflightCheck) -> bool {
        let options = &self.inputs.cluster.options;
        options.skipped_preflight.contains(&check)
    }

    pub(super) fn report(&self, host: &Host, found: Problem, findings: &mut Findings) {
        let Problem {
            check,
            problem,
            fix,
            doubt,
        } = found;
        if self.skips(check) {
            return;
        }
        findings.add(match doubt {
            Some(doubt) => Code::PreflightDoubt
                .about(host, format!("{problem}. The run continues, as {doubt}"))
                .with_fix(fix),
            None => Code::PreflightFailed
                .about(host, problem)
                .with_fix(format!("{fix} (--skip-preflight={check})")),
        });
    }
}
