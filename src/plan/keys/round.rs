//! What a round of keys does before its hosts restart, and the forecast of the rounds after it.

use std::collections::BTreeSet;

use crate::config::HostId;
use crate::facts::authority::{CaRotation, FRONT_PROXY_CA, TOKEN_PUBLIC_KEY};
use crate::plan::decisions::Decisions;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{
    ClusterStep, Impact, Inputs, KeyRound, Phase, PhaseName, Replan, Rewrite, Round, defragment,
};
use crate::render::keys::Wanted;

/// Stores every Secret anew, and has etcd give up the pages with the old values.
fn rewrite(scope: &Scope) -> Vec<Phase> {
    let Wanted::ByAll(keyring) = &scope.diff.keys.keys.keyring else {
        return Vec::new();
    };
    let (health, has_etcd) = (
        &scope.inputs.observed.control_plane.health,
        scope.diff.topology.has_etcd,
    );
    let members = health.iter().filter(|(_, own)| has_etcd && own.in_quorum);
    let members = Vec::from_iter(members.map(|(id, _)| *id));
    let step = ClusterStep::RewriteSecrets(Rewrite {
        prefix: keyring.writer().prefix(),
        member: members.first().copied(),
    });
    let rewriting = Phase::on_cluster(PhaseName::RewriteSecrets, vec![step]);
    let defragmenting = defragment::phase(scope.diff.topology, &members);
    rewriting.into_iter().chain(defragmenting).collect()
}

fn rotation<'a>(scope: &Scope<'a>) -> Option<&'a CaRotation> {
    super::authority::under_way(&super::diff::of_controllers(scope.inputs))
}

/// The tokens in Secrets are signed only once, and would stop working with the old key.
fn renew_tokens(scope: &Scope) -> Option<ClusterStep> {
    Some(ClusterStep::RenewTokens {
        public_key: rotation(scope)?.new.get(TOKEN_PUBLIC_KEY)?.clone(),
        timeout: scope.inputs.options().health_timeout,
    })
}

fn set_client_cas(scope: &Scope) -> Option<ClusterStep> {
    let controllers = scope.inputs.observed.joined_controllers();
    Some(ClusterStep::SetClientCas {
        cluster: rotation(scope)?.new_ca().to_owned(),
        front_proxies: controllers
            .map(|(_, facts)| facts.pki(FRONT_PROXY_CA))
            .collect(),
    })
}

fn publish_ca(scope: &Scope) -> Option<Phase> {
    let change = &scope.diff.keys;
    let mut steps = Vec::new();
    if let Some(trusted) = &change.keys.trusted
        && scope.changed().any(HostWork::renews_pods)
    {
        steps.push(ClusterStep::AwaitRootCa {
            trusted: trusted.clone(),
            timeout: scope.inputs.options().health_timeout,
        });
        steps.extend(renew_tokens(scope));
    }
    match change.now {
        Some(KeyRound::DropOldCas) => steps.extend(renew_tokens(scope)),
        Some(KeyRound::CloseRotation) => steps.extend(set_client_cas(scope)),
        _ => {}
    }
    Phase::on_cluster(PhaseName::PublishCa, steps)
}

/// The phases that come before any host changes. A host's files say that they are done, so they
/// are repeated until every host has those.
pub fn before_hosts(scope: &Scope) -> Vec<Phase> {
    let mut phases = Vec::from_iter(publish_ca(scope));
    if scope.diff.keys.now == Some(KeyRound::RewriteSecrets) {
        phases.extend(rewrite(scope));
    }
    phases
}

/// What this round brings about for the keys; `None` if they need no other.
pub fn replan(scope: &Scope) -> Option<Replan> {
    let change = &scope.diff.keys;
    match (change.now, &change.later[..]) {
        (Some(_), _) => Some(Replan::KeysChanged),
        (None, []) => None,
        (None, _) => Some(Replan::ControllersSettled),
    }
}

/// What the whole change has to say of a later round. The controllers' rounds are all alike, but the
/// drains of the nodes' have to be known, and consented to, before the first.
fn impact(round: KeyRound, impact: &Impact) -> Impact {
    if round.is_of_nodes() {
        return impact.clone();
    }
    Impact {
        outage: impact.outage.clone(),
        needs: impact.needs.clone(),
        ..Impact::default()
    }
}

/// The later rounds, each planned as an apply of its own from today's facts.
pub fn later(decided: &Decisions, rollout: fn(&Decisions) -> Vec<Phase>) -> Vec<Round> {
    let (inputs, diff) = (decided.inputs, decided.diff);
    if !decided.impact.needs.is_empty() || diff.bootstrap.is_some() {
        return Vec::new();
    }
    let controllers: BTreeSet<HostId> = inputs.cluster.controllers().map(|host| host.id).collect();
    let rounds = diff.keys.later.iter().map(|step| {
        let selected = if step.round.is_of_nodes() {
            inputs.selected
        } else {
            &controllers
        };
        let diff = Diff::of(
            diff.request,
            Purpose::Keys(step),
            Inputs { selected, ..inputs },
        );
        let then = Decisions::of(&diff);
        Round {
            phases: rollout(&then),
            impact: impact(step.round, &then.impact),
            ..Round::default()
        }
    });
    rounds.collect()
}
