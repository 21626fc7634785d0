//! When a pod may meet its fate, given how its workload is doing on all nodes.
//!
//! Drains that run side by side share each workload's allowance. The older has first call on it, and
//! never waits for a younger one's room, so they cannot deadlock.

use std::time::Duration;

use super::fate::{Decision, DrainPlan, Fate, Obstacle, Patience};
use super::limits::{Surge, WorkloadLimits};
use crate::k8s::resources::{NodeName, Pod};
use crate::plan::Code;
use crate::text::duration;

const RETURNED: &str = "it tolerates the cordon, and came back to this node";

/// What is to be expected of the pods that a workload lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// In words that follow "waiting for".
    Coming(String),
    /// The scheduler's reason. No node that is out for this run will change it.
    Unschedulable(String),
    /// The controller's reason.
    NotCreated(String),
    /// The new pod tolerates the cordon, and has come to the node that is being drained.
    Returned,
}

/// A workload now, as one node's drain sees it.
#[derive(Clone, Debug)]
pub struct WorkloadHealth {
    /// How many Ready pods it should have.
    pub expected: usize,
    /// The pods that get its requests and are not about to go, without those in question.
    pub serving: usize,
    /// A Service that would have no endpoint without those.
    pub bared_service: Option<String>,
    /// Whether the pods that it lacks run, and only fail their probes.
    pub lacks_only_readiness: bool,
    /// How many of its pods are detached.
    pub detached: usize,
    /// How many of its pods older drains have yet to deal with.
    pub ahead: usize,
    pub replacement: Replacement,
}

impl WorkloadHealth {
    /// The fewest pods that have to serve.
    fn floor(&self, limits: &WorkloadLimits) -> usize {
        self.expected
            .saturating_sub(1 + limits.extra_allowance)
            .max(1)
            .min(self.expected)
    }

    fn holds(&self, floor: usize) -> bool {
        self.serving >= floor + self.ahead
    }

    fn awaited(&self) -> String {
        match &self.replacement {
            _ if self.ahead > 0 => "another node's drain".to_owned(),
            Replacement::Coming(what) => what.clone(),
            Replacement::Unschedulable(why) => format!("a node for its new pod: {why}"),
            Replacement::NotCreated(why) => format!("a new pod: {why}"),
            Replacement::Returned => "its new pod to be Ready".to_owned(),
        }
    }

    /// What has to happen before a kubelet with `staying` of its pods restarts, as those are not
    /// Ready for a moment.
    pub fn before_restart(&self, limits: &WorkloadLimits, staying: usize) -> Option<String> {
        let floor = self
            .floor(limits)
            .min(self.expected.saturating_sub(staying));
        let will_not_improve = matches!(
            self.replacement,
            Replacement::Unschedulable(_) | Replacement::Returned
        );
        let may_restart = floor == 0 || self.holds(floor) || (will_not_improve && self.ahead == 0);
        (!may_restart).then(|| self.awaited())
    }
}

/// One pod in a drain that is under way.
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub decision: Decision,
    pub obstacle: Option<&'a Obstacle>,
    pub is_detached: bool,
    /// Whether it was detached or handed back a moment ago, so that its owner may yet act on that.
    pub is_just_relabelled: bool,
    pub health: WorkloadHealth,
    /// Whether pods of this node that can move without a gap have yet to.
    pub others_are_moving: bool,
    /// Whether the API was away so lately that a proxy may not hear of an eviction.
    pub may_proxies_lag: bool,
    /// Since the drain began.
    pub elapsed: Duration,
    /// Whether the drain has run out of time, and fails unless a pod moves.
    pub is_overdue: bool,
}

/// What to do about a pod now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Leave,
    Detach,
    Evict,
    /// Lift the taint of a pending drain from this node, for its replacement to go there.
    Prefer(NodeName),
    /// Hand it back if it is detached, and decide again.
    FallBack(Obstacle),
    /// In words that follow "waiting for".
    Wait(String),
    /// Wait for it to end, which the drain's timeout does not cut short.
    AwaitEnd,
    /// Wait, as another node may yet get room for its replacement.
    AwaitRoom,
    /// Its move would do harm, for this reason, and this consent has not been given for it.
    Refuse(Code, String),
}

impl Situation<'_> {
    fn refuse(&self, consent: Code) -> Move {
        let why = self
            .obstacle
            .map_or(self.decision.why.to_owned(), Obstacle::to_string);
        Move::Refuse(consent, why)
    }

    /// Whether this move has the scheduler look for a node.
    pub fn needs_room(&self, next: &Move) -> bool {
        *next == Move::Detach || (*next == Move::Evict && !self.is_detached)
    }
}

fn replace(now: &Situation, limits: &WorkloadLimits) -> Move {
    let health = &now.health;
    if !now.is_detached {
        return match limits.surge {
            Surge::UpTo(most) if health.detached + health.ahead < most => Move::Detach,
            _ => Move::Wait(health.awaited()),
        };
    }
    match &health.replacement {
        Replacement::Returned => Move::FallBack(Obstacle::NoPlace(RETURNED.to_owned())),
        _ if health.serving >= health.expected => Move::Evict,
        _ if now.is_overdue && limits.may_go_short && health.lacks_only_readiness => {
            Move::FallBack(Obstacle::CopyUnready)
        }
        Replacement::Coming(what) => Move::Wait(what.clone()),
        Replacement::Unschedulable(why) => Move::FallBack(Obstacle::NoPlace(why.clone())),
        Replacement::NotCreated(why) => Move::FallBack(Obstacle::CopyRefused(why.clone())),
    }
}

fn evict(health: &WorkloadHealth, limits: &WorkloadLimits) -> Move {
    let holds = health.holds(health.floor(limits));
    match &health.replacement {
        Replacement::Returned => Move::FallBack(Obstacle::NoSibling(RETURNED.to_owned())),
        _ if holds && health.bared_service.is_none() => Move::Evict,
        Replacement::Unschedulable(why) if health.ahead == 0 => {
            Move::FallBack(Obstacle::NoSibling(why.clone()))
        }
        _ => Move::Wait(match &health.bared_service {
            Some(service) if holds => format!("another endpoint of Service {service}"),
            _ => health.awaited(),
        }),
    }
}

/// Its siblings do not take its requests, and may still need it for their quorum.
fn evict_only_endpoint(
    drain: &DrainPlan,
    health: &WorkloadHealth,
    limits: &WorkloadLimits,
) -> Move {
    let leaves_too_few = (1..health.floor(limits)).contains(&health.serving);
    match health.before_restart(limits, 1) {
        Some(what) => Move::Wait(what),
        None if leaves_too_few && !drain.may_interrupt_any => {
            let why = format!(
                "too few of its pods would serve, as it lacks {}",
                health.awaited()
            );
            Move::Refuse(Code::InterruptWorkloads, why)
        }
        None => Move::Evict,
    }
}

/// What to do about a pod that is given time to end, once the drain has taken `elapsed`; `None`
/// where that is for its fate to say.
pub fn let_finish(drain: &DrainPlan, pod: &Pod, elapsed: Duration) -> Option<Move> {
    let limit = drain.settings.job_timeout;
    match drain.patience(pod)? {
        _ if elapsed < limit => Some(Move::AwaitEnd),
        Patience::ThenEvict => None,
        Patience::ThenStop => {
            let why = format!(
                "it asks to finish first, and still runs after {}",
                duration(limit)
            );
            Some(Move::Refuse(Code::InterruptWorkloads, why))
        }
    }
}

pub fn next_move(drain: &DrainPlan, now: &Situation) -> Move {
    if let Some(next) = let_finish(drain, now.pod, now.elapsed) {
        return next;
    }
    let limits = drain.limits.of(&now.pod.workload());
    let next = match now.decision.fate {
        Fate::Stay => Move::Leave,
        _ if now.decision.stays => Move::Leave,
        _ if now.is_just_relabelled => Move::Wait("Kubernetes to count its pods again".to_owned()),
        Fate::Interrupt if now.pod.is_replica() && !drain.may_interrupt(now.pod, now.obstacle) => {
            now.refuse(Code::InterruptWorkloads)
        }
        Fate::Interrupt
            if now.pod.is_bare() && !now.pod.is_probe() && !drain.may_delete_bare_pods =>
        {
            now.refuse(Code::DeleteBarePods)
        }
        _ if now.decision.goes_last() && now.others_are_moving => {
            Move::Wait("the node's other pods to move".to_owned())
        }
        Fate::Interrupt if limits.is_only_endpoint(now.pod) => {
            evict_only_endpoint(drain, &now.health, limits)
        }
        Fate::Interrupt => Move::Evict,
        Fate::Evict if limits.is_broken(now.pod) => Move::Evict,
        Fate::Evict => evict(&now.health, limits),
        Fate::ReplaceFirst => replace(now, limits),
    };
    let has_clients = now.pod.is_ready() && !limits.services.is_empty();
    if next == Move::Evict && has_clients && now.may_proxies_lag {
        return Move::Wait("the nodes' proxies to find the API again".to_owned());
    }
    next
}
