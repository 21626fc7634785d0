//! The rounds of a rotation of the CAs, and which of them the controllers have been through.

use std::time::Duration;

use super::KeyStep;
use crate::config::HostId;
use crate::facts::HostFacts;
use crate::facts::authority::{CA, CaPhase, CaRecord, CaRotation, ETCD_CA};
use crate::facts::keys::ControllerKeys;
use crate::k0s::config as k0s_config;
use crate::plan::{KeyRound, NewCas};
use crate::render::keys::{Keys, Wanted};

/// k0s's own default, 87,600 hours.
const USUAL_LIFETIME: Duration = Duration::from_secs(3650 * 86_400);

/// How far one controller has got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    NotBegun,
    In(CaPhase),
    Closed,
}

impl Position {
    pub fn of(own: &ControllerKeys, rotation: &CaRotation) -> Self {
        match own.record.phase() {
            Some(phase) => Self::In(phase),
            None if own.ca.as_deref() == Some(rotation.new_ca()) => Self::Closed,
            None => Self::NotBegun,
        }
    }
}

pub fn under_way<'a>(controllers: &[&'a ControllerKeys]) -> Option<&'a CaRotation> {
    controllers
        .iter()
        .find_map(|own| own.record.rotation.as_ref())
}

/// The position of the controller that is furthest behind.
pub fn reached(controllers: &[&ControllerKeys], rotation: &CaRotation) -> Position {
    let positions = controllers.iter().map(|own| Position::of(own, rotation));
    positions.min().unwrap_or(Position::NotBegun)
}

/// What the kubelets trust once every controller has got to `reached`.
pub fn trusted(rotation: &CaRotation, reached: Position) -> Option<String> {
    match reached {
        Position::NotBegun | Position::In(CaPhase::TrustBoth) => rotation.old.get(CA).cloned(),
        Position::In(CaPhase::SignTokens) => rotation.both(CA),
        Position::In(_) | Position::Closed => Some(rotation.new_ca().to_owned()),
    }
}

/// The record for a new controller.
pub fn merged(controllers: &[&ControllerKeys]) -> CaRecord {
    let mut record = CaRecord::default();
    record.rotation = under_way(controllers).cloned();
    for own in controllers {
        record.retired.extend(own.record.retired.iter().cloned());
    }
    record
}

/// Each round, with where the controllers are after it.
fn course(rotation: &CaRotation) -> &'static [(KeyRound, Position)] {
    use CaPhase::{DropOld, Extend, SignAll, SignTokens, TrustBoth};
    use Position::{Closed, In};
    if rotation.keeps_keys() {
        return &[
            (KeyRound::ExtendCas, In(Extend)),
            (KeyRound::RestartPods, In(Extend)),
            (KeyRound::CloseRotation, Closed),
        ];
    }
    &[
        (KeyRound::TrustBothCas, In(TrustBoth)),
        (KeyRound::SignTokens, In(SignTokens)),
        (KeyRound::RestartPods, In(SignTokens)),
        (KeyRound::SignWithNewCas, In(SignAll)),
        (KeyRound::RejoinKubelets, In(SignAll)),
        (KeyRound::DropOldCas, In(DropOld)),
        (KeyRound::CloseRotation, Closed),
    ]
}

/// The rounds that are left. `has_lagging_node` says whether a node lacks what it should trust by now.
pub fn steps(
    controllers: &[&ControllerKeys],
    rotation: &CaRotation,
    has_lagging_node: bool,
    held: &Keys,
) -> Vec<KeyStep> {
    let (reached, record) = (reached(controllers, rotation), merged(controllers));
    let mut before = reached;
    let mut steps = Vec::new();
    for &(round, after) in course(rotation) {
        if after < reached || (after == reached && !(round.is_of_nodes() && has_lagging_node)) {
            continue;
        }
        let record = match after {
            _ if round.is_of_nodes() => held.record.clone(),
            Position::In(phase) => Wanted::ByAll(record.at(rotation, phase)),
            Position::NotBegun | Position::Closed => Wanted::ByAll(record.after(rotation)),
        };
        let keys = Keys {
            record,
            trusted: trusted(rotation, before),
            ..held.clone()
        };
        steps.push(KeyStep { round, keys });
        before = after;
    }
    steps
}

/// Asks for CAs that last as long as k0s.yaml says.
pub fn request(host: HostId, facts: &HostFacts, keeps_keys: bool) -> NewCas {
    let lifetime = |section: &str| {
        let config = facts.k0s_config().unwrap_or_default();
        k0s_config::duration(config, &format!("{section}/ca/expiresAfter"))
            .unwrap_or(USUAL_LIFETIME)
    };
    let mut lifetimes = vec![(CA, lifetime("/spec/api"))];
    if facts.has_etcd_data {
        lifetimes.push((ETCD_CA, lifetime("/spec/storage/etcd")));
    }
    NewCas {
        host,
        paths: facts.paths.clone(),
        now: facts.now,
        lifetimes,
        keeps_keys,
    }
}
