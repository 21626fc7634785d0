//! The selected hosts that match the file, and do not work. A run succeeds only if they recover.

use std::time::Duration;

use crate::facts::Known;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Findings, HealthCheck};

/// For a host that gives no sign of coming up, so that a broken one does not cost every run minutes.
const SHORT_WAIT: Duration = Duration::from_secs(30);

/// What a host that is not restarted has yet to show, if anything.
pub fn unmet(scope: &Scope, work: &HostWork) -> Option<Box<HealthCheck>> {
    let inputs = scope.inputs;
    let (target, options) = (work.target?, inputs.options());
    // Which Nodes there are is known only once a backup is served.
    if work.is_skipped() || work.action.is_disruptive() || scope.restores() {
        return None;
    }
    let condition = work.live_node.and_then(|node| node.ready_condition());
    // A kubelet that says itself that it is not Ready is alive, and may be waiting for its network.
    let is_starting = condition.is_some_and(|ready| ready.status == "False");
    let lacks_node = match work.node.map(|name| inputs.observed.node(name)) {
        Some(Known::Is(node)) => !node.is_ready() && (options.wait || !is_starting),
        Some(Known::Absent) => true,
        Some(Known::Unknown(_)) | None => false,
    };
    let lacks_api = work.host.role.is_controller() && work.down;
    if !lacks_node && !lacks_api {
        return None;
    }
    let mut check = HealthCheck::of_observed(target.facts, options);
    if let Some(node) = &mut check.node {
        node.ready = options.wait;
    }
    if !is_starting {
        check.timeout = check.timeout.min(SHORT_WAIT);
    }
    Some(check)
}

pub fn check(scope: &Scope) -> Findings {
    let unhealthy = scope.hosts_where(|work| unmet(scope, work).is_some());
    unhealthy
        .map(|work| {
            Code::HostUnhealthy.about(work.host, "it matches the config, but is not healthy")
        })
        .collect()
}
