//! When a pod may meet its fate, given how its workload is doing on all nodes.
//!
//! Drains that run side by side share each workload's allowance. The older has first call on it, and
//! never waits for a younger one's room, so they cannot deadlock.

use super::profile::Surge;
use super::{Decision, DrainPlan, Fate, Obstacle, Profile};
use crate::facts::resources::Pod;
use crate::plan::Code;

const RETURNED: &str = "it tolerates the cordon, and came back to this node";

/// What is to be expected of the pods that a workload lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prospect {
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
pub struct Standing {
    /// How many Ready pods it should have.
    pub expected: usize,
    /// The pods that get its requests and are not about to go, without those in question.
    pub serving: usize,
    /// How many of its pods are detached.
    pub detached: usize,
    /// How many of its pods older drains have yet to deal with.
    pub ahead: usize,
    pub prospect: Prospect,
}

impl Standing {
    /// The fewest pods that have to serve.
    fn floor(&self, profile: &Profile) -> usize {
        self.expected
            .saturating_sub(1 + profile.extra_allowance)
            .max(1)
            .min(self.expected)
    }

    fn holds(&self, floor: usize) -> bool {
        self.serving >= floor + self.ahead
    }

    fn awaited(&self) -> String {
        match &self.prospect {
            _ if self.ahead > 0 => "another node's drain".to_owned(),
            Prospect::Coming(what) => what.clone(),
            Prospect::Unschedulable(why) => format!("a node for its new pod: {why}"),
            Prospect::NotCreated(why) => format!("a new pod: {why}"),
            Prospect::Returned => "its new pod to be Ready".to_owned(),
        }
    }

    /// What has to happen before a kubelet with `staying` of its pods restarts, as those are not
    /// Ready for a moment.
    pub fn before_restart(&self, profile: &Profile, staying: usize) -> Option<String> {
        let floor = self
            .floor(profile)
            .min(self.expected.saturating_sub(staying));
        let will_not_improve = matches!(
            self.prospect,
            Prospect::Unschedulable(_) | Prospect::Returned
        );
        let may_restart = floor == 0 || self.holds(floor) || (will_not_improve && self.ahead == 0);
        (!may_restart).then(|| self.awaited())
    }
}

/// One pod in a drain that is under way.
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub decision: Decision,
    pub is_detached: bool,
    /// Whether it was detached or handed back a moment ago, so that its owner may yet act on that.
    pub is_just_relabelled: bool,
    pub standing: Standing,
    /// Whether pods of this node that can move without a gap have yet to.
    pub others_are_moving: bool,
    /// Whether an API server has restarted so lately that a proxy may not hear of an eviction.
    pub may_proxies_lag: bool,
}

/// What to do about a pod now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Leave,
    Detach,
    Evict,
    /// Hand it back if it is detached, and decide again.
    FallBack(Obstacle),
    /// In words that follow "waiting for".
    Wait(String),
    /// It would be interrupted or deleted for good, and this consent has not been given for it.
    Refuse(Code),
}

fn replace(now: &Situation, profile: &Profile) -> Move {
    let standing = &now.standing;
    if !now.is_detached {
        return match profile.surge {
            Surge::UpTo(most) if standing.detached + standing.ahead < most => Move::Detach,
            _ => Move::Wait(standing.awaited()),
        };
    }
    match &standing.prospect {
        Prospect::Returned => Move::FallBack(Obstacle::NoPlace(RETURNED.to_owned())),
        _ if standing.serving >= standing.expected => Move::Evict,
        Prospect::Coming(what) => Move::Wait(what.clone()),
        Prospect::Unschedulable(why) => Move::FallBack(Obstacle::NoPlace(why.clone())),
        Prospect::NotCreated(why) => Move::FallBack(Obstacle::CopyRefused(why.clone())),
    }
}

fn evict(standing: &Standing, profile: &Profile) -> Move {
    match &standing.prospect {
        Prospect::Returned => Move::FallBack(Obstacle::NoSibling(RETURNED.to_owned())),
        _ if standing.holds(standing.floor(profile)) => Move::Evict,
        Prospect::Unschedulable(why) if standing.ahead == 0 => {
            Move::FallBack(Obstacle::NoSibling(why.clone()))
        }
        _ => Move::Wait(standing.awaited()),
    }
}

impl DrainPlan {
    pub fn next_move(&self, now: &Situation) -> Move {
        let profile = self.profiles.of(&now.pod.workload());
        let next = match now.decision.fate {
            Fate::Stay => Move::Leave,
            _ if now.decision.stays => Move::Leave,
            _ if now.is_just_relabelled => {
                Move::Wait("Kubernetes to count its pods again".to_owned())
            }
            Fate::Interrupt if now.pod.is_replica() && !profile.may_be_interrupted => {
                Move::Refuse(Code::InterruptWorkloads)
            }
            Fate::Interrupt
                if now.pod.is_bare() && !now.pod.is_probe() && !self.may_delete_bare_pods =>
            {
                Move::Refuse(Code::DeleteBarePods)
            }
            _ if now.decision.goes_last() && now.others_are_moving => {
                Move::Wait("the node's other pods to move".to_owned())
            }
            Fate::Interrupt => Move::Evict,
            Fate::Evict if profile.is_broken(now.pod) => Move::Evict,
            Fate::Evict => evict(&now.standing, profile),
            Fate::ReplaceFirst => replace(now, profile),
        };
        let has_clients = now.pod.is_ready() && !profile.services.is_empty();
        if next == Move::Evict && has_clients && now.may_proxies_lag {
            return Move::Wait("the nodes' proxies to find the restarted API".to_owned());
        }
        next
    }
}
