//! Whether a rehearsal is due, and which controller can hold it.

use crate::config::PreflightCheck;
use crate::facts::STATE_DIR;
use crate::k0s::Version;
use crate::plan::backup::verify;
use crate::plan::check::host::MIB;
use crate::plan::diff::Target;
use crate::plan::policy::requirement;
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Finding, Findings, Need, Replan};

/// What a control plane with no objects takes, and a fifth more, which the copy leaves to the host.
const MEMORY_BESIDE_THE_DATA: u64 = 1 << 30;
/// etcd maps its database, and the API server caches the objects, which take more once decoded.
const MEMORY_PER_BYTE: u64 = 4;

/// The controllers that are up, and that the run may change.
fn candidates<'s>(scope: &'s Scope) -> impl Iterator<Item = (&'s HostWork<'s>, &'s Target<'s>)> {
    let ready = scope.hosts_where(|work| work.host.role.is_controller() && !work.down);
    ready.filter_map(|work| Some((work, work.planned_target()?)))
}

/// Why a controller cannot run the copy, if it cannot.
fn obstacle(scope: &Scope, work: &HostWork, target: &Target) -> Option<String> {
    let (observed, facts, name) = (scope.inputs.observed, target.facts, &work.host.name);
    if facts.database().is_none() {
        return Some("the database is external, and k0s cannot copy it".to_owned());
    }
    if target.settings(&observed.local).is_none() {
        return Some(format!("the k0s.yaml of {name} cannot be read beforehand"));
    }
    let health = observed.control_plane.health.get(&work.host.id);
    let memory = MEMORY_BESIDE_THE_DATA + MEMORY_PER_BYTE * health.map_or(0, |health| health.size);
    if let Some(available) = facts.available_memory
        && available < memory
    {
        let (available, memory) = (available / MIB, memory / MIB);
        return Some(format!(
            "{name} has {available} MiB of memory available, and the copy takes {memory} MiB"
        ));
    }
    let lack = requirement::lack_of_room(facts, STATE_DIR, verify::room(facts) / MIB)?;
    Some(format!("on {name}, {lack}"))
}

/// The controller for the copy, or why there is none. One that has every version ahead of it comes
/// first. The copy takes processor time, which pods and etcd's leader can spare least.
pub fn host<'s>(scope: &'s Scope) -> Result<&'s HostWork<'s>, String> {
    let plane = &scope.inputs.observed.control_plane;
    let mut all = Vec::from_iter(candidates(scope));
    all.sort_by_key(|(work, target)| {
        let is_busy = (work.host.role.runs_pods(), plane.is_leader(work.host.id));
        (target.facts.version(), !work.action.restarts(), is_busy)
    });
    let mut first_obstacle = None;
    for (work, target) in all {
        match obstacle(scope, work, target) {
            Some(why) => first_obstacle.get_or_insert(why),
            None => return Ok(work),
        };
    }
    Err(first_obstacle.unwrap_or("no selected controller is ready".to_owned()))
}

/// Whether the host gets a minor version that no controller has.
fn is_first_on_its_minor(scope: &Scope, work: &HostWork) -> bool {
    work.version().map(Version::line) > scope.newest_installed().as_ref().map(Version::line)
}

/// Whether the controllers are about to get a minor version that none of them runs, and that this
/// run has not rehearsed. Without an API there is nothing to copy, and the backup's consent says so.
pub fn is_due(scope: &Scope) -> bool {
    let inputs = scope.inputs;
    let mut upgraded = scope.upgraded_controllers();
    scope.diff.purpose.is_apply()
        && upgraded.any(|work| is_first_on_its_minor(scope, work))
        && inputs.observed.control_plane.has_ready_api()
        && !inputs.done.has(Replan::Hopped)
        && !inputs.skips(PreflightCheck::Rehearsal)
}

/// Asks for the k0s.yaml that `files` gives a controller.
pub fn needs(scope: &Scope) -> Vec<Need> {
    let uploaded = candidates(scope).filter_map(|(_, target)| target.uploaded_config());
    let texts = &scope.inputs.observed.local.texts;
    let unread = uploaded.filter(|path| !texts.contains_key(*path));
    unread.cloned().map(Need::LocalText).collect()
}

/// A controller that would bring a new minor version by joining, while the others keep theirs.
fn unrehearsed_join(scope: &Scope) -> Option<Finding> {
    if scope.upgraded_controllers().next().is_some()
        || scope.inputs.skips(PreflightCheck::Rehearsal)
    {
        return None;
    }
    let work = scope
        .joining_ahead()
        .find(|work| is_first_on_its_minor(scope, work))?;
    let problem =
        "it would be the first to run its minor version on the data, and a join is not rehearsed";
    let finding = Code::UpgradeUnrehearsed.about(work.host, problem);
    Some(finding.with_fix("Upgrade the other controllers first"))
}

pub fn check(scope: &Scope) -> Findings {
    match host(scope) {
        Err(why) if is_due(scope) => {
            let problem = format!("the upgrade cannot be rehearsed: {why}");
            Findings::from_iter([Code::UpgradeUnrehearsed.about_cluster(problem)])
        }
        _ => Findings::from_iter(unrehearsed_join(scope)),
    }
}
