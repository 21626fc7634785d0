//! Kubernetes' rules for which versions may run together, and for getting from one to another.

use crate::config::Host;
use crate::k0s::Version;
use crate::k0s::requirements::KUBELET_LAG;
use crate::plan::hops::route;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Finding, Findings, Intent};

/// One host's version before the run and after it.
struct VersionChange<'a> {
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
fn running_version(host: &Host, scope: &Scope) -> Option<Version> {
    let facts = scope.inputs.observed.joined(host.id)?;
    route::versions_on_the_way(scope, host.id)
        .last()
        .cloned()
        .or(facts.version())
}

impl<'a> VersionChange<'a> {
    fn of(work: &HostWork<'a>, scope: &Scope) -> Option<Self> {
        let from = running_version(work.host, scope);
        let to = work
            .version()
            .or(from.as_ref())
            .cloned()
            .or_else(|| work.live_node?.kubelet_version())?;
        Some(Self {
            host: work.host,
            from,
            to,
            moves: work.gets_version(),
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
                format!("To go back, run `muster restore` with a backup that was taken on {to}"),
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

fn controllers(scope: &Scope, moves: &[VersionChange]) -> Option<Controllers> {
    let staying: Vec<&VersionChange> = moves
        .iter()
        .filter(|change| change.host.role.is_controller())
        .collect();
    let minors = staying.iter().map(|change| change.to.minor);
    let lowest = minors.clone().min()?;
    let running = scope
        .inputs
        .cluster
        .controllers()
        .filter_map(|host| running_version(host, scope));
    Some(Controllers {
        lowest_ever: running.map(|version| version.minor).fold(lowest, u32::min),
        lowest,
        highest: minors.max()?,
        any_moves: staying.iter().any(|change| change.moves),
    })
}

pub fn check(scope: &Scope) -> Findings {
    let staying = scope.hosts_where(|work| work.action != Action::Remove);
    let moves: Vec<VersionChange> = staying
        .filter_map(|work| VersionChange::of(work, scope))
        .collect();
    let Some(controllers) = controllers(scope, &moves) else {
        return Findings::default();
    };
    let problems = moves.iter().filter_map(|host| {
        let own = host.own_problem(scope.diff.request.intent);
        own.or_else(|| host.skew_problem(&controllers))
    });
    problems.collect()
}
