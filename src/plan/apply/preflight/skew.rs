//! Kubernetes' rules for which versions may run together, and for getting from one to another.

use crate::config::Host;
use crate::facts::Observed;
use crate::k0s::Version;
use crate::k0s::requirements::KUBELET_LAG;
use crate::plan::apply::{Draft, HostDraft};
use crate::plan::{Action, Code, Finding, Findings, Intent};

/// One host's version before the run and after it.
struct Move<'a> {
    host: &'a Host,
    from: Option<Version>,
    to: Version,
    /// Whether it is upgraded or installed.
    moves: bool,
}

/// The controllers' minor versions.
struct Controllers {
    /// The lowest before the run or after it.
    lowest_ever: u32,
    lowest: u32,
    highest: u32,
    any_moves: bool,
}

/// Once the hops are done, if there are any.
fn running_version(host: &Host, draft: &Draft) -> Option<Version> {
    let facts = draft
        .inputs
        .observed
        .facts(host.id)
        .filter(|facts| facts.joined())?;
    draft
        .version_after_hops(host.id)
        .cloned()
        .or(facts.version())
}

fn kubelet_version(draft: &HostDraft, observed: &Observed) -> Option<Version> {
    let node = observed.node(draft.plan.node.as_deref()?);
    node.value()?.kubelet_version()
}

impl<'a> Move<'a> {
    fn of(draft: &HostDraft<'a>, whole: &Draft) -> Option<Self> {
        let observed = whole.inputs.observed;
        let from = running_version(draft.host, whole);
        let to = draft
            .plan
            .version
            .clone()
            .or_else(|| from.clone())
            .or_else(|| kubelet_version(draft, observed))?;
        Some(Self {
            host: draft.host,
            from,
            to,
            moves: matches!(draft.plan.action, Action::Upgrade | Action::Install),
        })
    }

    fn refusal(&self, problem: impl Into<String>, fix: impl Into<String>) -> Finding {
        Code::VersionSkew.about(self.host, problem).with_fix(fix)
    }

    /// Why the host may not take this step at once.
    fn own_problem(&self, intent: Intent) -> Option<Finding> {
        let (Some(from), to, true) = (&self.from, &self.to, self.moves) else {
            return None;
        };
        if to < from && !intent.allow_downgrade {
            return Some(self.refusal(
                format!("k0s cannot be downgraded from {from} to {to}"),
                format!("To go back, reset the cluster and apply {to} with --restore-from and a backup that was taken on it"),
            ));
        }
        if self.host.role.is_controller() && to.major == from.major && to.minor > from.minor + 1 {
            let steps: Vec<String> = (from.minor + 1..to.minor)
                .map(|minor| format!("v{}.{minor}", from.major))
                .collect();
            return Some(self.refusal(
                format!("{from} to {to} skips a minor version"),
                format!("Upgrade to the newest {} first", steps.join(", then ")),
            ));
        }
        None
    }

    fn lags(&self, controllers: &Controllers) -> bool {
        // Workers wait for all the controllers, so it is their version until then that must be in range.
        let minor = match &self.from {
            Some(from) if controllers.any_moves => from.minor.min(self.to.minor),
            _ => self.to.minor,
        };
        (self.moves || controllers.any_moves) && minor + KUBELET_LAG < controllers.highest
    }

    /// Why the host may not run beside the controllers.
    fn skew_problem(&self, controllers: &Controllers) -> Option<Finding> {
        if self.host.role.is_controller() {
            let too_far = self.moves && controllers.highest > controllers.lowest_ever + 1;
            return too_far.then(|| {
                Code::VersionSkew.about(
                    self.host,
                    "the controllers would be more than one minor version apart",
                )
            });
        }
        if self.moves && self.to.minor > controllers.lowest {
            return Some(self.refusal(
                format!("{} would be newer than a controller", self.to),
                "Upgrade all the controllers first",
            ));
        }
        if self.lags(controllers) {
            return Some(self.refusal(
                format!("its kubelet would be more than {KUBELET_LAG} minor versions behind the controllers"),
                "Upgrade it to their present version first",
            ));
        }
        None
    }
}

fn controllers(draft: &Draft, moves: &[Move]) -> Option<Controllers> {
    let staying: Vec<&Move> = moves
        .iter()
        .filter(|one| one.host.role.is_controller())
        .collect();
    let lowest = staying.iter().map(|one| one.to.minor).min()?;
    let running = draft
        .inputs
        .cluster
        .controllers()
        .filter_map(|host| running_version(host, draft));
    Some(Controllers {
        lowest_ever: running.map(|version| version.minor).fold(lowest, u32::min),
        lowest,
        highest: staying.iter().map(|one| one.to.minor).max()?,
        any_moves: staying.iter().any(|one| one.moves),
    })
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) {
    let staying = draft
        .hosts
        .iter()
        .filter(|one| one.plan.action != Action::Remove);
    let moves: Vec<Move> = staying.filter_map(|one| Move::of(one, draft)).collect();
    let Some(controllers) = controllers(draft, &moves) else {
        return;
    };
    for one in &moves {
        let own = one.own_problem(draft.request.intent);
        findings.extend(own.or_else(|| one.skew_problem(&controllers)));
    }
}
