//! Which versions an upgrade goes through, and which hosts take each.
//!
//! The controllers take every minor version. A worker takes one only where the controllers' next
//! would leave its kubelet too far behind.

use std::collections::{BTreeMap, BTreeSet};

use super::Hop;
use crate::config::{Binary, HostId};
use crate::k0s::Version;
use crate::k0s::requirements::{KUBELET_LAG, has_etcd_unfit_for_3_6};
use crate::plan::diff::{Purpose, Target};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Code, Need, Replan, Wave, backup, membership};
use crate::text::some_of;

/// The versions of the hosts that can take a hop.
#[derive(Default)]
struct RunningVersions {
    controllers: BTreeMap<HostId, Version>,
    workers: BTreeMap<HostId, u32>,
    /// The controllers that do not serve.
    down: BTreeSet<HostId>,
}

impl RunningVersions {
    fn of(scope: &Scope) -> Self {
        let mut running = Self::default();
        for work in scope.hosts_where(|work| !work.is_skipped() && work.is_joined()) {
            let (host, Some(version)) = (work.host, work.facts.and_then(|facts| facts.version()))
            else {
                continue;
            };
            if !host.role.is_controller() && !host.reset {
                running.workers.insert(host.id, version.minor);
            } else if host.role.is_controller() && !(host.reset && work.down) {
                running.controllers.insert(host.id, version);
                if work.down {
                    running.down.insert(host.id);
                }
            }
        }
        running
    }

    /// The hosts that take each minor version before `last`.
    fn hosts_by_minor(&self, last: u32) -> Vec<(u32, BTreeSet<HostId>)> {
        let Some(first) = self.controllers.values().map(|version| version.minor).min() else {
            return Vec::new();
        };
        let is_under_way = first + 1 < last || self.workers.values().any(|minor| minor + 1 < last);
        let mut workers = self.workers.clone();
        let mut all = Vec::new();
        for minor in first..last {
            let mut hosts = BTreeSet::new();
            for (id, version) in &self.controllers {
                // One that has not come up on a version has not been through it.
                let is_stuck = version.minor == minor && self.down.contains(id) && is_under_way;
                if version.minor < minor || is_stuck {
                    hosts.insert(*id);
                }
            }
            for (id, own) in workers
                .iter_mut()
                .filter(|(_, own)| **own + KUBELET_LAG <= minor)
            {
                hosts.insert(*id);
                *own = minor;
            }
            all.push((minor, hosts));
        }
        all.retain(|(_, hosts)| !hosts.is_empty());
        all
    }
}

/// Why there is no hop through a minor version.
enum NoHop {
    AskTheChannel,
    Refusal(String),
}

fn from_channel(scope: &Scope, minor: u32) -> Result<Version, NoHop> {
    let releases = &scope.inputs.observed.local.releases;
    if !releases.was_asked() {
        return Err(NoHop::AskTheChannel);
    }
    let all = releases.value().into_iter().flatten();
    if let Some(newest) = all.filter(|version| version.line() == (1, minor)).max() {
        return Ok(newest.clone());
    }
    let cause = match releases.cause() {
        Some(cause) => cause.to_string(),
        None => "the release channel has none".to_owned(),
    };
    Err(NoHop::Refusal(format!(
        "the upgrade goes through a v1.{minor}, and {cause}"
    )))
}

fn lacks_binary(scope: &Scope, minor: u32, hosts: &[HostId]) -> NoHop {
    let hosts = hosts.iter().map(|id| &scope.inputs.cluster[*id]);
    if let Some(host) = hosts.clone().find(|host| host.binary == Binary::Existing) {
        return NoHop::Refusal(format!(
            "the upgrade goes through a v1.{minor}, and muster puts no k0s on {}, which has `useExistingK0s`",
            host.name
        ));
    }
    let names = hosts.map(|host| &host.name);
    NoHop::Refusal(format!(
        "the upgrade goes through a v1.{minor}, and {} would not download it",
        some_of(names, 6)
    ))
}

fn hop<'a>(
    scope: &Scope<'a>,
    running: &RunningVersions,
    minor: u32,
    hosts: BTreeSet<HostId>,
    earlier: &[Hop],
) -> Result<Hop<'a>, NoHop> {
    let (cluster, observed) = (scope.inputs.cluster, scope.inputs.observed);
    let listed = cluster
        .options
        .via
        .iter()
        .find(|via| via.version.minor == minor);
    // A hop that has begun keeps its release, though the channel may have a newer one by now.
    let begun = running
        .controllers
        .values()
        .filter(|version| version.minor == minor)
        .max();
    let version = match begun.max(listed.map(|via| &via.version)) {
        Some(version) => version.clone(),
        None => {
            let mut local = Vec::from_iter(hosts.iter().copied());
            local.retain(|id| !cluster[*id].binary.names_the_version());
            if !local.is_empty() {
                return Err(lacks_binary(scope, minor, &local));
            }
            from_channel(scope, minor)?
        }
    };
    let hop = Hop {
        via: listed.filter(|via| via.version == version),
        moves_controllers: running
            .controllers
            .values()
            .any(|version| version.minor < minor),
        version,
        hosts,
    };
    let mut lacking = Vec::from_iter(hop.hosts.iter().copied());
    lacking.retain(|id| {
        let facts = observed.facts(*id);
        facts
            .and_then(|facts| hop.binary_for(&cluster[*id], facts, earlier))
            .is_none()
    });
    if lacking.is_empty() {
        Ok(hop)
    } else {
        Err(lacks_binary(scope, minor, &lacking))
    }
}

/// Has the controllers that would leave v1.33 with an old etcd go through a newer v1.33 first. Where
/// none can be had the route stays as it is, and the upgrade takes a consent.
fn add_hop_for_etcd<'a>(
    scope: &Scope<'a>,
    running: &RunningVersions,
    hops: &mut Vec<Hop<'a>>,
) -> Option<Need> {
    let (cluster, observed) = (scope.inputs.cluster, scope.inputs.observed);
    let mut unfit = running.controllers.clone();
    unfit.retain(|_, version| has_etcd_unfit_for_3_6(version));
    // Once one has v1.34, the way back is closed.
    let has_left = running
        .controllers
        .values()
        .any(|version| version.minor > 33);
    let is_waived =
        scope.inputs.consents.contains(&Code::UpgradeOldEtcd) || scope.diff.request.intent.canary;
    if unfit.is_empty() || has_left || is_waived || !scope.diff.topology.has_etcd {
        return None;
    }
    let via = cluster
        .options
        .via
        .iter()
        .find(|via| via.version.minor == 33);
    let begun = running
        .controllers
        .values()
        .max()
        .filter(|version| !has_etcd_unfit_for_3_6(version));
    let version = match begun.max(via.map(|via| &via.version)) {
        Some(version) => version.clone(),
        None if !unfit
            .keys()
            .all(|id| cluster[*id].binary.names_the_version()) =>
        {
            return None;
        }
        None => match from_channel(scope, 33) {
            Ok(version) => version,
            Err(NoHop::AskTheChannel) => return Some(Need::Releases),
            Err(NoHop::Refusal(_)) => return None,
        },
    };
    let position = hops.iter().position(|hop| hop.version.minor == 33);
    let mut hop = Hop {
        via: via.filter(|via| via.version == version),
        version,
        hosts: position
            .map(|at| hops[at].hosts.clone())
            .unwrap_or_default(),
        moves_controllers: true,
    };
    hop.hosts.extend(unfit.into_keys());
    let has_binary = |id: &HostId| {
        observed
            .facts(*id)
            .is_some_and(|facts| hop.binary_for(&cluster[*id], facts, &[]).is_some())
    };
    if !has_etcd_unfit_for_3_6(&hop.version) && hop.hosts.iter().all(has_binary) {
        hops.retain(|other| other.version.minor != 33);
        hops.insert(0, hop);
    }
    None
}

/// The controllers that etcd still lists, and that are removed or join again.
pub fn dead_members<'d>(scope: &'d Scope) -> impl Iterator<Item = &'d HostWork<'d>> {
    scope.changed().filter(|work| {
        let is_member = membership::member_of(work.host, scope.inputs.observed).is_some();
        is_member && work.down && !work.action.restarts()
    })
}

/// Adds the hops to a scope. Where one cannot be had it adds none, and the skipped version is refused.
pub fn with_hops(scope: Scope) -> Scope {
    let diff = scope.diff;
    if !diff.purpose.is_apply() || diff.only_restarts || diff.bootstrap.is_some() {
        return scope;
    }
    let versions = scope.upgraded_controllers().filter_map(HostWork::version);
    let last = versions.map(|version| version.minor).min();
    let running = RunningVersions::of(&scope);
    let (mut hops, mut findings, mut needs) =
        (Vec::new(), scope.findings.clone(), scope.needs.clone());
    let on_the_way = running.hosts_by_minor(last.unwrap_or_default());
    let needed = on_the_way.len();
    for (minor, hosts) in on_the_way {
        match hop(&scope, &running, minor, hosts, &hops) {
            Ok(hop) => hops.push(hop),
            Err(NoHop::Refusal(why)) => findings.add(Code::HopUnavailable.about_cluster(why)),
            Err(NoHop::AskTheChannel) => needs.push(Need::Releases),
        }
    }
    if hops.len() < needed {
        hops.clear();
    } else if last > Some(33) {
        needs.extend(add_hop_for_etcd(&scope, &running, &mut hops));
    }
    needs.dedup();
    Scope {
        hops,
        findings,
        needs,
        ..scope
    }
}

fn crosses_several_minors(target: &Target) -> bool {
    match (target.facts.version(), &target.desired.version) {
        (Some(from), Some(to)) => target.facts.joined() && to.minor > from.minor + 1,
        _ => false,
    }
}

/// Whether this round is part of an upgrade across several minor versions.
pub fn catches_up(scope: &Scope) -> bool {
    scope
        .changed()
        .filter_map(|work| work.target)
        .any(crosses_several_minors)
        || !scope.hops.is_empty()
        || scope.diff.purpose.hop().is_some()
        || scope.inputs.done.has(Replan::Hopped)
}

/// Whether new controllers wait for the workers to catch up. One that replaces a dead member cannot
/// wait, as the others do not restart safely while that is down.
pub fn controllers_join_late(scope: &Scope) -> bool {
    let diff = scope.diff;
    let upgrades = diff.purpose.is_apply() && !diff.only_restarts && diff.bootstrap.is_none();
    upgrades && catches_up(scope) && dead_members(scope).next().is_none()
}

/// The versions that a host goes through before it gets the scope's, in order.
pub fn versions_on_the_way<'s>(
    scope: &'s Scope,
    host: HostId,
) -> impl Iterator<Item = &'s Version> {
    let hops = match scope.diff.purpose {
        Purpose::Hop { earlier, .. } => earlier,
        Purpose::Apply | Purpose::Rebuild(_) | Purpose::Keys(_) => &scope.hops[..],
    };
    let taken = hops.iter().filter(move |hop| hop.hosts.contains(&host));
    taken.map(|hop| &hop.version)
}

/// Whether controllers that are down come back on the versions that they have, and are upgraded
/// only then: one at a time, and after a backup. For a version that cannot start any more, the
/// operator waives that backup.
pub fn recovers_on_installed_version(scope: &Scope) -> bool {
    // Where k0s can take no backup, every upgrade has this consent, and it says nothing more.
    let mut controllers = scope.inputs.observed.joined_controllers();
    let is_waived = scope.inputs.consents.contains(&Code::UpgradeWithoutBackup)
        && (!scope.inputs.options().backup_before_upgrade
            || controllers.all(|(_, facts)| backup::content::lack(facts).is_none()));
    let down = Vec::from_iter(scope.in_wave(Wave::RecoverControllers));
    scope.recovers_quorum_first()
        && !is_waived
        && down.iter().any(|work| work.gets_version())
        && down
            .iter()
            .all(|work| work.facts.is_some_and(|facts| facts.version().is_some()))
}
