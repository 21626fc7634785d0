//! Whether a pod's replacement can start without harm: without preempting another pod, and without
//! breaking a spread. That is worked out before the pod is touched, as the scheduler acts at once.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fate::{DrainPlan, Fate, Obstacle};
use super::health::UNSCHEDULABLE_FOR;
use super::pace::{Move, Situation};
use super::scheduler::{Outlook, Request, Scheduler};
use crate::k8s::marks;
use crate::k8s::resources::{NodeName, Pod};
use crate::plan::Code;

/// The pod as the scheduler sees it once it is evicted. Spreads no longer count it, and anti-affinities do.
fn terminating(pod: &Pod) -> Pod {
    let mut pod = pod.clone();
    pod.metadata.deletion_timestamp = Some(String::new());
    pod
}

/// Whether the replacement of `pod` would be spread as though `detached` were going to stay.
fn is_misled_by(pod: &Pod, detached: &Pod) -> bool {
    pod.hard_spreads()
        .any(|spread| pod.counts(spread, &detached.without_hash()))
}

impl DrainPlan {
    fn forbidden_victim(&self, outlook: &Outlook) -> Option<String> {
        match outlook.victim {
            Some(victim) if !self.may_preempt => Some(victim.metadata.full_name()),
            _ => None,
        }
    }

    /// A copy is placed while the original still counts, so it may go where a replacement may not.
    fn copy_obstacle(&self, copy: &Outlook, replacement: &Outlook) -> Option<Obstacle> {
        if let Some(victim) = self.forbidden_victim(copy) {
            Some(Obstacle::CopyRefused(format!(
                "it would preempt pod {victim}"
            )))
        } else if !copy.nodes.is_subset(&replacement.nodes) {
            Some(Obstacle::Skew)
        } else if copy.nodes.is_empty() && !replacement.nodes.is_empty() {
            let why = "no node takes it while the original runs";
            Some(Obstacle::CopyRefused(why.to_owned()))
        } else {
            None
        }
    }

    /// What stands in the way of this fate, with the nodes and pods as `scheduler` has them.
    pub fn obstacle(&self, scheduler: &Scheduler, pod: &Pod, fate: Fate) -> Option<Obstacle> {
        if pod.is_bare() || !pod.has_default_scheduler() {
            return None;
        }
        let volumes = self.limits.of(&pod.workload()).volumes_of(pod);
        let request = Request::new(pod, &volumes);
        if !pod.has_topology_rules() && scheduler.places(request).next().is_some() {
            return None;
        }
        let beside = |original: &Pod| {
            scheduler.outlook(Request {
                original: Some(original),
                ..request
            })
        };
        let replacement = scheduler.outlook(request);
        let victim = self.forbidden_victim(&replacement);
        if let Some(victim) = victim.or_else(|| self.forbidden_victim(&beside(&terminating(pod)))) {
            return Some(Obstacle::Preempts(victim));
        }
        // The pods that it has an affinity to may be about to move too.
        if replacement.nodes.is_empty() && pod.affinities().is_empty() {
            return Some(Obstacle::NoPlace("none has room for it".to_owned()));
        }
        match fate {
            Fate::ReplaceFirst => self.copy_obstacle(&beside(&pod.without_hash()), &replacement),
            Fate::Stay | Fate::Evict | Fate::Interrupt => None,
        }
    }
}

/// The cluster at the moment when a pod is to be detached, or evicted with no copy running.
pub struct Room<'a> {
    pub scheduler: &'a Scheduler<'a>,
    /// The pods that have yet to get a node, or whose replacements have.
    pub rivals: Vec<&'a Pod>,
    pub detached: Vec<&'a Pod>,
    /// The nodes of its workload's other pods.
    pub sibling_nodes: BTreeSet<&'a str>,
    /// Whether a pod that finds no node now may find one soon, with no help from this drain.
    pub may_grow: bool,
    /// Since this pod first met an obstacle.
    pub blocked_for: Duration,
}

impl Room<'_> {
    /// Whether `pod` could end up preempting, should `rivals` take its room first.
    fn could_be_crowded_out(&self, drain: &DrainPlan, pod: &Pod, rivals: &[&Pod]) -> bool {
        let volumes = drain.limits.of(&pod.workload()).volumes_of(pod);
        let request = Request::new(pod, &volumes);
        let outranks_any =
            self.scheduler.may_preempt(pod) || rivals.iter().any(|rival| pod.outranks(rival));
        // A rival may also take the domain that it needs.
        outranks_any
            && (pod.has_topology_rules()
                || !self
                    .scheduler
                    .places(request)
                    .any(|open| open.has_room_after(pod, rivals)))
    }

    /// Whether it matters which replacement the scheduler places first.
    fn is_contested(&self, drain: &DrainPlan, pod: &Pod, next: &Move) -> bool {
        let mut others = self.rivals.iter().chain(&self.detached);
        if self
            .detached
            .iter()
            .any(|detached| is_misled_by(pod, detached))
            || (*next == Move::Detach && others.any(|other| is_misled_by(other, pod)))
        {
            return true;
        }
        let all = [&self.rivals[..], &[pod]].concat();
        !self.rivals.is_empty()
            && (0..all.len()).any(|at| {
                let rivals = [&all[..at], &all[at + 1..]].concat();
                self.could_be_crowded_out(drain, all[at], &rivals)
            })
    }

    /// A node with no sibling, if only the taint of a pending drain keeps the replacement from all
    /// such. That taint outweighs the scheduler's own wish to keep replicas apart.
    fn node_to_prefer(&self, drain: &DrainPlan, pod: &Pod) -> Option<NodeName> {
        if self.sibling_nodes.is_empty() || !pod.is_replica() {
            return None;
        }
        let volumes = drain.limits.of(&pod.workload()).volumes_of(pod);
        let places = self.scheduler.places(Request::new(pod, &volumes));
        let (shared, free): (Vec<_>, Vec<_>) =
            places.partition(|open| self.sibling_nodes.contains(open.name()));
        let is_steered = free.iter().all(|open| marks::is_pending(open.node))
            && !shared.iter().all(|open| marks::is_pending(open.node));
        if !is_steered {
            return None;
        }
        let mut names = free.iter().map(|open| open.node.name());
        names.find(|name| drain.returning.contains(name))
    }

    /// `next`, if that does no harm, or else what to do instead.
    pub fn vet(&self, drain: &DrainPlan, now: &Situation, next: Move) -> Move {
        if self.is_contested(drain, now.pod, &next) {
            return Move::Wait("other pods to get their nodes".to_owned());
        }
        let may_pass = self.may_grow || self.blocked_for < UNSCHEDULABLE_FOR;
        match drain.obstacle(self.scheduler, now.pod, now.decision.fate) {
            None => self
                .node_to_prefer(drain, now.pod)
                .map_or(next, Move::Prefer),
            // It goes whether or not another node takes it.
            Some(ref obstacle @ Obstacle::NoPlace(_))
                if now.decision.goes_last()
                    || drain.decide(now.pod, Some(obstacle)) == now.decision =>
            {
                next
            }
            Some(Obstacle::NoPlace(_) | Obstacle::Preempts(_)) if may_pass => Move::AwaitRoom,
            Some(obstacle @ Obstacle::Preempts(_)) if !drain.keeps_containers => {
                Move::Refuse(Code::PreemptPods, obstacle.to_string())
            }
            Some(obstacle) => Move::FallBack(obstacle),
        }
    }
}
