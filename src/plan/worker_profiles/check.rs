//! Workers that would start before their new profile is served.

use serde_json::Value;

use crate::plan::scope::{HostWork, Scope, Turn};
use crate::plan::{Code, Findings, Replan};
use crate::render::worker_profiles::Served;

/// The `controller+worker` hosts that start while another controller still serves the old profile.
fn early_starters<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s HostWork<'s>> {
    let hosts = scope.hosts.iter();
    hosts.filter(|work| {
        work.target
            .is_some_and(|target| target.desired.starts_early)
    })
}

/// Whether this run restarts those once more, in a round of its own.
pub fn restarts_again(scope: &Scope) -> bool {
    let mut hosts = scope.hosts.iter();
    let rolls_all = hosts.all(|work| {
        work.turn != Turn::Held && !(work.is_skipped() && work.host.role.is_controller())
    });
    rolls_all
        && !scope.inputs.done.has(Replan::ProfilesServed)
        && early_starters(scope).next().is_some()
}

pub fn second_restarts(scope: &Scope) -> Findings {
    let when = if restarts_again(scope) {
        "this run"
    } else {
        "a later apply"
    };
    let message =
        format!("{when} restarts it again, once every controller serves its new worker profile");
    let hosts = early_starters(scope);
    hosts
        .map(|work| Code::RestartsAgain.about(work.host, &message))
        .collect()
}

/// A worker reads its profile from whichever controller leads, so all of them need the new one first.
pub fn controllers_left_out(scope: &Scope) -> Findings {
    let mut findings = Findings::default();
    let Some(new) = &scope.inputs.cluster.k0s_config else {
        return findings;
    };
    let left_out = scope.hosts.iter().filter(|work| {
        work.is_skipped() && !work.host.reset && !work.host.uploads(work.host.flags.config_path())
    });
    let served: Vec<&Value> = left_out
        .filter_map(|work| work.facts?.k0s_config())
        .collect();
    for work in scope.changed() {
        let profile = |config| Served::by(config, &work.host.flags, scope.diff.dynamic_config);
        if work.action.starts_k0s()
            && !work.host.role.is_controller()
            && served.iter().any(|old| profile(old) != profile(new))
        {
            findings.add(Code::StaleProfile.about(
                work.host,
                "the controllers still serve its old worker profile",
            ));
        }
    }
    findings
}
