//! Walks through the controllers' actions, each assumed to succeed, and refuses an unsafe one.

use crate::plan::apply::{Draft, HostDraft};
use crate::plan::quorum::{Disruption, Quorum, Topology, Verdict};
use crate::plan::{Action, Code, Wave, membership};

/// A controller's part in the quorum when its action begins.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Seat {
    Voter,
    Outside,
}

/// Judges one action, and moves `quorum` on to how it is afterwards.
fn play(draft: &HostDraft, seat: Seat, topology: Topology, quorum: &mut Quorum) -> Verdict {
    let id = draft.host.id;
    let seats = usize::from(seat == Seat::Voter);
    let mut verdict = Verdict::Safe;
    match draft.plan.wave() {
        Wave::RecoverControllers => quorum.assume_up(id),
        Wave::RollControllers => {
            verdict = quorum.verdict(id, Disruption::Restart);
            quorum.assume_up(id);
        }
        Wave::JoinControllers | Wave::JoinControllersLate => {
            if topology.has_etcd && quorum.others_up(id) + seats < quorum.voters {
                verdict = Verdict::Unsafe(
                    "etcd accepts no new member while one of its members is down".to_owned(),
                );
            }
            quorum.assume_up(id);
            quorum.voters += 1 - seats;
        }
        Wave::Remove | Wave::RemoveDead => {
            let disruption = if seat == Seat::Voter {
                Disruption::RemoveVoter
            } else {
                Disruption::RemoveNonVoter
            };
            verdict = quorum.verdict(id, disruption);
            quorum.assume_gone(id);
            quorum.voters = quorum.voters.saturating_sub(seats);
        }
        Wave::Write | Wave::JoinWorkers | Wave::RollWorkers | Wave::Untouched => {}
    }
    verdict
}

pub(super) fn check(draft: &mut Draft) {
    if draft.bootstrap.is_some() || draft.findings.lacks_host() {
        return;
    }
    let observed = draft.inputs.observed;
    let mut quorum = Quorum::new(&observed.control_plane, draft.topology);
    if !quorum.holds() && draft.in_wave(Wave::RecoverControllers).next().is_some() {
        // Those that run, and only lack a quorum, come back with the ones that are started.
        for (id, _) in observed
            .joined_controllers()
            .filter(|(_, facts)| facts.process.is_some())
        {
            quorum.assume_up(id);
        }
    }
    let mut controllers: Vec<&mut HostDraft> = draft
        .hosts
        .iter_mut()
        .filter(|one| one.host.role.is_controller())
        .collect();
    controllers.sort_by_key(|one| one.plan.wave());
    for one in controllers {
        let member = membership::member_of(one.host, observed);
        let votes = match observed.control_plane.members {
            Some(_) => member.is_some(),
            None => one.plan.action == Action::Remove,
        };
        if matches!(one.plan.action, Action::Install | Action::Remove) {
            one.old_member = member.map(|member| member.id.clone());
        }
        match play(
            one,
            if votes { Seat::Voter } else { Seat::Outside },
            draft.topology,
            &mut quorum,
        ) {
            Verdict::Safe => {}
            Verdict::Outage(why) => draft.outage = Some(why),
            Verdict::Unsafe(why) => {
                draft.findings.add(
                    Code::QuorumAtRisk.about(one.host, format!("it cannot be changed now: {why}")),
                );
            }
        }
    }
}
