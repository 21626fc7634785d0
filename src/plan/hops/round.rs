//! The rounds of the hops. Each is planned as an apply of its own, from today's facts.

use super::{Hop, daemon_sets, file, images};
use crate::config::HostId;
use crate::plan::decisions::Decisions;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::rehearsal::task::{self as rehearsal, Part};
use crate::plan::round::{cleanup, converge, quorum};
use crate::plan::task::{hooks, safeguards, stage};
use crate::plan::{
    Apply, Cleanup, Code, Findings, HostTask, Impact, Inputs, Intent, Phase, PhaseName, ReasonKind,
    Replan, Round, Severity, Step, network_pods, without_hop,
};

/// Decides an apply to a hop's hosts, and returns what `then` makes of that.
fn decide<T>(
    upgrade: &Decisions,
    inputs: Inputs,
    hop: &Hop,
    earlier: &[Hop],
    then: impl FnOnce(&Decisions) -> T,
) -> T {
    let request = Apply {
        // For a controller that has the version already, and has not come up on it.
        intent: Intent {
            restart: true,
            ..Intent::default()
        },
        run: None,
        has_window: false,
        ..upgrade.diff.request.clone()
    };
    let purpose = Purpose::Hop {
        minor: hop.version.minor,
        earlier,
    };
    let inputs = Inputs {
        selected: &hop.hosts,
        ..inputs
    };
    then(&Decisions::of(&Diff::of(&request, purpose, inputs)))
}

fn decide_hop<T>(upgrade: &Decisions, position: usize, then: impl FnOnce(&Decisions) -> T) -> T {
    let (earlier, hop) = (
        &upgrade.scope.hops[..position],
        &upgrade.scope.hops[position],
    );
    let inputs = Inputs {
        cluster: &file::narrowed(&upgrade.scope, hop, earlier),
        ..upgrade.inputs
    };
    decide(upgrade, inputs, hop, earlier, then)
}

/// What the whole upgrade has to say of a hop. Of its findings, that is those which stop it and are
/// not `known` already.
fn impact_on_the_way(hop: &Hop, impact: &Impact, known: &Findings) -> Impact {
    let mut findings = Findings::default();
    for finding in impact.findings.iter() {
        let severity = match (finding.severity, finding.code) {
            // The later hops cannot go without the work.
            (_, Code::HostBlocked) => Severity::Refused,
            (Severity::NeedsConsent | Severity::Refused, _) => finding.severity,
            _ => continue,
        };
        let is_known = known.iter().any(|known| {
            known.severity == severity
                && known.subject == finding.subject
                && without_hop(&known.message) == finding.message
        });
        if !is_known {
            findings.add(finding.clone().with_severity(severity).on_hop(&hop.version));
        }
    }
    Impact {
        findings,
        ..impact.clone()
    }
}

/// What an earlier run left undone on a worker does not wait for that worker's next version.
fn finish_leftovers(upgrade: &Decisions, hop: &Hop) -> Option<Phase> {
    let mut tasks = Vec::new();
    for work in upgrade
        .scope
        .changed()
        .filter(|work| work.has_reason(ReasonKind::Leftover))
    {
        if let (Some(target), Some(node)) = (work.target, work.node)
            && !work.down
            && !network_pods::task::is_unproven(work)
            && !hop.hosts.contains(&work.host.id)
        {
            let mut steps = vec![Step::Uncordon { node: node.clone() }];
            steps.extend(hooks::owed_steps(work.host, target.facts, &[]));
            steps.extend(safeguards::await_leftovers(upgrade, work));
            tasks.push(HostTask::new(work.host.id, steps));
        }
    }
    Phase::in_parallel(PhaseName::Write, upgrade.inputs.cluster, tasks)
}

/// Has the k0s of every later version give its verdict. They go from the last back, so that the
/// k0s.yaml that stays staged is the first hop's.
fn later_validations(upgrade: &Decisions) -> Vec<HostTask> {
    let mut tasks = stage::early_validations(&upgrade.scope);
    for position in (1..upgrade.scope.hops.len()).rev() {
        tasks.extend(decide_hop(upgrade, position, |hop| {
            stage::early_validations(&hop.scope)
        }));
    }
    tasks
}

/// A controller's parts of a rehearsal, one for each hop that it takes.
pub fn rehearsal_parts(upgrade: &Decisions, host: HostId) -> Vec<Part> {
    let hops = upgrade.scope.hops.iter().enumerate();
    let taken = hops.filter(|(_, hop)| hop.hosts.contains(&host));
    let parts = taken.filter_map(|(position, _)| {
        decide_hop(upgrade, position, |hop| rehearsal::part(&hop.scope, host))
    });
    parts.collect()
}

fn phases(upgrade: &Decisions, position: usize, decided: &Decisions) -> Vec<Phase> {
    let hop = &upgrade.scope.hops[position];
    let mut phases = Vec::from_iter(converge::reclaim_pods(decided.inputs));
    let mut staging = Vec::new();
    if position == 0 {
        phases.extend(finish_leftovers(upgrade, hop));
        phases.extend(daemon_sets::finish_last_hop(&upgrade.scope));
        staging = later_validations(upgrade);
    }
    staging.extend(stage::tasks(decided, decided.scope.changed()));
    phases.extend(Phase::in_parallel(
        PhaseName::Stage,
        upgrade.inputs.cluster,
        HostTask::merge(staging),
    ));
    if position == 0 {
        phases.extend(rehearsal::before_upgrade(&upgrade.scope, |host| {
            rehearsal_parts(upgrade, host)
        }));
    }
    phases.extend(images::import(&upgrade.scope, hop));
    phases.extend(converge::rollout(decided));
    phases
}

/// One round for each hop.
pub fn all(upgrade: &Decisions) -> Vec<Round> {
    // The hops would ask some of the same hosts for less.
    if !upgrade.impact.needs.is_empty() {
        return Vec::new();
    }
    let inputs = upgrade.inputs;
    let touched = upgrade
        .scope
        .hosts
        .iter()
        .filter(|work| work.facts.is_some() && inputs.works_on(work.host.id));
    let mut known = upgrade.impact.findings.clone();
    let mut rounds = Vec::new();
    for (position, hop) in upgrade.scope.hops.iter().enumerate() {
        let round = decide_hop(upgrade, position, |decided| Round {
            phases: phases(upgrade, position, decided),
            cleanup: Cleanup {
                release: cleanup::of(decided).release,
                ..Cleanup::tidying(inputs.cluster, touched.clone().map(|work| work.host))
            },
            then: Some(Replan::Hopped),
            impact: impact_on_the_way(hop, &decided.impact, &known),
        });
        known.extend(round.impact.findings.iter().cloned());
        rounds.push(round);
    }
    rounds
}

/// Starts the controllers that are down and take the first hop, on that hop's version.
pub fn recover_on_first_hop(upgrade: &Decisions) -> Option<Round> {
    decide_hop(upgrade, 0, quorum::round)
}

/// Starts the controllers that are down, each on the version that it has. That goes for one that
/// a hop has restarted too, as the next round counts on this one.
pub fn recover_as_installed(upgrade: &Decisions) -> Option<Round> {
    let (cluster, oldest) = file::as_installed(&upgrade.scope)?;
    let inputs = Inputs {
        cluster: &cluster,
        done: &upgrade.inputs.done.without_restarts(),
        ..upgrade.inputs
    };
    decide(upgrade, inputs, &oldest, &[], |decided| {
        Some(Round {
            impact: impact_on_the_way(&oldest, &decided.impact, &upgrade.impact.findings),
            ..quorum::round(decided)?
        })
    })
}
