//! Walks through the controllers' actions, each assumed to succeed, and refuses an unsafe one.

use crate::plan::policy::quorum::{Disruption, Quorum, Topology, Verdict};
use crate::plan::scope::{HostWork, Scope};
use crate::plan::{Action, Code, Findings, Wave, membership};

/// What the controllers' actions do to the API.
#[derive(Default)]
pub struct Walk {
    pub findings: Findings,
    pub outage: Option<String>,
}

/// A controller's part in the quorum when its action begins.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Seat {
    Voter,
    Outside,
}

/// Judges one action, and moves `quorum` on to how it is afterwards.
fn play(work: &HostWork, seat: Seat, topology: Topology, quorum: &mut Quorum) -> Verdict {
    let id = work.host.id;
    let seats = usize::from(seat == Seat::Voter);
    let mut verdict = Verdict::Safe;
    match work.wave() {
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
        Wave::Write | Wave::JoinWorkers | Wave::RollWorkers | Wave::Hold | Wave::Untouched => {}
    }
    verdict
}

pub fn check(scope: &Scope) -> Walk {
    let mut walk = Walk::default();
    if scope.diff.bootstrap.is_some() || scope.diff.findings.lacks_host() {
        return walk;
    }
    let observed = scope.inputs.observed;
    let mut quorum = scope.quorum();
    if !quorum.holds() && scope.has_wave(Wave::RecoverControllers) {
        // Those that run, and only lack a quorum, come back with the ones that are started.
        for (id, _) in observed
            .joined_controllers()
            .filter(|(_, facts)| facts.process.is_some())
        {
            quorum.assume_up(id);
        }
    }
    for work in scope.hosts_where(|work| work.host.role.is_controller()) {
        let votes = match observed.control_plane.members {
            Some(_) => membership::member_of(work.host, observed).is_some(),
            None => work.action == Action::Remove,
        };
        let seat = if votes { Seat::Voter } else { Seat::Outside };
        match play(work, seat, scope.diff.topology, &mut quorum) {
            Verdict::Safe => {}
            Verdict::Outage(why) => walk.outage = Some(why),
            Verdict::Unsafe(why) => {
                let problem = format!("it cannot be changed now: {why}");
                walk.findings
                    .add(Code::QuorumAtRisk.about(work.host, problem));
            }
        }
    }
    walk
}
