//! What stops an upgrade across several minor versions.

use super::daemon_sets::nodes_that_are_down;
use super::route;
use crate::config::PreflightCheck;
use crate::plan::check::preflight::PreflightProblem;
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings};
use crate::text::some_of;

fn what_cannot_wait(scope: &Scope, findings: &mut Findings) {
    if scope.diff.request.intent.canary {
        findings.add(Code::HopBlocked.about_cluster(
            "--canary does not go with an upgrade across several minor versions, as every controller \
             has to take each",
        ));
    }
    for work in route::dead_members(scope) {
        findings.add(Code::HopBlocked.about(
            work.host,
            "its etcd member is down, and the members change only after the last hop",
        ));
    }
    let first = scope.hops.first().map(|hop| &hop.version);
    if let Some(version) = first.filter(|version| scope.inputs.done.has_hopped_to(version)) {
        findings.add(
            Code::HopBlocked.about_cluster(format!("not every host is still up on {version}")),
        );
    }
}

/// A node that is sent the last version's images is taken to have no registry for the others'.
fn missing_bundles(scope: &Scope, findings: &mut Findings) {
    for hop in scope.hops.iter().filter(|hop| hop.moves_controllers) {
        for work in &scope.hosts {
            let Some(target) = work.importer() else {
                continue;
            };
            if target.new_bundles().is_empty() || !hop.bundles_for(work.host, target).is_empty() {
                continue;
            }
            let found = PreflightProblem {
                check: PreflightCheck::Images,
                problem: format!(
                    "it gets its images in bundles, and would have none for the system pods of {}",
                    hop.version
                ),
                fix: "Name that version's under `images` in `spec.options.upgrade.via`".to_owned(),
                doubt: None,
            };
            findings.extend(found.finding(scope.inputs, work.host));
        }
    }
}

/// Nodes that are leaving or left out are sent no images.
fn nodes_without_images(scope: &Scope, findings: &mut Findings) {
    for work in scope.hosts.iter().filter(|work| work.target.is_none()) {
        let images = format!("{}/images/", work.host.flags.data_dir());
        let uses_bundles = work
            .host
            .files
            .iter()
            .any(|file| file.path.starts_with(&images));
        if uses_bundles && work.live_node.is_some() {
            let found = PreflightProblem {
                check: PreflightCheck::Images,
                problem: "it gets its images in bundles, and would be sent none on the way"
                    .to_owned(),
                fix: "Select it too, or remove it before the upgrade".to_owned(),
                doubt: None,
            };
            findings.extend(found.finding(scope.inputs, work.host));
        }
    }
}

fn stalled_daemon_sets(scope: &Scope, findings: &mut Findings) {
    let down = nodes_that_are_down(scope);
    if !down.is_empty() && !scope.inputs.skips(PreflightCheck::Daemonsets) {
        let problem = format!(
            "each hop waits for k0s's DaemonSets, whose rollout stops at a node that is down: {}",
            some_of(down, 6)
        );
        let fix =
            "Repair or remove those first, on the present version (--skip-preflight=daemonsets)";
        findings.add(Code::HopBlocked.about_cluster(problem).with_fix(fix));
    }
}

pub fn check(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    if !scope.hops.is_empty() {
        what_cannot_wait(scope, &mut findings);
        missing_bundles(scope, &mut findings);
        nodes_without_images(scope, &mut findings);
        stalled_daemon_sets(scope, &mut findings);
    }
    findings
}
