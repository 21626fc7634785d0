//! A node's steps for another CA, at their places in its restart.

use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Step, network_pods};

/// Comes before the commit, so that a kubelet with the new CA is the proof that its pods have it too.
pub fn replace_pods(scope: &Scope, work: &HostWork) -> Option<Step> {
    let renewal = network_pods::task::renewal(scope, work, work.node?);
    match (work.renews_pods(), work.live_node) {
        (false, _) | (_, None) => None,
        (true, Some(_)) if work.down => Some(Step::DeletePods(renewal.node)),
        (true, Some(_)) => Some(Step::ReplacePods(renewal)),
    }
}

/// Waits for a serving certificate from the new CA. k0s approves one request every ten seconds.
pub fn await_serving_certificate(scope: &Scope, work: &HostWork) -> Option<Step> {
    let target = work.target?;
    let is_due = target.desired.leaves_ca() && target.facts.has_serving_certificate;
    is_due.then(|| Step::AwaitServingCertificate {
        path: target.desired.paths.serving_certificate(),
        timeout: scope.inputs.options().health_timeout,
    })
}
