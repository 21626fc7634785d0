//! Which versions an upgrade goes through, and which hosts take each.
//!
//! The controllers take every minor version. A worker takes one only where the controllers' next
//! would leave its kubelet too far behind.

use std::collections::{BTreeMap, BTreeSet};

use super::Hop;
use crate::config::{Binary, HostId};
use crate::k0s::Version;
use crate::k0s::requirements::{KUBELET_LAG, has_etcd_unfit_for_3_6};
use crate::plan::apply::{Draft, HostDraft, Purpose};
use crate::plan::{Code, Findings, Need, membership};
use crate::text::some_of;

/// The versions of the hosts that can take a hop.
#[derive(Default)]
struct Running {
    controllers: BTreeMap<HostId, Version>,
    workers: BTreeMap<HostId, u32>,
    /// The controllers that do not serve.
    down: BTreeSet<HostId>,
}

impl Running {
    fn of(draft: &Draft) -> Self {
        let mut running = Self::default();
        for HostDraft { host, plan, .. } in draft.hosts.iter().filter(|one| !one.plan.skipped) {
            let facts = draft
                .inputs
                .observed
                .facts(host.id)
                .filter(|facts| facts.joined());
            let Some(version) = facts.and_then(|facts| facts.version()) else {
                continue;
            };
            if !host.role.is_controller() && !host.reset {
                running.workers.insert(host.id, version.minor);
            } else if host.role.is_controller() && !(host.reset && plan.down) {
                running.controllers.insert(host.id, version);
                if plan.down {
                    running.down.insert(host.id);
                }
            }
        }
        running
    }

    /// The hosts that take each minor version before `last`.
    fn takers(&self, last: u32) -> Vec<(u32, BTreeSet<HostId>)> {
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
enum Obstacle {
    AskTheChannel,
    Refusal(String),
}

fn from_channel(draft: &Draft, minor: u32) -> Result<Version, Obstacle> {
    let releases = &draft.inputs.observed.local.releases;
    if !releases.was_asked() {
        return Err(Obstacle::AskTheChannel);
    }
    let all = releases.value().into_iter().flatten();
    if let Some(newest) = all.filter(|version| version.line() == (1, minor)).max() {
        return Ok(newest.clone());
    }
    let cause = match releases.cause() {
        Some(cause) => cause.to_string(),
        None => "the release channel has none".to_owned(),
    };
    Err(Obstacle::Refusal(format!(
        "the upgrade goes through a v1.{minor}, and {cause}"
    )))
}

fn lacks_binary(draft: &Draft, minor: u32, hosts: &[HostId]) -> Obstacle {
    let hosts = hosts.iter().map(|id| &draft.inputs.cluster[*id]);
    if let Some(host) = hosts.clone().find(|host| host.binary == Binary::Existing) {
        return Obstacle::Refusal(format!(
            "the upgrade goes through a v1.{minor}, and muster puts no k0s on {}, which has `useExistingK0s`",
            host.name
        ));
    }
    let names = hosts.map(|host| &host.name);
    Obstacle::Refusal(format!(
        "the upgrade goes through a v1.{minor}, and {} would not download it",
        some_of(names, 6)
    ))
}

fn hop<'a>(
    draft: &Draft<'a>,
    running: &Running,
    minor: u32,
    hosts: BTreeSet<HostId>,
) -> Result<Hop<'a>, Obstacle> {
    let (cluster, observed) = (draft.inputs.cluster, draft.inputs.observed);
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
                return Err(lacks_binary(draft, minor, &local));
            }
            from_channel(draft, minor)?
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
            .and_then(|facts| hop.binary_for(&cluster[*id], facts))
            .is_none()
    });
    if lacking.is_empty() {
        Ok(hop)
    } else {
        Err(lacks_binary(draft, minor, &lacking))
    }
}

/// Has the controllers that would leave v1.33 with an old etcd go through a newer v1.33 first. Where
/// none can be had the route stays as it is, and the upgrade takes a consent.
fn add_hop_for_etcd<'a>(
    draft: &Draft<'a>,
    running: &Running,
    hops: &mut Vec<Hop<'a>>,
) -> Option<Need> {
    let (cluster, observed) = (draft.inputs.cluster, draft.inputs.observed);
    let mut unfit = running.controllers.clone();
    unfit.retain(|_, version| has_etcd_unfit_for_3_6(version));
    // Once one has v1.34, the way back is closed.
    let has_left = running
        .controllers
        .values()
        .any(|version| version.minor > 33);
    let is_waived =
        draft.inputs.consents.contains(&Code::UpgradeOldEtcd) || draft.request.intent.canary;
    if unfit.is_empty() || has_left || is_waived || !draft.topology.has_etcd {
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
        None => match from_channel(draft, 33) {
            Ok(version) => version,
            Err(Obstacle::AskTheChannel) => return Some(Need::Releases),
            Err(Obstacle::Refusal(_)) => return None,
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
            .is_some_and(|facts| hop.binary_for(&cluster[*id], facts).is_some())
    };
    if !has_etcd_unfit_for_3_6(&hop.version) && hop.hosts.iter().all(has_binary) {
        hops.retain(|other| other.version.minor != 33);
        hops.insert(0, hop);
    }
    None
}

/// The controllers that etcd still lists, and that are removed or join again.
fn dead_members<'d>(draft: &'d Draft) -> impl Iterator<Item = &'d HostDraft<'d>> {
    draft.changed().filter(|one| {
        let is_member = one.host.role.is_controller()
            && membership::member_of(one.host, draft.inputs.observed).is_some();
        is_member && one.plan.down && !one.plan.action.restarts()
    })
}

fn refuse_what_cannot_wait(draft: &Draft, findings: &mut Findings) {
    if draft.request.intent.canary {
        findings.add(Code::HopBlocked.about_cluster(
            "--canary does not go with an upgrade across several minor versions, as every controller \
             has to take each",
        ));
    }
    for one in dead_members(draft) {
        findings.add(Code::HopBlocked.about(
            one.host,
            "its etcd member is down, and the members change only after the last hop",
        ));
    }
    let first = draft.hops.first().map(|hop| &hop.version);
    if let Some(version) = first.filter(|version| draft.inputs.history.has_hopped_to(version)) {
        findings.add(
            Code::HopBlocked.about_cluster(format!("not every host is still up on {version}")),
        );
    }
}

/// Sets the draft's hops. Where one cannot be had it sets none, and the skipped version is refused.
pub(in crate::plan::apply) fn find(draft: &mut Draft) {
    if draft.purpose != Purpose::Apply || draft.bootstrap.is_some() {
        return;
    }
    let last = draft
        .upgraded_controllers()
        .filter_map(|one| one.plan.version.as_ref())
        .map(|version| version.minor)
        .min();
    let running = Running::of(draft);
    let takers = running.takers(last.unwrap_or_default());

    let mut findings = std::mem::take(&mut draft.findings);
    let mut hops = Vec::new();
    let needed = takers.len();
    for (minor, hosts) in takers {
        match hop(draft, &running, minor, hosts) {
            Ok(hop) => hops.push(hop),
            Err(Obstacle::Refusal(why)) => findings.add(Code::HopUnavailable.about_cluster(why)),
            Err(Obstacle::AskTheChannel) if draft.needs.contains(&Need::Releases) => {}
            Err(Obstacle::AskTheChannel) => draft.needs.push(Need::Releases),
        }
    }
    let is_whole = hops.len() == needed;
    if is_whole && last > Some(33) {
        draft
            .needs
            .extend(add_hop_for_etcd(draft, &running, &mut hops));
    }
    if is_whole && !hops.is_empty() {
        draft.hops = hops;
        refuse_what_cannot_wait(draft, &mut findings);
    }
    draft.findings = findings;
    // The others do not restart safely while a member is down, so its replacement cannot wait.
    if draft.catches_up() && dead_members(draft).next().is_none() {
        for one in &mut draft.hosts {
            one.plan.joins_late = true;
        }
    }
}
